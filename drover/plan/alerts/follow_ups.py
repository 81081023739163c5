"""Builds the operations and notifications that follow from an alert once it is recorded on its Node."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from drover.model.alerts.alert import NOTICE_LABEL, CloudNotice
from drover.model.alerts.payloads import FollowUps, OperationStart
from drover.model.alerts.rules import AlertAction, AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.durations import MAX_DURATION, format_duration
from drover.model.common.enums import Allow
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.temporal_names import RECALL_NODE, router_id
from drover.model.nodes.record import HoldKind, NodeRecord, Operation, Recall
from drover.plan.alerts.outcomes import AlertContext
from drover.plan.repair.faults import describe_alert

DEADLINE_GRACE = timedelta(minutes=5)  # A cloud may be late, and a pod that is stopping needs time to finish.


def follow_ups_for(
    context: AlertContext, action: AlertAction, why: str, node: Node, forbidden: Collection[str]
) -> FollowUps:
    follow_ups, rules, name = FollowUps(), context.rules, node.name

    def start(verb: str, **options: Any) -> None:
        operation, reason = context.operation(node, action), describe_alert(context.alert)
        follow_ups.starts.append(_operation_start(verb, operation, node, reason=reason, by=context.by, **options))

    def notify(topic: NotificationTopic, title: str, way_out: str = "") -> None:
        follow_ups.messages.append(alert_message(context, node, topic, title, why, way_out))

    resume, timeout = f"`drover resume {name}` returns it to service.", format_duration(rules.timeout)
    match context.hold_kind(action):
        case None if action is AlertAction.NOTIFY:
            notify(NotificationTopic.ALERT, f"An alert on {name}", f"`drover check {name}` runs its health checks.")
        case None if action is AlertAction.CHECK:
            start("Check", automatic=True)
        case HoldKind.PAUSE:
            notify(NotificationTopic.NEEDS_PERSON if why else NotificationTopic.ALERT, f"{name} is paused", resume)
        case HoldKind.NOTICE:
            start("Drain", **notice_drain_options(rules, forbidden, context.deadline - context.now))
            if context.alert.label(NOTICE_LABEL).lower() != CloudNotice.SPOT:
                title = f"{name} is being drained for its cloud's maintenance"
                notify(NotificationTopic.ALERT, title, f"Afterwards, {resume}")
        case HoldKind.DRAIN:
            start("Drain", urgent=True, automatic=True, timeout=timeout)
            notify(NotificationTopic.ALERT, f"{name} is being drained", resume)
        case HoldKind.REBOOT if action is AlertAction.REPAIR:
            start("Reboot", urgent=True, automatic=True, timeout=timeout)
            notify(NotificationTopic.REPAIR_STARTED, f"{name} is being rebooted")
        case HoldKind.RECALL | HoldKind.REBOOT if node.record.recall:
            follow_ups.starts.append(recall_adoption_start(node, node.record.recall, rules.timeout))
    return follow_ups


def notice_drain_options(rules: AutomationRules, forbidden: Collection[str], left: timedelta) -> dict[str, Any]:
    """Return the options of the drain for a cloud's notice whose deadline is `left` away."""
    overrides = rules.notice_overrides_budgets or Allow.BUDGET_OVERRIDE in rules.allow
    allow = [Allow.BUDGET_OVERRIDE] if overrides and Allow.BUDGET_OVERRIDE not in forbidden else []
    timeout = min(max(left, timedelta(0)) + DEADLINE_GRACE, MAX_DURATION)
    return {"notice": True, "surge": False, "allow": allow, "timeout": format_duration(timeout)}


def recall_adoption_start(node: Node, recall: Recall, timeout: timedelta) -> OperationStart:
    """Build the start of the workflow for a recall that the router has already written on the Node."""
    options = {"adopt_only": True, "timeout": format_duration(timeout)}
    return _operation_start("Recall", recall.operation, node, reason=recall.reason, by=recall.by, **options)


def _operation_start(verb: str, operation: Operation, node: Node, **fields: Any) -> OperationStart:
    return OperationStart(
        type=operation.type,
        id=operation.workflow_id,
        node=node.ref,
        summary=f"{verb} {node.name}: {fields['reason']}",
        input={"node": node.name, "uid": node.uid, **fields},
        once=not (fields.get("adopt_only") or fields.get("notice")),  # These two reuse their workflow ids.
    )


def alert_message(
    context: AlertContext, node: Node, topic: NotificationTopic, title: str, why: str = "", way_out: str = ""
) -> Message:
    return Message(
        key=f"{node.uid}-{context.occurrence_id}",
        topic=topic,
        at=context.now,
        title=title,
        cause=f"{describe_alert(context.alert)} ({why})" if why else describe_alert(context.alert),
        way_out=way_out,
        node=node.name,
        group=context.group,
        workflow_id=router_id(context.task_queue),
    )


def is_start_still_needed(start: OperationStart, record: NodeRecord) -> bool:
    """Check the Node's record, because a recall or a notice's drain reuses its id and so Temporal sees no repeat."""
    if start.type == RECALL_NODE:
        return record.recall is not None and record.recall.operation.is_unstarted
    notice = record.hold(HoldKind.NOTICE)
    drains = (entry for entry in record.history if (entry.workflow_id, entry.action) == (start.id, "drained"))
    return notice is not None and all(drain.at < notice.since for drain in drains)
