"""Tracks the fleet and its workloads through watches, both to pace the replay and to judge it afterwards."""

import time
from collections import defaultdict
from dataclasses import replace

from benchmarks.replay.evaluation import ObservedNodeState
from benchmarks.replay.scenario import GPU_FAULT, GPUS, NAMESPACE, RANKS
from drover.kube.client import Json
from drover.lab.agents.faults import faults_of
from drover.lab.invariants.checker import InvariantChecker
from drover.lab.invariants.cluster_state import is_live, read_mark
from drover.lab.invariants.evidence import ObjectChange
from drover.lab.invariants.group_rules import slots_in
from drover.lab.kube import objects
from drover.lab.measuring.outage import OutageMeter
from drover.model.common import marks


class FleetObserver:
    def __init__(self, checker: InvariantChecker, meter: OutageMeter) -> None:
        self.nodes: dict[str, Json] = {}
        self.node_states: defaultdict[str, list[ObservedNodeState]] = defaultdict(lambda: [ObservedNodeState()])
        self.cordoned: set[str] = set()
        self.node_of_pod: dict[str, str] = {}  # This includes pods that no longer exist.
        self.slots: Json = {}
        self.peak_slots = self.peak_cordoned = 0  # These are the peaks since they were last reset.
        # `outage_by_gpu` is for pods whose own GPU had failed, and is not included in `outage`.
        self.outage = self.outage_by_gpu = 0.0
        self.stalled_since: dict[str, float] = {}
        self._stalled = 0.0
        self._checker = checker
        self._meter = meter
        self._read = 0
        self._pods: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # The keys are the node and the pod's UID.
        self._ranks: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # The keys are the job and the pod's UID.
        self._started: set[str] = set()
        self._lost_a_gpu: dict[str, bool] = {}  # Whether each workload's most recent fault was a GPU fault.
        self._outages: defaultdict[str, float] = defaultdict(float)

    def latest_state(self, node: str) -> ObservedNodeState:
        return self.node_states[node][-1]

    def pods_on(self, node: str) -> list[Json]:
        return list(self._pods[node].values())

    def gpu_seconds_lost(self) -> float:
        return RANKS * GPUS * (self._stalled + sum(time.time() - since for since in self.stalled_since.values()))

    def all_workloads_ready(self) -> bool:
        return not self.stalled_since and not any(map(self._meter.is_down, self._outages))

    def catch_up(self) -> None:
        changes, self._read = self._checker.changes[self._read :], len(self._checker.changes)
        for change in changes:
            if change.resource == "nodes":
                self._node_changed(change)
            elif change.resource == "pods" and change.item["metadata"]["namespace"] == NAMESPACE:
                self._pod_changed(change)
            elif change.resource == "configmaps" and (slots := slots_in(change.item)):
                self.slots, self.peak_slots = slots, max(self.peak_slots, len(slots.get("holders", ())))
        for service, seconds in self._meter.seconds_by_service().items():
            more, self._outages[service] = seconds - self._outages[service], seconds
            if self._lost_a_gpu.get(service):
                self.outage_by_gpu += more
            else:
                self.outage += more

    def _node_changed(self, change: ObjectChange) -> None:
        node, name = change.item, objects.name(change.item)
        self.nodes[name], faults, was_broken = node, faults_of(node), self.latest_state(name).broken
        cordoned = change.deleted or bool(node["spec"].get("unschedulable"))
        overridden = (read_mark(node, marks.HISTORY) or [{}])[-1].get("action") in (
            "production-override",
            "recall-undone",
        )
        self._record_state(name, change.seen_at, broken=bool(faults), cordoned=cordoned, overridden=overridden)
        (self.cordoned.add if cordoned else self.cordoned.discard)(name)
        self.peak_cordoned = max(self.peak_cordoned, len(self.cordoned))
        for pod in self.pods_on(name) if bool(faults) != was_broken else ():
            if faults:
                self._lost_a_gpu[_workload(pod)] = GPU_FAULT in faults
            self._time_stall(_workload(pod), change.seen_at)

    def _pod_changed(self, change: ObjectChange) -> None:
        pod, node = change.item, objects.node_of(change.item)
        if not node:
            return
        self.node_of_pod[objects.full_name(pod)] = node
        is_rank = (objects.controller(pod) or {}).get("kind") == "Job" or _workload(pod) in self._ranks
        for pods in [self._pods[node], *([self._ranks[_workload(pod)]] if is_rank else [])]:
            pods[objects.uid(pod)] = pod
            if change.deleted or objects.finished(pod):
                del pods[objects.uid(pod)]
        self._record_state(node, change.seen_at, busy=bool(self._pods[node]))
        self._time_stall(_workload(pod), change.seen_at)

    def _record_state(self, node: str, at: float, **facts: bool) -> None:
        if (state := replace(self.latest_state(node), at=at, **facts)) != self.latest_state(node):
            self.node_states[node].append(state)

    def _time_stall(self, job: str, at: float) -> None:
        """Record a stall unless all the job's ranks are Ready on healthy nodes. Its first start is not a stall."""
        if job not in self._ranks:
            return
        ready = [pod for pod in self._ranks[job].values() if objects.is_ready(pod) and is_live(pod)]
        if sum(not self.latest_state(objects.node_of(pod)).broken for pod in ready) >= RANKS:
            self._started.add(job)
            self._stalled += at - self.stalled_since.pop(job, at)
        elif job in self._started:
            self.stalled_since.setdefault(job, at)


def _workload(pod: Json) -> str:
    return objects.labels(pod)["app"]
