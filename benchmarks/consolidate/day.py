"""Plays a day. Drover's own functions make every decision, and this module carries them out in simulated time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import takewhile

from benchmarks.consolidate.churn import DAY, HOUR, WARM_UP, Arrival
from benchmarks.consolidate.cluster import MIDNIGHT, POD_START, SimulatedCluster
from benchmarks.harness import require
from drover.model.autoscaling.spec import AutoscalingTimes, ResolvedTimes
from drover.model.autoscaling.status import ConsolidationRecord, ProvisionRecord
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.objects import Node
from drover.model.common.enums import Policy
from drover.model.common.errors import Code
from drover.model.common.temporal_names import AUTOSCALE, RELEASE_NODE
from drover.model.defrag.payloads import DefragInput, DefragProgress, DefragTarget
from drover.model.defrag.recent_moves import RecentMoves
from drover.model.drain.plan import Blocker
from drover.model.drain.pod_marks import HandoverMark
from drover.model.nodes.record import Claim, Operation
from drover.plan.autoscaling.scale_down import IdlePlanInputs, plan_idle_nodes
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.consolidation import records
from drover.plan.consolidation.limits import ConsolidationStep
from drover.plan.consolidation.plan import plan_consolidation
from drover.plan.consolidation.underused import why_release_is_off
from drover.plan.defrag import recent_moves
from drover.plan.defrag.next_step import Step, choose_step, planner_inputs, pods_with_room, with_plan
from drover.plan.defrag.plan import plan_defrag
from drover.plan.defrag.report import observe
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scheduling.gpu_usage import gpus_held

TICK = 30
NODE_BOOT = 300
_NODE_STOP = 60
_DECISION = Operation(type=AUTOSCALE, workflow_id="autoscale", run_id="1")
_RELEASE = Operation(type=RELEASE_NODE, workflow_id="release", run_id="2")
_FAILED = Blocker(code=Code.NO_ROOM, cause="It missed its goal, or was stopped.")
_Process = Iterator[None]  # It runs until its next `yield` in each tick.


@dataclass
class DayResult:
    node_hours: float = 0  # Booting and stopping nodes are billed too.
    used_node_hours: float = 0  # The GPU hours of the pods, in whole nodes: what perfect packing would cost.
    bought: int = 0
    moves: int = 0
    moved_twice: int = 0
    defragmentations: int = 0
    releases: int = 0
    failures: int = 0
    pending_seconds: list[float] = field(default_factory=list)  # For each replica that was created during the day.


class Day:
    def __init__(self, cluster: SimulatedCluster, arrivals: Sequence[Arrival]) -> None:
        self._cluster, self._fleet, self._arrivals = cluster, cluster.fleet, arrivals
        self._status = cluster.group.status.autoscaler
        self._processes: list[_Process] = []
        self._fenced: set[str] = set()
        self._started, self._stopping = 0, False
        self._result = DayResult()

    def play(self) -> DayResult:
        cluster, fleet = self._cluster, self._fleet
        for second in range(-WARM_UP, DAY, TICK):
            cluster.now = MIDNIGHT + second
            if second == 0:
                self._result = DayResult(moved_twice=self._result.moved_twice)
            for arrival in self._arrivals:
                if second - TICK < arrival.starts <= second:
                    cluster.add_workload(arrival)
                if second - TICK < arrival.ends <= second:
                    cluster.remove_workload(arrival.name)
            self._processes = [process for process in self._processes if _advance(process)]
            for pod in fleet.pending_pods:
                cluster.schedule(pod, self._fenced)
            self._decide()
            nodes = len(list(fleet.nodes)) + sum(record.nodes for record in self._status.purchases)
            self._result.node_hours += nodes * TICK / HOUR
            self._result.used_node_hours += gpus_held(pod for pod in fleet.pods if pod.node) / 8 * TICK / HOUR
            self._count_pending()
        replicas = {id(replica): replica for replica in cluster.replicas.values() if replica.created >= MIDNIGHT}
        self._result.pending_seconds = [replica.pending for replica in replicas.values()]
        return self._result

    def _count_pending(self) -> None:
        for pod in self._fleet.pending_pods:
            self._cluster.replicas[pod.uid].pending += TICK

    @property
    def _moment(self) -> datetime:
        return datetime.fromtimestamp(self._cluster.now, UTC)

    def _decide(self) -> None:
        """Make the decisions in the order of the `Autoscale` workflow and of the worker's loops."""
        fleet, status, moment = self._fleet, self._status.consolidation, self._moment
        plan = plan_consolidation(fleet, autoscaling_scopes(fleet, AutoscalingTimes()), BudgetRules(), moment)
        for seen in plan.underused.values():
            records.store_underused(status, seen)
        for step in plan.steps:
            self._started += 1
            status.running = step.record(str(self._started), _DECISION, moment)
            self._start(self._consolidate(step, status.running))
        scopes = autoscaling_scopes(fleet, AutoscalingTimes())
        decision = plan_provisioning(fleet, scopes, moment.timestamp())
        require(not decision.unschedulable, f"No node can be bought for some pods: {decision.unschedulable[:1]}"[:500])
        if status.running and records.must_stop(status.running, decision.pending_by_node, self._fenced, moment):
            self._stopping = True
        for request in decision.requests:
            self._start(self._buy(sum(item.nodes for item in request.lots)))
        idle = plan_idle_nodes(fleet, scopes, IdlePlanInputs(moment, BudgetRules(), decision.pending_by_node))
        for node in (*idle.newly_idle, *idle.no_longer_idle):
            node.record.idle_since = None if node.record.idle_since else moment
        for release in idle.releases:
            self._start(self._release_idle(release.node))

    def _start(self, process: _Process) -> None:
        self._processes += [process] if _advance(process) else []

    def _buy(self, nodes: int) -> _Process:
        record = ProvisionRecord(id=str(self._cluster.now), decided_by=_DECISION, group="gpu", nodes=nodes)
        self._status.purchases.append(record)
        self._result.bought += nodes
        yield from _sleep(NODE_BOOT)
        self._status.purchases.remove(record)
        self._status.arrived_at = self._moment
        for _ in range(nodes):
            self._cluster.add_node()

    def _release_idle(self, node: Node) -> _Process:
        self._set_claims([node.name], claimed=True, operation=_RELEASE)
        yield from _sleep(_NODE_STOP)
        require(not self._fleet.pods.where(node=node.name), f"{node.name} was released with pods on it.")
        self._fleet.nodes.remove(node.name)

    def _consolidate(self, step: ConsolidationStep, record: ConsolidationRecord) -> _Process:
        """Take the steps of `DefragGroup`, which plans again before each."""
        fleet, target = self._fleet, DefragTarget(operation=_DECISION, groups=[step.group.name])
        defrag = DefragInput(target=target, request=step.request)
        while not self._stopping:
            slots = {step.group.name: BudgetRules().slot_limit(len(list(fleet.nodes)))}
            plan = plan_defrag(fleet, planner_inputs(fleet, defrag, PlanInputs(node="", now=self._cluster.now), slots))
            defrag.progress = progress = with_plan(defrag.progress, plan)
            chosen = choose_step(fleet, defrag, slots, self._fenced)
            self._fenced = chosen.fences or self._fenced
            if chosen.drains:
                self._mark_waiting(progress, marked=True)
                yield from self._move(chosen, record.id, progress)
                self._mark_waiting(progress, marked=False)  # The runbook plans on a copy that lacks its marks.
            for node in filter(None, (fleet.nodes.get(release.node.name) for release in chosen.releases)):
                if why := why_release_is_off(fleet, step.owner, node, self._cluster.now):
                    progress.stuck_nodes.append(node.name)
                    progress.setbacks.append(why)
                else:
                    progress.released.append(node.name)
                    self._start(self._release_idle(node))
            yield from _sleep(_NODE_STOP if chosen.releases else 0)
            for placement, pod in pods_with_room(fleet, progress):
                self._cluster.schedule(pod, self._fenced - {placement.node})
            if not (chosen.drains or chosen.releases):
                break
        self._end(record, defrag)

    def _end(self, record: ConsolidationRecord, defrag: DefragInput) -> None:
        progress, result = defrag.progress, self._result
        succeeded = not self._stopping and observe(self._fleet, defrag.request, progress).goal_met
        if progress.recent:
            self._store_moves(recent_moves.ended(progress.recent, self._moment))
        result.releases += len(progress.released)
        result.defragmentations += succeeded and bool(record.for_pods)
        result.failures += not succeeded
        self._fenced, self._stopping = set(), False
        failure, delay = None if succeeded else _FAILED, ResolvedTimes().idle_after
        records.close_record(self._status.consolidation, record.id, failure, delay, self._moment)

    def _mark_waiting(self, progress: DefragProgress, *, marked: bool) -> None:
        for placement in progress.goal.placements if progress.goal else ():
            if pod := self._fleet.pods.get(placement.uid):
                mark = HandoverMark(operation=_DECISION, placeholder_uid="", node=placement.node)
                self._fleet.pods.put(replace(pod, handover=mark if marked and not pod.node else None))

    def _move(self, step: Step, key: str, progress: DefragProgress) -> _Process:
        """Start the replacements, wave by wave, and stop the old pods once those are ready, or else undo it."""
        cluster, fleet, sources = self._cluster, self._fleet, {drain.node.name for drain in step.drains}
        waves = {uid: wave for drain in step.drains for uid, wave in drain.waves.items()}
        pods = list(filter(None, map(fleet.pods.get, sorted(waves, key=waves.__getitem__))))
        progress.recent = recent_moves.with_pods_about_to_move(fleet, progress.recent, key, pods, self._moment)
        progress.moves_begun += len(pods)
        self._store_moves(progress.recent)
        passes = {move.uid: move.destination for move in step.passing}
        closed = [sources | (self._fenced - {passes.get(pod.uid, "")}) for pod in pods]
        replacements = [cluster.add_pod(pod, cluster.replicas[pod.uid]) for pod in pods]
        if scheduled := all(map(cluster.schedule, replacements, closed)):
            self._set_claims(sources, claimed=True)
            yield from takewhile(lambda _: not self._stopping, _sleep(POD_START + TICK))
            self._set_claims(sources, claimed=False)
        else:
            progress.stuck_pods += [pod.uid for pod in pods]
            progress.setbacks.append("A replacement found no node.")
        moved = pods if scheduled and not self._stopping else []
        for replica in (cluster.replicas[pod.uid] for pod in moved):
            self._result.moves += 1
            self._result.moved_twice += replica.last_moved is not None and cluster.now < replica.last_moved + HOUR
            replica.last_moved = cluster.now
        for pod in moved or replacements:
            fleet.pods.remove(pod.uid)

    def _store_moves(self, moves: RecentMoves) -> None:
        status = self._cluster.group.status
        status.recent_moves = recent_moves.with_record(status.recent_moves, moves, self._moment)

    def _set_claims(self, names: Collection[str], *, claimed: bool, operation: Operation = _DECISION) -> None:
        for node in filter(None, map(self._fleet.nodes.get, names)):
            node.record.claim = (
                Claim(operation=operation, since=self._moment, policy=Policy.GRACEFUL) if claimed else None
            )


def _sleep(seconds: int) -> _Process:
    for _ in range(seconds // TICK):
        yield


def _advance(process: _Process) -> bool:
    """Run the process for one tick, and return whether it goes on."""
    return next(process, False) is None
