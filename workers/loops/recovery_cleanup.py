"""What the periodic clean-up does about state that was lost with Temporal, or that someone removed."""

from activities.alerts.rules import automation_rules_for
from activities.common.dependencies import Dependencies, now
from activities.scaling.hibernation_jobs import wait_for_pods_to_stop
from drover.kube.decode import meta
from drover.kube.jobs.suspend import JobSuspender
from drover.kube.jobs.suspendable_kinds import find_marked_jobs
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.drain.plan import OperationMark
from drover.model.jobs.job import Switch
from drover.model.nodes.record import HoldKind
from drover.model.owners.known import BATCH_JOB
from drover.plan.recovery.takeover import notice_drain_restart, recall_restart
from drover.temporal.starting import start_operation


def has_foreign_recall_or_notice(deps: Dependencies, node: Node) -> bool:
    """Whether it has a recall or a cloud's notice whose run was in another Temporal namespace."""
    records = (node.record.recall, node.record.hold(HoldKind.NOTICE))
    return any(record and record.operation.temporal != deps.liveness.namespace_id for record in records)


async def restart_recall_and_notice(deps: Dependencies, node: Node) -> None:
    """Gives them a run in this namespace, once a recovery has taken theirs over."""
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
    """Someone deleted the record of a job's move while its owner was suspended, so nothing else would resume it."""
    for switch, mark in await find_marked_jobs(deps.cache.client, deps.fleet.owners, marks.SUSPENDED_BY, OperationMark):
        if switch.group == BATCH_JOB.group:  # the undo of the move's other marks resumes a Job
            continue
        if not (mark.operation.is_job_move and await deps.liveness.owns(mark.operation)):
            continue
        record = await deps.job_records.read(mark.operation.workflow_id)
        if record is None or (record.move and record.move.mark != mark.operation):
            await _resume(deps, switch, mark)


async def _resume(deps: Dependencies, switch: Switch, mark: OperationMark) -> None:
    await wait_for_pods_to_stop(deps, switch)
    switches = JobSuspender(deps.cache.client)
    while (item := await switches.read(switch)) and meta.read_mark(item, marks.SUSPENDED_BY, OperationMark) == mark:
        await switches.resume(switch, meta.identity_fields(item)["version"])
