"""Decides what an alert does to its node (`decide_alert`), and applies that to the Node's record in one write."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from drover.model.alerts.alert import NOTICE_LABEL, Alert, AlertSource, AlertStatus, CloudNotice
from drover.model.alerts.rules import AlertAction, AutomationRules
from drover.model.alerts.state import MAX_DEFERRED_ALERTS, AlertOutcome, SeenAlert
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names as names
from drover.model.common.enums import GroupKind, Stage
from drover.model.common.text import fingerprint
from drover.model.health.results import Remedy, remedy_rank
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation, Recall
from drover.model.repair.state import MAX_ATTEMPTS_KEPT, Fault, RepairAttempt
from drover.plan.alerts.rules import RequestedAction, has_deadline
from drover.plan.repair import faults
from drover.plan.repair.eligibility import why_automation_off, why_fault_deferred
from drover.plan.repair.escalation import count_reboots
from drover.plan.repair.stages import expected_gpus

_ANONYMOUS_ALERT_MEMORY = timedelta(days=1)
_NOTICE_EXPIRES = timedelta(hours=1)
_ACTED = (AlertOutcome.DONE, AlertOutcome.JOINED)
_SHORTEST_SPOT_NOTICE = timedelta(seconds=30)


@dataclass(frozen=True, kw_only=True)
class AlertContext:
    """An alert, and everything except its Node that the decision depends on."""

    alert: Alert
    key: str
    delivery: str
    requested: RequestedAction
    group: str
    kind: GroupKind
    rules: AutomationRules
    has_agent: bool
    task_queue: str
    temporal: str
    now: datetime

    @property
    def by(self) -> str:
        return f"alert from {self.alert.source}"

    @property
    def lacks_identity(self) -> bool:
        """Return whether nothing distinguishes one occurrence of the alert from the next."""
        return not (self.alert.id or self.alert.starts_at)

    @property
    def occurrence_id(self) -> str:
        """Return the key for the operations and notifications that follow from this occurrence."""
        return fingerprint(self.key + self.delivery) if self.lacks_identity else self.key

    @property
    def deadline(self) -> datetime:
        spot = self.alert.label(NOTICE_LABEL).lower() == CloudNotice.SPOT
        return self.alert.deadline or self.now + (_SHORTEST_SPOT_NOTICE if spot else self.rules.timeout)

    @property
    def is_urgent_notice(self) -> bool:
        """Return whether this notice cannot wait for headroom. Weeks ahead, a cloud may send one for every node."""
        deadline = self.alert.deadline
        return self.requested.notice and not (deadline and deadline - self.now > self.rules.notice_lead)

    def fault(self, node: Node) -> Fault:
        return faults.fault_from_alert(self.alert, self.requested.remedy, node, by_rule=self.requested.by_rule)

    def hold_kind(self, action: AlertAction) -> HoldKind | None:
        if action is AlertAction.PAUSE:
            return HoldKind.PAUSE
        if action is AlertAction.DRAIN:
            return HoldKind.NOTICE if self.requested.notice else HoldKind.DRAIN
        if action.holds_node:
            return HoldKind.REBOOT if self.kind is GroupKind.MANAGED else HoldKind.RECALL
        return None

    def operation(self, node: Node, action: AlertAction) -> Operation:
        """Return the operation that carries out the action."""
        queue, occurrence = self.task_queue, f"{node.name}-{self.occurrence_id}"
        workflow_type, workflow_id = {
            None: (names.CHECK_NODE, names.operation_id(queue, "check", occurrence)),
            HoldKind.PAUSE: (names.PAUSE_NODE, names.router_id(queue)),
            HoldKind.NOTICE: (names.DRAIN_NODE, names.operation_id(queue, "notice", node.name)),
            HoldKind.DRAIN: (names.DRAIN_NODE, names.operation_id(queue, "drain", occurrence)),
            HoldKind.REBOOT: (names.REBOOT_NODE, names.operation_id(queue, "reboot", occurrence)),
            HoldKind.RECALL: (names.RECALL_NODE, names.operation_id(queue, "recall", node.name)),
        }[self.hold_kind(action)]
        return Operation.unstarted(workflow_type, workflow_id, self.key, self.temporal)


@dataclass(frozen=True)
class AlertDecision:
    action: AlertAction
    outcome: AlertOutcome = AlertOutcome.DONE
    why: str = ""

    @property
    def places_hold(self) -> bool:
        return self.action.holds_node and self.outcome is AlertOutcome.DONE


def decide_alert(context: AlertContext, node: Node, record: NodeRecord) -> AlertDecision | None:
    """Return the decision, or None for a duplicate. The breaker may still stop a decision that holds the node."""
    alert, action, seen = context.alert, context.requested.action, record.alerts.find(context.key)
    if seen and seen.fate.is_final and not (context.lacks_identity and context.now - seen.at > _ANONYMOUS_ALERT_MEMORY):
        return None
    if alert.status is AlertStatus.RESOLVED:
        return None if context.lacks_identity and not seen else AlertDecision(action, AlertOutcome.RESOLVED)
    if not action.holds_node:
        return AlertDecision(action)
    if why := why_automation_off(node, context.rules):
        return AlertDecision(action, AlertOutcome.OBSERVED, why)
    if why := _why_stale(context, node, record, deferred=bool(seen and seen.fate is AlertOutcome.DEFERRED)):
        return AlertDecision(action, AlertOutcome.STALE, why)
    if not context.requested.notice:
        if not alert.label(NOTICE_LABEL) and (why := why_fault_deferred(node, context.rules, context.now)):
            return AlertDecision(action, AlertOutcome.DEFERRED, why)
        if record.recall or (action is AlertAction.PAUSE and record.hold(HoldKind.PAUSE)):
            return AlertDecision(action, AlertOutcome.JOINED)
        if _was_repaired_for(context, record):
            why = "it was recalled for that before, and an exporter may repeat an old Xid"
            return AlertDecision(AlertAction.CHECK, why=why)
    if context.kind is GroupKind.MANAGED:
        return _decide_for_managed_group(context, node, record)
    return AlertDecision(action)


def needs_headroom(context: AlertContext, decision: AlertDecision | None) -> bool:
    return decision is not None and decision.places_hold and not context.is_urgent_notice


def decide_without_headroom(context: AlertContext, decision: AlertDecision) -> AlertDecision:
    if context.requested.notice:
        why = "its group has no headroom, and the deadline is far off"
        return AlertDecision(decision.action, AlertOutcome.DEFERRED, why)
    return AlertDecision(decision.action, AlertOutcome.BREAKER_OPEN)


def apply_alert_decision(context: AlertContext, decision: AlertDecision, node: Node, record: NodeRecord) -> None:
    log, alert = record.alerts, context.alert
    earlier = log.find(context.key)
    if earlier and not decision.outcome.is_final and (earlier.fate, earlier.why) == (decision.outcome, decision.why):
        return
    log.deferred = [deferred for deferred in log.deferred if deferred.key != context.key]
    # A failed check or a mark on the Node need not be stored, because it raises a new alert if it persists.
    if decision.outcome is AlertOutcome.DEFERRED and alert.source not in (AlertSource.CHECKS, AlertSource.NODE):
        log.deferred = [*log.deferred, alert][:MAX_DEFERRED_ALERTS]
    is_notice = has_deadline(alert) and alert.status is AlertStatus.FIRING
    log.add(
        SeenAlert(
            key=context.key,
            delivery=context.delivery,
            at=context.now,
            words=faults.describe_alert(alert),
            source=alert.source,
            action=decision.action,
            fate=decision.outcome,
            why=decision.why,
            signature=faults.fault_name(alert),
            deadline=(alert.deadline or context.now) if is_notice else None,
        )
    )
    if decision.places_hold:
        _place_hold(context, decision.action, node, record)
    wants_recall = decision.action in (AlertAction.RECALL, AlertAction.REPAIR)
    if record.recall and wants_recall and decision.outcome in _ACTED:
        _add_to_recall(context, decision.action, node, record, record.recall)


def _why_stale(context: AlertContext, node: Node, record: NodeRecord, *, deferred: bool) -> str:
    alert, log = context.alert, record.alerts
    if context.requested.notice:
        return "its deadline is long past" if context.now > context.deadline + _NOTICE_EXPIRES else ""
    if alert.starts_at and log.returned_at and alert.starts_at <= log.returned_at and not deferred:
        return "it began before the node last returned to production"
    if alert.source is not AlertSource.CHECKS:
        return ""
    if alert.label(faults.BOOT_ID_LABEL) != node.boot_id:
        return "the node has rebooted since"
    is_excused = log.excused_boot == node.boot_id and faults.fault_signature(alert) in log.excused
    return "a person returned the node in spite of it" if is_excused else ""


def _was_repaired_for(context: AlertContext, record: NodeRecord) -> bool:
    if not (context.has_agent and faults.xid_of(context.alert)) or context.alert.source is AlertSource.CHECKS:
        return False
    acted_on = (seen.signature for seen in record.alerts.seen if seen.action.holds_node and seen.fate in _ACTED)
    return not record.holds and faults.fault_name(context.alert) in acted_on


def _decide_for_managed_group(context: AlertContext, node: Node, record: NodeRecord) -> AlertDecision:
    action = context.requested.action
    if action is AlertAction.REPAIR and record.hold(HoldKind.REBOOT):
        return AlertDecision(action, AlertOutcome.JOINED)
    if action is AlertAction.PAUSE:
        return AlertDecision(action)
    if action is not AlertAction.REPAIR or context.fault(node).remedy is Remedy.REPLACE:
        return AlertDecision(AlertAction.PAUSE, why="its group is managed")
    if count_reboots(node, record, context.rules, context.now) >= context.rules.max_reboots:
        return AlertDecision(AlertAction.PAUSE, why="its group is managed, and reboots have not cured it")
    return AlertDecision(action)


def _place_hold(context: AlertContext, action: AlertAction, node: Node, record: NodeRecord) -> None:
    kind, operation = context.hold_kind(action), context.operation(node, action)
    now = context.now.replace(microsecond=0)
    assert kind
    hold = Hold(kind=kind, operation=operation, since=now, reason=faults.describe_alert(context.alert), by=context.by)
    if kind is HoldKind.NOTICE:
        earlier = record.hold(HoldKind.NOTICE)
        pending = earlier.deadline if earlier and earlier.deadline and earlier.deadline > now else context.deadline
        hold.deadline = min(context.deadline, pending)
        record.holds = [other for other in record.holds if other is not earlier]
    elif kind is HoldKind.REBOOT:
        attempt = RepairAttempt(key=context.key, remedy=Remedy.REBOOT, at=now, boot_id=node.boot_id, ended=now)
        record.repairs = [*record.repairs, attempt][-MAX_ATTEMPTS_KEPT:]
    elif kind is HoldKind.RECALL:
        record.stage = Stage.RECALLED
        record.recall = Recall(operation=operation, since=now, stage_since=now, reason=hold.reason, by=hold.by)
        record.recall.gpus, record.recall.unattended = expected_gpus(node), True
    if not any(other.kind is kind and not other.provisional for other in record.holds):
        record.holds.append(hold)
    if kind is not HoldKind.RECALL:  # A recall's workflow adds its own entry later, which saves Events in a storm.
        detail = f"For a {kind}: {hold.reason}"
        record.add_entry(operation.history_entry(f"held-{context.occurrence_id}", "held", detail, now, context.by))


def _add_to_recall(context: AlertContext, action: AlertAction, node: Node, record: NodeRecord, recall: Recall) -> None:
    """Add the alert's fault. It counts as remediated if it began before a reboot that this recall has completed."""
    fault, began = context.fault(node), context.alert.starts_at
    for attempt in record.repairs:
        is_restart = attempt.remedy in (Remedy.REBOOT, Remedy.POWER_CYCLE)
        cures = is_restart and remedy_rank(fault.remedy) <= remedy_rank(attempt.remedy)
        if began and cures and attempt.at >= recall.since and attempt.boot_id != node.boot_id:
            fault.treated |= attempt.ended is not None and began < attempt.ended
    faults.add_fault(recall, fault, reopen=False)
    recall.auto |= recall.unattended and action is AlertAction.REPAIR
