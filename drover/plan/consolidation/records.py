"""Keeps a group's record of its consolidation, and decides when the running operation must be called off."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from drover.model.autoscaling.status import ConsolidationRecord, ConsolidationStatus, UnderusedNode
from drover.model.cluster.objects import Pod
from drover.model.drain.plan import Blocker
from drover.plan.autoscaling.backoff import next_back_off
from drover.plan.autoscaling.scopes import DEFRAG_WITHIN

MAX_WAITING_PODS = 200
_KEPT_OUT_SECONDS = 30


def must_stop(
    record: ConsolidationRecord,
    pending_by_node: Mapping[str, list[Pod]],
    fenced: Collection[str],
    now: datetime,
    *,
    window_closed: bool = False,
    queued: bool = False,
) -> bool:
    """Tell whether the operation delays pending pods for too long, or would go on with a decision that is out of date.

    `fenced` has the nodes that it has fenced. `queued` says that its drains are all waiting for the node budget.
    """
    if window_closed and not fenced:  # It has lifted its fences to wait for the next window.
        return True
    if record.for_pods and now >= record.started_at + DEFRAG_WITHIN:
        return True
    if record.last_resort:
        return False
    # No node is bought for a pod that fits a fenced node.
    kept_out = (pod for name in fenced for pod in pending_by_node.get(name, ()))
    return queued or any(now.timestamp() >= pod.created + _KEPT_OUT_SECONDS for pod in kept_out)


def close_record(
    status: ConsolidationStatus, workflow_id: str, failure: Blocker | None, first_delay: timedelta, now: datetime
) -> None:
    """Record that the operation has ended. A failure starts or extends a back-off, and a success forgets it."""
    if not (record := status.running) or record.id != workflow_id:
        return
    status.running, status.waited = None, [*status.waited, *record.for_pods][-MAX_WAITING_PODS:]
    last = status.defrag_back_off if record.for_pods else status.release_back_off
    back_off = next_back_off(last, record.group, failure, first_delay, now) if failure else None
    if record.for_pods:
        status.defrag_back_off = back_off
        return
    status.release_back_off = back_off
    for name in status.underused.keys() & record.nodes:
        if failure:
            status.underused[name].failed = True
        else:
            del status.underused[name]


def store_underused(status: ConsolidationStatus, seen: Mapping[str, UnderusedNode]) -> None:
    """Replace the underused nodes. A failure that another worker has recorded meanwhile is kept."""
    failed = {name for name, node in status.underused.items() if node.failed}
    status.underused = {name: node.model_copy(update={"failed": name in failed}) for name, node in seen.items()}
