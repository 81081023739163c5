"""The periodic clean-up's tasks for state that was lost with Temporal, or that someone removed."""

from activities.alerts.rules import automation_rules_for
from activities.common.dependencies import Dependencies, now
from activities.scaling.hibernation_jobs import wait_for_pods_to_stop
from drover.kube.decode import meta
from drover.kube.jobs.suspend import JobSuspender
from drover.kube.jobs.suspendable_kinds import find_marked_jobs
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.drain.pod_marks import OperationMark
from drover.model.jobs.job import Switch
from drover.model.nodes.record import HoldKind
from drover.model.owners.known import BATCH_JOB
from drover.plan.recovery.takeover import notice_drain_restart, recall_restart
from drover.temporal.starting import start_operation


def has_foreign_recall_or_notice(deps: Dependencies, node: Node) -> bool:
    """Whether the node has a recall or a cloud's notice whose workflow ran in another Temporal namespace."""
    records = (node.record.recall, node.record.hold(HoldKind.NOTICE))
    return any(record and record.operation.temporal != deps.liveness.namespace_id for record in records)


async def restart_recall_and_notice(deps: Dependencies, node: Node) -> None:
    """Start the node's recall and its notice's drain in this namespace, once a recovery has taken them over."""
    if deps.fleet.group_kind_of(node) is GroupKind.MONITORING_ONLY:
        return
    queue, rules = deps.settings.task_queue, automation_rules_for(deps, deps.fleet.group_name(node))
    recall, notice = node.record.recall, node.record.hold(HoldKind.NOTICE)
    if recall and await deps.liveness.was_taken_over(recall.operation):
        await start_operation(deps.temporal, queue, recall_restart(node, recall, rules, queue))
    start = notice_drain_restart(node, notice, rules, deps.settings.forbid, now()) if notice else None
    if start and notice and await deps.liveness.was_taken_over(notice.operation):
        await start_operation(deps.temporal, queue, start)


async def resume_orphaned_jobs(deps: Dependencies) -> None:
    """Resume the suspended jobs whose move records someone has deleted, since nothing else would resume them."""
    for switch, mark in await find_marked_jobs(deps.cache.client, deps.fleet.owners, marks.SUSPENDED_BY, OperationMark):
        if switch.group == BATCH_JOB.group:  # A batch Job is resumed when the move's other marks are undone.
            continue
        if not (mark.operation.is_job_move and await deps.liveness.owns(mark.operation)):
            continue
        record = await deps.job_records.read(mark.operation.workflow_id)
        if record is None or (record.move and record.move.mark != mark.operation):
            await _resume(deps, switch, mark)


async def _resume(deps: Dependencies, switch: Switch, mark: OperationMark) -> None:
    await wait_for_pods_to_stop(deps, switch)
    suspender = JobSuspender(deps.cache.client)
    while (item := await suspender.read(switch)) and meta.read_mark(item, marks.SUSPENDED_BY, OperationMark) == mark:
        await suspender.resume(switch, meta.identity_fields(item)["version"])
