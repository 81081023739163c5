"""Finds the operations that have temporary marks on the cluster, which only a running operation should have."""

from drover.model.cluster.fleet import Fleet
from drover.model.jobs.moves import JobMovePhase
from drover.model.nodes.record import Operation


def operations_with_marks(fleet: Fleet) -> set[Operation]:
    found = {mark.operation for pod in fleet.marked_pods if pod.stop_by is None for mark in pod.marks}
    found |= {job.job.suspended_by.operation for job in fleet.suspended_jobs if job.job and job.job.suspended_by}
    found |= {record.move.driver for record in fleet.job_records if record.move and record.move.driver}
    found |= {operation for group in fleet.groups for operation in group.status.repair_holds}
    for node in fleet.nodes:
        found |= {hold.operation for hold in node.record.holds if hold.provisional}
        marks = node.record.claim, node.record.intent, node.record.assist
        found.update(node.record.fences, (mark.operation for mark in marks if mark))
    return found


def operation_using_node(fleet: Fleet, node: str, operation: Operation) -> Operation | None:
    """Return the operation that a drain must wait for: one that has claimed the node or reserved capacity on it."""
    found = fleet.nodes.get(node)
    if found and found.record.claim:
        return None if found.record.claimed_by(operation) else found.record.claim.operation
    # A defragmentation gives way to a drain, and plans again without the node.
    others = [fence for fence in found.record.fences if not fence.is_defrag] if found else []
    for pod in fleet.active_pods_on(node):
        if pod.reservation and not ((old := fleet.pods.get(pod.reservation.uid)) and old.live):
            others.append(pod.reservation.operation)
    # A job that has yet to start can be placed elsewhere, but one that is starting must first reach its nodes.
    moves = (record.move for record in fleet.job_records)
    movable = {move.mark.key for move in moves if move and move.phase is not JobMovePhase.STARTING}
    return next((other for other in others if other.key not in (operation.key, *movable)), None)
