"""What the steps of alerts and repairs share: a group's rules, and the words for people."""

from datetime import datetime

from activities.common.context import Tools, now
from drover.model.alerts.alert import ALERTS_A_SIGNAL, Alert
from drover.model.alerts.rules import AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.notifications import Message, Topic
from drover.model.health.results import CheckResult
from drover.model.nodes.record import Recall
from drover.plan.repair.faults import alerts_from


def automation_of(tools: Tools, group: str) -> AutomationRules:
    found = tools.fleet.groups.get(group)
    rules = AutomationRules.of(tools.settings.automation, *([found.spec.automation] if found else []))
    rules.allow = [each for each in rules.allow if each not in tools.settings.forbid]
    rules.enabled &= not (found and found.unreadable)
    return rules


def news_in(node: Node, results: list[CheckResult], began: datetime) -> list[Alert]:
    """Its failed checks, less those that the router has dealt with."""
    alerts = alerts_from(node, results, began)
    return [each for each in alerts if not node.record.alerts.is_settled(each.key)]


async def raise_alerts(tools: Tools, alerts: list[Alert]) -> None:
    for first in range(0, len(alerts), ALERTS_A_SIGNAL):
        await tools.router.send(alerts[first : first + ALERTS_A_SIGNAL])


async def tell_of_recall(
    tools: Tools, node: Node, recall: Recall, topic: Topic, title: str, cause: str, way_out: str = "", key: str = ""
) -> None:
    """Once a recall for each topic and `key`."""
    await tools.teller.tell(
        Message(
            key=f"{node.uid}-{recall.since.timestamp()}-{topic}-{key}",
            topic=topic,
            at=now(),
            title=title,
            cause=cause,
            way_out=way_out,
            node=node.name,
            group=tools.fleet.group_name(node),
            workflow_id=recall.operation.workflow_id,
        )
    )
