"""The operations and the messages that follow from an alert, once its Node has a record of it."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from drover.model.alerts.alert import NOTICE_LABEL, CloudNotice
from drover.model.alerts.payloads import FollowUps, OperationStart
from drover.model.alerts.rules import AlertAction, AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.durations import MAX_DURATION, format_duration
from drover.model.common.enums import Allow, GroupKind
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.temporal_names import RECALL_NODE, router_id
from drover.model.nodes.record import HoldKind, NodeRecord, Recall
from drover.plan.alerts.outcomes import AlertContext
from drover.plan.repair.faults import describe_alert

DEADLINE_GRACE = timedelta(minutes=5)  # a cloud may be late, and a pod that is stopping is waited for


def follow_ups_for(
    case: AlertContext, action: AlertAction, why: str, node: Node, forbidden: Collection[str]
) -> FollowUps:
    errands, rules, name = FollowUps(), case.rules, node.name

    def start(verb: str, *, once: bool = True, **fields: Any) -> None:
        operation, reason = case.operation(node, action), describe_alert(case.alert)
        input = {"node": name, "uid": node.uid, "reason": reason, "by": case.by, **fields}
        errands.starts.append(
            OperationStart(
                type=operation.type,
                id=operation.workflow_id,
                node=node.ref,
                summary=f"{verb} {name}: {reason}",
                input=input,
                once=once,
            )
        )

    def tell(topic: NotificationTopic, title: str, way_out: str = "") -> None:
        errands.messages.append(alert_message(case, node, topic, title, why, way_out))

    resume, timeout = f"`drover resume {name}` returns it.", format_duration(rules.timeout)
    if action is AlertAction.NOTIFY:
        tell(NotificationTopic.ALERT, f"An alert on {name}", f"`drover check {name}` looks at it.")
    elif action is AlertAction.CHECK:
        start("Check", automatic=True)
    elif action is AlertAction.PAUSE:
        tell(NotificationTopic.NEEDS_PERSON if why else NotificationTopic.ALERT, f"{name} is paused", resume)
    elif action is AlertAction.DRAIN and case.requested.notice:
        start("Empty", once=False, **notice_drain_options(rules, forbidden, case.deadline - case.now))
        if case.alert.label(NOTICE_LABEL).lower() != CloudNotice.SPOT:
            tell(
                NotificationTopic.ALERT, f"{name} is being emptied for its cloud's maintenance", f"Afterwards, {resume}"
            )
    elif action is AlertAction.DRAIN:
        start("Drain", urgent=True, automatic=True, timeout=timeout)
        tell(NotificationTopic.ALERT, f"{name} is being drained", resume)
    elif action is AlertAction.REPAIR and case.kind is GroupKind.MANAGED:
        start("Reboot", urgent=True, automatic=True, timeout=timeout)
        tell(NotificationTopic.REPAIR_STARTED, f"{name} is being rebooted")
    elif action.holds_node and node.record.recall:
        errands.starts.append(recall_adoption_start(node, node.record.recall, rules.timeout))
    return errands


def notice_drain_options(rules: AutomationRules, forbidden: Collection[str], left: timedelta) -> dict[str, Any]:
    """The input of the drain for a cloud's notice, whose deadline is `left` away."""
    overrides = rules.notice_overrides_budgets or Allow.BUDGET_OVERRIDE in rules.allow
    allow = [Allow.BUDGET_OVERRIDE] if overrides and Allow.BUDGET_OVERRIDE not in forbidden else []
    timeout = min(max(left, timedelta(0)) + DEADLINE_GRACE, MAX_DURATION)
    return {"notice": True, "surge": False, "allow": allow, "timeout": format_duration(timeout)}


def recall_adoption_start(node: Node, recall: Recall, timeout: timedelta) -> OperationStart:
    """The run for a recall that the router has opened."""
    input = {"node": node.name, "uid": node.uid, "reason": recall.reason, "by": recall.by, "adopt_only": True}
    return OperationStart(
        type=RECALL_NODE,
        id=recall.operation.workflow_id,
        node=node.ref,
        summary=f"Recall {node.name}: {recall.reason}",
        input=input | {"timeout": format_duration(timeout)},
        once=False,
    )


def alert_message(
    case: AlertContext, node: Node, topic: NotificationTopic, title: str, why: str = "", way_out: str = ""
) -> Message:
    return Message(
        key=f"{node.uid}-{case.occurrence_id}",
        topic=topic,
        at=case.now,
        title=title,
        cause=describe_alert(case.alert) + f" ({why})" * bool(why),
        way_out=way_out,
        node=node.name,
        group=case.group,
        workflow_id=router_id(case.task_queue),
    )


def is_start_still_needed(start: OperationStart, record: NodeRecord) -> bool:
    """The id of a recall, or of a notice's drain, is used again, so only the Node can tell a repeated start."""
    if start.type == RECALL_NODE:
        return record.recall is not None and record.recall.operation.is_unstarted
    notice = record.hold(HoldKind.NOTICE)
    drains = (entry for entry in record.history if (entry.workflow_id, entry.action) == (start.id, "drained"))
    return notice is not None and all(drain.at < notice.since for drain in drains)
