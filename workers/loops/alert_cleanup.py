"""What the periodic clean-up does for alerts and recalls."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import structlog

from activities.alerts.rules import automation_of, raise_alerts, tell_of_recall
from activities.budgets.slots import rules_of
from activities.common.context import Tools, now
from drover.model.alerts.alert import NOTICE, Alert
from drover.model.alerts.rules import AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.durations import format_age
from drover.model.common.enums import GroupKind
from drover.model.common.errors import DroverError
from drover.model.common.notifications import Topic
from drover.model.nodes.record import NodeRecord, Recall
from drover.plan.alerts.cloud_notices import notices_on
from drover.plan.alerts.follow_ups import adoption
from drover.plan.budgets.slots import out_of_service
from drover.plan.repair.eligibility import why_too_soon
from drover.plan.repair.stages import open_moves
from drover.temporal.starting import start_operation

_NOTICE_LOOK_SECONDS = 1.0
_RESEND_SECONDS = 300
log = structlog.get_logger()


async def tend_alerts(tools: Tools) -> None:
    await tools.router.keep_running()
    due: list[Alert] = []
    for node in list(tools.fleet.nodes):
        recall, deferred = node.record.recall, node.record.alerts.deferred
        if not (recall or deferred) or tools.fleet.kind_of(node) is GroupKind.MONITORING_ONLY:
            continue
        rules = automation_of(tools, tools.fleet.group_name(node))
        # By name, as its address may have changed. One with no id would then be another alert.
        ripe = (each for each in deferred if _is_ripe(tools, node, each, rules))
        due += [each.model_copy(update={"node": node.name}) if each.id else each for each in ripe]
        if recall and recall.operation.temporal == tools.liveness.namespace_id:
            with suppress(DroverError):  # it has gone, or the next round will do
                await _tend_recall(tools, node, recall, rules)
    await raise_alerts(tools, due)


def _is_ripe(tools: Tools, node: Node, alert: Alert, rules: AutomationRules) -> bool:
    if not (alert.label(NOTICE) and alert.deadline):
        return not why_too_soon(node, rules, now())
    group = tools.fleet.group_name(node)
    members = tools.fleet.members(group)
    has_headroom = len(out_of_service(members) - {node.name}) < rules_of(tools, group).out_of_service_limit(
        len(members)
    )
    return has_headroom or alert.deadline - now() <= rules.notice_lead


async def _tend_recall(tools: Tools, node: Node, recall: Recall, rules: AutomationRules) -> None:
    age = now() - recall.since
    if recall.operation.is_unstarted and age > tools.settings.cleanup_interval + timedelta(seconds=10):
        # Its router was terminated, or the node's last recall was still ending under the same id.
        await start_operation(tools.temporal, tools.settings.task_queue, adoption(node, recall, rules.timeout))
    if age >= rules.overdue_after and not recall.overdue:
        title = f"{node.name} has been recalled for {format_age(age)}"
        cause = f"It is in stage {node.record.stage.words}. {recall.needs_person or recall.reason}".strip()
        way_out = open_moves(node.name, node.record.stage)
        await tell_of_recall(tools, node, recall, Topic.RECALL_OVERDUE, title, cause, way_out)

        def note(_: Node, record: NodeRecord) -> None:
            if record.recall and record.recall.since == recall.since:
                record.recall.overdue = True

        await tools.nodes.edit(node.ref, note)


async def watch_for_notices(tools: Tools) -> None:
    """More often than the clean-up runs, as a notice may give 30 seconds."""
    sent: dict[str, float] = {}
    quiet: dict[str, int] = {}  # by node, the version that had no notice
    while True:
        noticed = {node.name: notices_on(node) for node in tools.fleet.nodes if quiet.get(node.name) != node.version}
        quiet = {node.name: node.version for node in tools.fleet.nodes if not noticed.get(node.name)}
        unseen = {
            each.key: each
            for name, notices in noticed.items()
            for each in notices
            if not _is_settled(tools.fleet.nodes.get(name), each)
        }
        sent = {key: at for key, at in sent.items() if key in unseen and time.monotonic() - at < _RESEND_SECONDS}
        try:
            await raise_alerts(tools, [each for key, each in unseen.items() if key not in sent])
            sent = dict.fromkeys(unseen, time.monotonic()) | sent
        except DroverError as error:
            log.warning("notices will be sent again", cause=error.cause)
        await asyncio.sleep(_NOTICE_LOOK_SECONDS)


def _is_settled(node: Node | None, alert: Alert) -> bool:
    return node is not None and node.record.alerts.is_settled(alert.key)
