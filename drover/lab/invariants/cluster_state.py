"""The cluster at one point in its history, what the rules remember of earlier points, and readers of Drover's marks."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from drover.kube.client import Json
from drover.lab.invariants.evidence import AuditedWrite, ChangeStep, ObjectChange
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.cutover.results import UNREADY_REASON

_DRAINERS_TAINTS = {"karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"}


def read_mark(item: Json, annotation: str) -> Any:
    """Return the JSON in one of Drover's annotations, or None if the annotation is missing or malformed."""
    try:
        return json.loads(objects.annotations(item)[annotation])
    except (KeyError, ValueError):
        return None


def claim_on(node: Json | None) -> Json:
    claim = read_mark(node, marks.CLAIM) if node else None
    return claim if isinstance(claim, dict) else {}


def run_id(marked: Any) -> str | None:
    """Return the run id of the operation that a claim or another mark names."""
    return marked.get("operation", {}).get("run_id") if isinstance(marked, dict) else None


def is_assisting(claim: Json) -> bool:
    return bool(claim.get("operation", {}).get("type") == "AssistDrain")


def is_closed(node: Json) -> bool:
    """Return whether the node is cordoned, or has the taint that Karpenter or cluster-autoscaler sets to drain it."""
    return bool(node["spec"].get("unschedulable")) or not _DRAINERS_TAINTS.isdisjoint(objects.taint_keys(node))


def is_placeholder(pod: Json) -> bool:
    return marks.PLACEHOLDER in objects.labels(pod)


def is_drover_pod(pod: Json) -> bool:
    return is_placeholder(pod) or not {marks.VALIDATES, marks.PULLER, marks.RESET_PAUSE}.isdisjoint(objects.labels(pod))


def job_move_in(config_map: Json) -> Json:
    """Return the job move that the ConfigMap records, or {} if it records none or is malformed."""
    try:
        move: Json = json.loads(config_map["data"]["move"]) if marks.JOB_MOVE in objects.labels(config_map) else {}
    except (KeyError, ValueError):
        return {}
    return move


def newly_committed_move(step: ChangeStep) -> Json:
    """Return the job move if Drover's write has just listed the ranks that it will stop, and otherwise {}."""
    move = job_move_in(step.after)
    return move if step.write and move.get("ranks") and not job_move_in(step.before).get("ranks") else {}


def is_detached(pod: Json) -> bool:
    return marks.DETACHED in objects.annotations(pod)


def has_left_replica_set(pod: Json) -> bool:
    return is_detached(pod) and (objects.controller(pod) or {}).get("kind") in (None, "Deployment")


def is_out_of_traffic(pod: Json) -> bool:
    return objects.condition(pod, "Ready").get("reason") == UNREADY_REASON


def is_live(pod: Json) -> bool:
    return not objects.terminating(pod) and not objects.finished(pod)


def is_serving(pod: Json) -> bool:
    return is_live(pod) and objects.is_ready(pod)


class ClusterState:
    WORKLOADS: ClassVar = ("Deployment", "ReplicaSet", "StatefulSet", "Job")  # the owner kinds that are watched

    def __init__(self, evictions_by_others: Sequence[AuditedWrite] = ()) -> None:
        self.evictions_by_others = evictions_by_others  # all of them, including those that are still to come
        self.closed_under_claim: set[tuple[str, str | None]] = set()  # by node and run; see `chosen_pods`
        self._items: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self.at_claim: dict[str, tuple[ClusterState, float]] = {}  # by node: the state when it was claimed, and when
        self.released: dict[str, tuple[Json, float]] = {}  # by pod UID: the placeholder that Drover deleted, and when
        self.losses: defaultdict[str, list[tuple[list[Json], float]]] = defaultdict(list)  # see `note_lost_sibling`
        self.lost_placeholders: dict[str, float] = {}  # by pod UID: when someone else stopped its placeholder
        self.lost_a_gpu: set[str] = set()  # pod UIDs; see `failed_gpus`
        self.faults_at_repair: dict[str, frozenset[str]] = {}  # by node UID: its faults when its repair began
        self.widest_budget: dict[str, float] = {}  # by group; see `group_rules.note_budget`
        self.writers: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # by node UID and name; see `data_rules`
        self.machine_of_pod: dict[str, str] = {}  # by pod UID: the UID of the node on which it first ran
        self.data_at_release: dict[str, list[str]] = {}  # by provider id: the data that nobody had allowed to be lost
        self.our_cordons: set[str] = set()  # the UIDs of the nodes that Drover cordoned
        self.out_of_traffic: dict[str, float] = {}  # by pod UID: when Drover last made it unready
        self.became_unready: dict[str, float] = {}  # by Service UID: when it last lost an endpoint, but not to Drover

    def get(self, resource: str, full_name: str) -> Json | None:
        return self._items[resource].get(full_name)

    def all(self, resource: str) -> list[Json]:
        return list(self._items[resource].values())

    def get_in_namespace(self, item: Json, resource: str, name: str) -> Json | None:
        return self.get(resource, f"{item['metadata']['namespace']}/{name}")

    def node_of(self, pod: Json) -> Json | None:
        return self.get("nodes", objects.node_of(pod))

    def node_claim(self, pod: Json) -> Json:
        return claim_on(self.node_of(pod))

    def pods_on(self, node: str) -> list[Json]:
        return [pod for pod in self.all("pods") if objects.node_of(pod) == node]

    def ranks_of(self, move: Json) -> list[Json]:
        listed = {rank["uid"] for rank in move["ranks"]}
        return [pod for pod in self.all("pods") if objects.uid(pod) in listed]

    def volumes_of(self, pod: Json) -> list[Json]:
        claims = (self.get_in_namespace(pod, "persistentvolumeclaims", name) for name in objects.claim_names(pod))
        volumes = (self.get("persistentvolumes", claim["spec"].get("volumeName", "")) for claim in claims if claim)
        return [volume for volume in volumes if volume]

    def owner(self, item: Json, reference: Json) -> Json | None:
        found = self.get_in_namespace(item, f"{reference['kind'].lower()}s", reference["name"])
        return found if found and objects.uid(found) == reference["uid"] else None

    def groups_of(self, node: Json) -> list[Json]:
        """Return the groups that select the node, leaving out those that have been deleted."""
        found = []
        for group in self.all("nodegroups"):
            spec, status = group.get("spec", {}), group.get("status", {})
            labels = spec.get("nodeSelector") or status.get("node_selector") or {marks.GROUP: objects.name(group)}
            if not status.get("deletion", {}).get("deleted_at") and objects.selects({"matchLabels": labels}, node):
                found.append(group)
        return found

    def workload_reference(self, pod: Json) -> Json | None:
        """Return a reference to the pod's owner, or to the Deployment above it if the owner is a ReplicaSet."""
        if has_left_replica_set(pod):
            deployments = (owner for owner in objects.owners(pod) if owner["kind"] == "Deployment")
            return next(deployments, None) or self._replica_set_left_by(pod)
        reference = objects.controller(pod)
        if reference and reference["kind"] == "ReplicaSet" and (replica_set := self.owner(pod, reference)):
            above = objects.controller(replica_set)
            return above if above and above["kind"] == "Deployment" else reference
        return reference

    def _replica_set_left_by(self, pod: Json) -> Json | None:
        """Find a detached Rollout pod's ReplicaSet, whose name the pod keeps as its `generateName`."""
        name = pod["metadata"].get("generateName", "").removesuffix("-")
        found = self.get_in_namespace(pod, "replicasets", name)
        return {"kind": "ReplicaSet", "name": name, "uid": objects.uid(found)} if found else None

    def job_move_of(self, pod: Json) -> Json | None:
        """Return the job move that has committed to stopping the pod, if there is one."""
        moves, uid = map(job_move_in, self.all("configmaps")), objects.uid(pod)
        return next((move for move in moves if uid in (rank["uid"] for rank in move.get("ranks", ()))), None)

    def live_pods_of(self, workload: Json) -> list[Json]:
        live = filter(is_live, self.all("pods"))
        return [pod for pod in live if (self.workload_reference(pod) or {}).get("uid") == objects.uid(workload)]

    def apply(self, change: ObjectChange) -> None:
        items, key = self._items[change.resource], objects.full_name(change.item)
        before = items.pop(key, None)
        if change.deleted:
            return
        items[key] = change.item
        if change.resource == "nodes" and run_id(claim_on(change.item)) not in (None, run_id(claim_on(before))):
            self.at_claim[key] = self._copy(), change.seen_at

    def _copy(self) -> "ClusterState":
        copy = ClusterState()
        copy._items.update({resource: dict(self._items[resource]) for resource in ("pods", "replicasets")})
        return copy
