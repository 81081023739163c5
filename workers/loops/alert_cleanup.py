"""The periodic clean-up's tasks for deferred alerts, recalls and the clouds' notices."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import structlog

from activities.alerts.rules import automation_rules_for, notify_about_recall, send_to_router
from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Dependencies, now
from drover.model.alerts.alert import NOTICE_LABEL, Alert
from drover.model.alerts.rules import AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.durations import format_age
from drover.model.common.enums import GroupKind
from drover.model.common.errors import DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.nodes.record import NodeRecord, Recall
from drover.plan.alerts.cloud_notices import cloud_notices_on
from drover.plan.alerts.follow_ups import recall_adoption_start
from drover.plan.budgets.slots import out_of_service_nodes
from drover.plan.repair.eligibility import why_fault_deferred
from drover.plan.repair.stages import describe_stage_moves
from drover.temporal.starting import start_operation

_NOTICE_POLL_SECONDS = 1.0
_RESEND_SECONDS = 300
log = structlog.get_logger()


async def reconcile_alerts(deps: Dependencies) -> None:
    await deps.router.ensure_running()
    due: list[Alert] = []
    for node in list(deps.fleet.nodes):
        recall, deferred = node.record.recall, node.record.alerts.deferred
        if not (recall or deferred) or deps.fleet.group_kind_of(node) is GroupKind.MONITORING_ONLY:
            continue
        rules = automation_rules_for(deps, deps.fleet.group_name(node))
        # The node is given by name, as its address may have changed. That would alter the key of an alert with no id.
        ready = (alert for alert in deferred if _is_due(deps, node, alert, rules))
        due += [alert.model_copy(update={"node": node.name}) if alert.id else alert for alert in ready]
        if recall and recall.operation.temporal == deps.liveness.namespace_id:
            with suppress(DroverError):  # The node has gone, or the next round will try again.
                await _reconcile_recall(deps, node, recall, rules)
    await send_to_router(deps, due)


def _is_due(deps: Dependencies, node: Node, alert: Alert, rules: AutomationRules) -> bool:
    if not (alert.label(NOTICE_LABEL) and alert.deadline):
        return not why_fault_deferred(node, rules, now())
    group = deps.fleet.group_name(node)
    members = deps.fleet.nodes_in_group(group)
    limit = budget_rules_for(deps, group).out_of_service_limit(len(members))
    has_headroom = len(out_of_service_nodes(members) - {node.name}) < limit
    return has_headroom or alert.deadline - now() <= rules.notice_lead


async def _reconcile_recall(deps: Dependencies, node: Node, recall: Recall, rules: AutomationRules) -> None:
    age = now() - recall.since
    if recall.operation.is_unstarted and age > deps.settings.cleanup_interval + timedelta(seconds=10):
        # The router was terminated before starting it, or the node's last recall was still ending under the same id.
        start = recall_adoption_start(node, recall, rules.timeout)
        await start_operation(deps.temporal, deps.settings.task_queue, start)
    if age >= rules.overdue_after and not recall.overdue:
        title = f"{node.name} has been recalled for {format_age(age)}"
        cause = f"It is in stage {node.record.stage.display_name}. {recall.needs_person or recall.reason}".strip()
        way_out = describe_stage_moves(node.name, node.record.stage)
        await notify_about_recall(deps, node, NotificationTopic.RECALL_OVERDUE, title, cause, way_out)

        def mark_overdue(_: Node, record: NodeRecord) -> None:
            if record.recall and record.recall.since == recall.since:
                record.recall.overdue = True

        await deps.nodes.edit(node.ref, mark_overdue)


async def watch_for_notices(deps: Dependencies) -> None:
    """Send the nodes' notices to the router. This polls more often than the clean-up, as a notice may give 30 s."""
    sent: dict[str, float] = {}
    no_notice_at: dict[str, int] = {}  # For each node, the version at which it was found to have no notice.
    while True:
        changed = (node for node in deps.fleet.nodes if no_notice_at.get(node.name) != node.version)
        notices = [(node, notice) for node in changed for notice in cloud_notices_on(node)]
        with_notice = {node.name for node, _ in notices}
        no_notice_at = {node.name: node.version for node in deps.fleet.nodes if node.name not in with_notice}
        unseen = {notice.key: notice for node, notice in notices if not node.record.alerts.is_settled(notice.key)}
        sent = {key: at for key, at in sent.items() if key in unseen and time.monotonic() - at < _RESEND_SECONDS}
        try:
            await send_to_router(deps, [alert for key, alert in unseen.items() if key not in sent])
            sent = dict.fromkeys(unseen, time.monotonic()) | sent
        except DroverError as error:
            log.warning("notices will be sent again", cause=error.cause)
        await asyncio.sleep(_NOTICE_POLL_SECONDS)
