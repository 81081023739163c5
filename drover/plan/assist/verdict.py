"""Decides whether another tool's eviction passes. It waits only on evidence that Drover is at work (invariant I12)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from drover.model.assist.evictions import MAX_CALLERS, AskState, Eviction
from drover.model.assist.payloads import Ask
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.plan.assist.asked_pods import entry_for, is_current, wait_until
from drover.plan.assist.deadlines import may_answer_interruption
from drover.plan.assist.eligibility import Reason, cordon_of, why_node_passes, why_pod_passes

GRACE_SECONDS = 10  # how long an eviction waits for a worker to record it on the Node
RETRY_SECONDS = 45  # the longest pause between a drainer's retries, which is Cluster API's 20 s, with a margin
_RENAMING_OWNERS = ("ReplicaSet", "Job")  # Their replacement pods get new names.


@dataclass(frozen=True, kw_only=True)
class ServerState:
    now: float
    limit: float
    own_namespace: str = ""
    halted: bool = False
    has_workers: bool = True  # Temporal answers, and has seen a worker lately
    # When this server first saw an eviction that the Node has no record of, by pod UID and cordon.
    first_seen: Mapping[tuple[str, str], float] = field(default_factory=dict)
    queued_at: Mapping[tuple[str, str], float] = field(default_factory=dict)  # likewise, for a `queued` one


@dataclass(frozen=True)
class Decision:
    reason: Reason
    pod: Pod | None = None  # the pod that has the name now
    until: float = 0  # the latest end of the wait
    ask: Ask | None = None  # what to tell the node's workflow


def decide(fleet: Fleet, eviction: Eviction, state: ServerState) -> Decision:
    if eviction.dry_run or eviction.by_drover:
        return Decision(Reason.DRY_RUN if eviction.dry_run else Reason.OWN)
    pod = next((pod for pod in fleet.pods.where(namespace=eviction.namespace) if pod.name == eviction.name), None)
    node = fleet.nodes.get(pod.node) if pod else None
    if _retries_moved_pod(fleet, eviction, pod, state.now) and not (node and cordon_of(node)):
        return Decision(Reason.MOVED, pod)
    if not pod or eviction.uid not in ("", pod.uid):
        return Decision(Reason.GONE)
    if not node:
        return Decision(Reason.CANNOT_HELP)
    if reason := why_node_passes(fleet, node, state.now) or (Reason.HALTED if state.halted else None):
        return Decision(reason)
    if may_answer_interruption(node, eviction):
        return Decision(Reason.DEADLINE)
    entry = entry_for(node, pod.uid)
    reason = why_pod_passes(fleet, node, pod, state.own_namespace)
    # If a retry passed while the pod was stopping, it could reach the API server after a new pod had taken the name.
    is_stopping = reason is Reason.GONE and entry and entry.is_moving and not eviction.uid and _keeps_name(pod)
    if reason and not is_stopping:
        return Decision(reason)
    cordon = cordon_of(node)
    if cordon and not entry and any((old.pod, old.cordon) == (pod.key, cordon) for old in node.record.evictions):
        return Decision(Reason.CANNOT_HELP)  # It has come back in spite of the cordon, and would do so again.
    first = state.first_seen.get((pod.uid, cordon), state.now)
    first = state.now if entry and first < entry.at else first
    ask = Ask(uid=pod.uid, caller=eviction.caller, cordoned=bool(cordon), first_at=first, last_at=state.now)
    if not (entry and is_current(node, entry)):
        ask.queued_at = state.queued_at.get((pod.uid, cordon))
        is_queued = eviction.is_from_controller and not cordon and _follows_a_move(fleet, node, pod, state)
        return _decide_unrecorded(node, pod, ask, state, is_queued=is_queued)
    if not entry.is_moving:
        return Decision(Reason.CANNOT_HELP)
    if state.now >= entry.until:
        return Decision(Reason.LIMIT)
    if not (node.record.assist and state.now < node.record.assist.lease_until):
        return Decision(Reason.UNAVAILABLE)
    is_new_caller = eviction.caller not in entry.callers and len(entry.callers) < MAX_CALLERS
    return Decision(Reason.MOVING, pod, entry.until, ask if is_new_caller else None)


def _decide_unrecorded(node: Node, pod: Pod, ask: Ask, state: ServerState, *, is_queued: bool) -> Decision:
    until = wait_until(node, pod, ask.ends_at(state.limit), state.now)
    if state.now >= until:
        return Decision(Reason.LIMIT)
    if not state.has_workers:
        return Decision(Reason.UNAVAILABLE)
    if is_queued:
        return Decision(Reason.QUEUED, pod, until)
    # After the grace a PDB may still be holding the pod, so a worker that comes late can still help.
    return Decision(
        Reason.STARTING if state.now < ask.first_at + GRACE_SECONDS else Reason.UNAVAILABLE, pod, until, ask
    )


def _follows_a_move(fleet: Fleet, node: Node, pod: Pod, state: ServerState) -> bool:
    """Tell whether another pod of the node or the workload is being moved.

    The VPA and the descheduler answer a refusal by trying their next candidate, and count only the evictions that
    succeed. Taking on each request would move every replica, or empty the node.
    """

    def is_moving(other: Pod) -> bool:
        host = fleet.nodes.get(other.node)
        if host and (entry := entry_for(host, other.uid)) and is_current(host, entry):
            return entry.is_moving
        return other.live and state.now < state.first_seen.get((other.uid, ""), 0) + GRACE_SECONDS

    peers = fleet.pods_of(workload.uid) if (workload := fleet.workload_of(pod)) else []
    others = (other for other in (*fleet.active_pods_on(node.name), *peers) if other.uid != pod.uid)
    return node.record.assist is not None or any(map(is_moving, others))


def _keeps_name(pod: Pod) -> bool:
    return not pod.detached and not (pod.owner and pod.owner.kind in _RENAMING_OWNERS)


def _retries_moved_pod(fleet: Fleet, eviction: Eviction, namesake: Pod | None, now: float) -> bool:
    """Tell whether the caller is still asking for a pod that Drover has moved. kubectl and cluster-autoscaler name no
    UID, so their retry would evict the replacement of a StatefulSet's pod."""
    if eviction.uid or (namesake and now > namesake.created + RETRY_SECONDS):
        return False
    for node in fleet.nodes.where(asked=eviction.pod):
        for entry in node.record.evictions:
            is_theirs = entry.pod == eviction.pod and eviction.caller in entry.callers
            has_moved = entry.state in (AskState.MOVING, AskState.MOVED) and not fleet.pods.get(entry.uid)
            is_recent = now < (entry.until if entry.is_moving else entry.at) + RETRY_SECONDS
            if is_theirs and has_moved and is_recent and (cordon_of(node) or not entry.cordon):
                return True
    return False
