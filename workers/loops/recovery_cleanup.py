"""What the periodic clean-up does about state that was lost with Temporal, or that someone removed."""

from activities.alerts.rules import automation_of
from activities.common.context import Tools, now
from activities.scaling.hibernation_jobs import until_pods_are_gone
from drover.kube.decode import meta
from drover.kube.jobs.suspend import Switches
from drover.kube.jobs.suspendable_kinds import marked_switches
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.drain.plan import Mark
from drover.model.jobs.job import Switch
from drover.model.nodes.record import HoldKind
from drover.model.owners.known import BATCH_JOB
from drover.plan.recovery.takeover import continued_notice, continued_recall
from drover.temporal.starting import start_operation


def outlived_its_namespace(tools: Tools, node: Node) -> bool:
    """Whether it has a recall or a cloud's notice whose run was in another Temporal namespace."""
    records = (node.record.recall, node.record.hold(HoldKind.NOTICE))
    return any(record and record.operation.temporal != tools.liveness.namespace_id for record in records)


async def continue_on_node(tools: Tools, node: Node) -> None:
    """Gives them a run in this namespace, once a recovery has taken theirs over."""
    if tools.fleet.kind_of(node) is GroupKind.MONITORING_ONLY:
        return
    queue, rules = tools.settings.task_queue, automation_of(tools, tools.fleet.group_name(node))
    recall, notice = node.record.recall, node.record.hold(HoldKind.NOTICE)
    if recall and await tools.liveness.was_taken_over(recall.operation):
        await start_operation(tools.temporal, queue, continued_recall(node, recall, rules, queue))
    start = continued_notice(node, notice, rules, tools.settings.forbid, now()) if notice else None
    if start and notice and await tools.liveness.was_taken_over(notice.operation):
        await start_operation(tools.temporal, queue, start)


async def resume_jobs_without_a_move(tools: Tools) -> None:
    """Someone deleted the record of a job's move while its owner was suspended, so nothing else would resume it."""
    for switch, mark in await marked_switches(tools.cache.client, tools.fleet.owners, marks.SUSPENDED_BY, Mark):
        if switch.group == BATCH_JOB.group:  # the undo of the move's other marks resumes a Job
            continue
        if not (mark.operation.is_job_move and await tools.liveness.answers_for(mark.operation)):
            continue
        record = await tools.job_records.read(mark.operation.workflow_id)
        if record is None or (record.move and record.move.mark != mark.operation):
            await _resume(tools, switch, mark)


async def _resume(tools: Tools, switch: Switch, mark: Mark) -> None:
    await until_pods_are_gone(tools, switch)
    switches = Switches(tools.cache.client)
    while (item := await switches.read(switch)) and meta.mark(item, marks.SUSPENDED_BY, Mark) == mark:
        await switches.resume(switch, meta.identity(item)["version"])
