"""Tells whether a cloud is about to take a node's machine. Its pods then need the time that is left to stop."""

from collections.abc import Collection
from datetime import UTC, datetime

from drover.model.alerts.alert import AlertSource
from drover.model.alerts.rules import AlertAction
from drover.model.alerts.state import AlertOutcome, SeenAlert
from drover.model.assist.evictions import Eviction
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.plan.alerts.cloud_notices import cloud_notices_on
from drover.plan.alerts.rules import has_deadline

_NEAR_SECONDS = 3600  # Maintenance is announced days ahead, and the upgrades until then are still assisted.
_SPOT_LABELS = {
    marks.CAPACITY_TYPE: ("spot",),
    marks.KARPENTER_CAPACITY_TYPE: ("spot", "reserved"),  # EC2 can reclaim a reservation too
    "eks.amazonaws.com/capacityType": ("spot",),
    "node.kubernetes.io/lifecycle": ("spot",),
    "node-lifecycle": ("spot",),  # eksctl
    "kubernetes.azure.com/scalesetpriority": ("spot",),
    "cloud.google.com/gke-spot": ("true",),
    "cloud.google.com/gke-preemptible": ("true",),
    "cluster.x-k8s.io/interruptible": ("", "true"),
}
_KARPENTERS_INTERRUPTIONS = {
    "SpotInterrupted",
    "CapacityReservationInstanceInterrupted",
    "InstanceStopping",
    "InstanceTerminating",
}


def has_near_deadline(node: Node, now: float) -> bool:
    """Go by every notice, whether or not the group's automation acted on it. One without a time is due now."""
    marked = (notice.deadline for notice in cloud_notices_on(node) if has_deadline(notice))
    received = (seen.deadline for seen in node.record.alerts.seen if seen.deadline)
    return (
        node.record.notice_deadline is not None
        or any(not due or due.timestamp() < now + _NEAR_SECONDS for due in marked)
        or any(abs(due.timestamp() - now) < _NEAR_SECONDS for due in received)
    )


def may_answer_interruption(node: Node, eviction: Eviction) -> bool:
    """Tell whether the caller may be draining the node for a notice that it leaves no mark of.

    cluster-autoscaler handles no notices, and a worker asks Karpenter for its reason: see `karpenters_notice`.
    """
    if "termination-handler" in eviction.user:  # By default, aws-node-termination-handler only cordons.
        return True
    is_autoscalers = any(taint["key"] in marks.DRAINER_TAINTS for taint in node.taints)
    return node.cordoned and not is_autoscalers and eviction.is_from_controller and _is_interruptible(node)


def is_drained_by_karpenter(node: Node) -> bool:
    return any(taint["key"] in marks.KARPENTER_TAINTS for taint in node.taints)


def karpenters_notice(node: Node, is_voluntary: bool, events: Collection[str], now: float) -> SeenAlert | None:
    """Return the notice for which Karpenter is, or may be, draining the node.

    An interruption that comes during a voluntary disruption shows only as an Event, which Karpenter may fail to send.
    """
    if found := sorted(_KARPENTERS_INTERRUPTIONS.intersection(events)):
        words = f"Karpenter reports {found[0]}"
    elif _is_interruptible(node) and not is_voluntary:
        words = "Karpenter may be draining the node for an interruption"
    else:
        return None
    at = datetime.fromtimestamp(int(now), UTC)
    return SeenAlert(
        key="karpenter-interruption",
        delivery="",
        at=at,
        words=words,
        source=AlertSource.NODE,
        action=AlertAction.RECORD,
        fate=AlertOutcome.DONE,
        deadline=at,
    )


def _is_interruptible(node: Node) -> bool:
    return any(key in node.labels and node.labels[key].lower() in values for key, values in _SPOT_LABELS.items())
