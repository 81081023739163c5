"""Helpers that alerts, health checks and repairs share: a group's automation rules, and sending alerts and messages."""

from datetime import datetime

from activities.common.dependencies import Dependencies, now
from drover.model.alerts.alert import MAX_ALERTS_PER_SIGNAL, Alert
from drover.model.alerts.rules import AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.health.results import CheckResult
from drover.plan.repair.faults import alerts_from_checks


def automation_rules_for(deps: Dependencies, group: str) -> AutomationRules:
    found = deps.fleet.groups.get(group)
    rules = AutomationRules.from_layers(deps.settings.automation, *([found.spec.automation] if found else []))
    rules.allow = [permission for permission in rules.allow if permission not in deps.settings.forbid]
    rules.enabled &= not (found and found.unreadable)
    return rules


def new_check_alerts(node: Node, results: list[CheckResult], began: datetime) -> list[Alert]:
    """Return an alert for each failed check that the router has not already dealt with."""
    alerts = alerts_from_checks(node, results, began)
    return [alert for alert in alerts if not node.record.alerts.is_settled(alert.key)]


async def send_to_router(deps: Dependencies, alerts: list[Alert]) -> None:
    for first in range(0, len(alerts), MAX_ALERTS_PER_SIGNAL):
        await deps.router.send(alerts[first : first + MAX_ALERTS_PER_SIGNAL])


async def notify_about_recall(
    deps: Dependencies, node: Node, topic: NotificationTopic, title: str, cause: str, way_out: str, key: str = ""
) -> None:
    """Send a notification, at most once in a recall for each topic and `key`."""
    recall = node.record.recall
    assert recall
    message = Message(
        key=f"{node.uid}-{recall.since.timestamp()}-{topic}-{key}",
        topic=topic,
        at=now(),
        title=title,
        cause=cause,
        way_out=way_out,
        node=node.name,
        group=deps.fleet.group_name(node),
        workflow_id=recall.operation.workflow_id,
    )
    await deps.notifier.notify(message)
