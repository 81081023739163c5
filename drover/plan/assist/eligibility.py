"""Which evictions Drover leaves alone, judging only by what a server watches. A worker's plan may leave more."""

from enum import StrEnum

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Namespace, Node, Pod
from drover.model.common import marks
from drover.model.common.enums import Policy
from drover.model.common.temporal_names import ASSIST_DRAIN
from drover.plan.assist.deadlines import has_near_deadline
from drover.plan.drain.methods import runs_drover, will_be_replaced
from drover.plan.groups.permissions import kind_allows
from drover.plan.jobs.discovery import job_of


class Reason(StrEnum):
    """Why an eviction gets its answer. The values are those of a metric's label."""

    # These are refused.
    STARTING = "starting"
    QUEUED = "queued"
    MOVING = "moving"
    MOVED = "moved"
    # These pass.
    DRY_RUN = "dry-run"
    OWN = "own"
    GONE = "gone"
    SYSTEM = "system"
    OPTED_OUT = "opted-out"
    KIND = "kind"
    DEAD_NODE = "dead-node"
    DEADLINE = "deadline"
    CANNOT_HELP = "cannot-help"
    HALTED = "halted"
    UNAVAILABLE = "unavailable"
    LIMIT = "limit"


def cordon_of(node: Node) -> str:
    """Return a value that identifies the node's cordon, and so the drain, or "" if the node is open to pods."""
    for taint in node.taints:
        if taint["key"] in marks.DRAINER_TAINTS:
            return str(taint.get("value") or "tainted")[:30]  # cluster-autoscaler's value is a timestamp
    if not node.cordoned:
        return ""
    since = node.cordoned_at or min((hold.since.timestamp() for hold in node.record.holds), default=0)
    return f"{since:.0f}"


def why_node_passes(fleet: Fleet, node: Node, now: float) -> Reason | None:
    record = node.record
    if not kind_allows(fleet.group_kind_of(node), ASSIST_DRAIN):
        return Reason.KIND
    if _has_opted_out(node):
        return Reason.OPTED_OUT
    if not node.ready:
        return Reason.DEAD_NODE
    if has_near_deadline(node, now):
        return Reason.DEADLINE
    is_being_emptied_at_once = record.claim and record.claim.policy is Policy.EVICT
    return Reason.CANNOT_HELP if node.unreadable or is_being_emptied_at_once else None


def why_pod_passes(fleet: Fleet, node: Node, pod: Pod, own_namespace: str) -> Reason | None:
    if pod.namespace in ("kube-system", own_namespace) or runs_drover(pod, ""):
        return Reason.SYSTEM
    if _has_opted_out(pod) or _has_opted_out(fleet.namespaces.get(pod.namespace)):
        return Reason.OPTED_OUT
    if not pod.live:
        return Reason.GONE
    if pod.is_helper:  # It must outlive the pods that it serves, which Drover keeps running for longer.
        served = (other for other in fleet.active_pods_on(node.name) if not other.is_helper)
        is_needed = cordon_of(node) and any(not why_pod_passes(fleet, node, other, own_namespace) for other in served)
        return None if is_needed and not pod.stay_reason else Reason.CANNOT_HELP
    return None if _may_move(fleet, pod) else Reason.CANNOT_HELP


def _has_opted_out(item: Node | Pod | Namespace | None) -> bool:
    return item is not None and item.labels.get(marks.ASSIST_DRAINS, "").lower() in marks.ASSIST_OPT_OUTS


def _may_move(fleet: Fleet, pod: Pod) -> bool:
    if pod.stay_reason or pod.do_not_disrupt or pod.pull or pod.reservation or not (workload := fleet.workload_of(pod)):
        return False
    # A job's pod need not be Ready, because an eviction would still cost the job a retry.
    return bool(job_of(fleet, pod) or (will_be_replaced(fleet, pod) and (pod.would_be_ready or workload.job)))
