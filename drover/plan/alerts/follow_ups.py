"""The operations and the messages that follow from an alert, once its Node has a record of it."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from drover.model.alerts.alert import NOTICE, CloudNotice
from drover.model.alerts.payloads import Errands, Start
from drover.model.alerts.rules import Action, AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.durations import LONGEST, format_duration
from drover.model.common.enums import Allow, GroupKind
from drover.model.common.notifications import Message, Topic
from drover.model.common.temporal_names import RECALL_NODE, router_id
from drover.model.nodes.record import Recall
from drover.plan.alerts.outcomes import Case
from drover.plan.repair.faults import words_of

PAST_THE_DEADLINE = timedelta(minutes=5)  # a cloud may be late, and a pod that is stopping is waited for


def errands_after(case: Case, action: Action, why: str, node: Node, forbidden: Collection[str]) -> Errands:
    errands, rules, name = Errands(), case.rules, node.name

    def start(verb: str, *, once: bool = True, **fields: Any) -> None:
        operation, reason = case.operation(node, action), words_of(case.alert)
        input = {"node": name, "uid": node.uid, "reason": reason, "by": case.by, **fields}
        errands.starts.append(
            Start(
                type=operation.type,
                id=operation.workflow_id,
                node=node.ref,
                summary=f"{verb} {name}: {reason}",
                input=input,
                once=once,
            )
        )

    def tell(topic: Topic, title: str, way_out: str = "") -> None:
        errands.messages.append(message_about(case, node, topic, title, why, way_out))

    resume, timeout = f"`drover resume {name}` returns it.", format_duration(rules.timeout)
    if action is Action.NOTIFY:
        tell(Topic.ALERT, f"An alert on {name}", f"`drover check {name}` looks at it.")
    elif action is Action.CHECK:
        start("Check", automatic=True)
    elif action is Action.PAUSE:
        tell(Topic.NEEDS_PERSON if why else Topic.ALERT, f"{name} is paused", resume)
    elif action is Action.DRAIN and case.wish.notice:
        start("Empty", once=False, **notice_terms(rules, forbidden, case.deadline - case.now))
        if case.alert.label(NOTICE).lower() != CloudNotice.SPOT:
            tell(Topic.ALERT, f"{name} is being emptied for its cloud's maintenance", f"Afterwards, {resume}")
    elif action is Action.DRAIN:
        start("Drain", urgent=True, automatic=True, timeout=timeout)
        tell(Topic.ALERT, f"{name} is being drained", resume)
    elif action is Action.REPAIR and case.kind is GroupKind.MANAGED:
        start("Reboot", urgent=True, automatic=True, timeout=timeout)
        tell(Topic.REPAIR_STARTED, f"{name} is being rebooted")
    elif action.holds and node.record.recall:
        errands.starts.append(adoption(node, node.record.recall, rules.timeout))
    return errands


def notice_terms(rules: AutomationRules, forbidden: Collection[str], left: timedelta) -> dict[str, Any]:
    """The input of the drain for a cloud's notice, whose deadline is `left` away."""
    overrides = rules.notice_overrides_budgets or Allow.BUDGET_OVERRIDE in rules.allow
    allow = [Allow.BUDGET_OVERRIDE] if overrides and Allow.BUDGET_OVERRIDE not in forbidden else []
    timeout = min(max(left, timedelta(0)) + PAST_THE_DEADLINE, LONGEST)
    return {"notice": True, "surge": False, "allow": allow, "timeout": format_duration(timeout)}


def adoption(node: Node, recall: Recall, timeout: timedelta) -> Start:
    """The run for a recall that the router has opened."""
    input = {"node": node.name, "uid": node.uid, "reason": recall.reason, "by": recall.by, "adopt_only": True}
    return Start(
        type=RECALL_NODE,
        id=recall.operation.workflow_id,
        node=node.ref,
        summary=f"Recall {node.name}: {recall.reason}",
        input=input | {"timeout": format_duration(timeout)},
        once=False,
    )


def message_about(case: Case, node: Node, topic: Topic, title: str, why: str = "", way_out: str = "") -> Message:
    return Message(
        key=f"{node.uid}-{case.token}",
        topic=topic,
        at=case.now,
        title=title,
        cause=words_of(case.alert) + f" ({why})" * bool(why),
        way_out=way_out,
        node=node.name,
        group=case.group,
        workflow_id=router_id(case.task_queue),
    )
