"""What becomes of an alert on its node, and the one write that it takes."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from drover.model.alerts.alert import NOTICE_LABEL, Alert, AlertSource, AlertStatus, CloudNotice
from drover.model.alerts.rules import AlertAction, AutomationRules
from drover.model.alerts.state import MAX_DEFERRED_ALERTS, AlertOutcome, SeenAlert
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.enums import GroupKind, Stage
from drover.model.common.text import fingerprint
from drover.model.health.results import Remedy, remedy_rank
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation, Recall
from drover.model.repair.state import MAX_ATTEMPTS_KEPT, Fault, RepairAttempt
from drover.plan.alerts.rules import RequestedAction
from drover.plan.repair.eligibility import why_automation_off, why_fault_deferred
from drover.plan.repair.escalation import count_reboots
from drover.plan.repair.faults import (
    BOOT_ID_LABEL,
    add_fault,
    describe_alert,
    fault_from_alert,
    fault_name,
    fault_signature,
    xid_of,
)
from drover.plan.repair.stages import expected_gpus

_NAMELESS_REMEMBERED = timedelta(days=1)
_NOTICE_EXPIRES = timedelta(hours=1)
_SHORTEST_SPOT_NOTICE = timedelta(seconds=30)


@dataclass(frozen=True, kw_only=True)
class AlertContext:
    """An alert, and all that it is judged by but its Node."""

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
        """Nothing tells one occurrence of it from the next."""
        return not (self.alert.id or self.alert.starts_at)

    @property
    def occurrence_id(self) -> str:
        """For the ids of what follows from it."""
        return fingerprint(self.key + self.delivery) if self.lacks_identity else self.key

    @property
    def deadline(self) -> datetime:
        spot = self.alert.label(NOTICE_LABEL).lower() == CloudNotice.SPOT
        return self.alert.deadline or self.now + (_SHORTEST_SPOT_NOTICE if spot else self.rules.timeout)

    @property
    def is_urgent_notice(self) -> bool:
        """A notice that cannot wait for headroom. Weeks ahead, a cloud may give one for every node."""
        return self.requested.notice and not (
            self.alert.deadline and self.alert.deadline - self.now > self.rules.notice_lead
        )

    def fault(self, node: Node) -> Fault:
        return fault_from_alert(self.alert, self.requested.remedy, node, by_rule=self.requested.by_rule)

    def operation(self, node: Node, action: AlertAction) -> Operation:
        """The one that it calls for."""
        kind, verb, key = temporal_names.RECALL_NODE, "recall", node.name
        if action is AlertAction.DRAIN and self.requested.notice:
            kind, verb = temporal_names.DRAIN_NODE, "notice"
        elif action is AlertAction.DRAIN:
            kind, verb, key = temporal_names.DRAIN_NODE, "drain", f"{node.name}-{self.occurrence_id}"
        elif action is AlertAction.CHECK:
            kind, verb, key = temporal_names.CHECK_NODE, "check", f"{node.name}-{self.occurrence_id}"
        elif action is AlertAction.PAUSE:
            return Operation.unstarted(
                temporal_names.PAUSE_NODE, temporal_names.router_id(self.task_queue), self.key, self.temporal
            )
        elif self.kind is GroupKind.MANAGED:
            kind, verb, key = temporal_names.REBOOT_NODE, "reboot", f"{node.name}-{self.occurrence_id}"
        return Operation.unstarted(
            kind, temporal_names.operation_id(self.task_queue, verb, key), self.key, self.temporal
        )


@dataclass(frozen=True)
class AlertDecision:
    action: AlertAction
    outcome: AlertOutcome = AlertOutcome.DONE
    why: str = ""


def decide_alert(case: AlertContext, node: Node, record: NodeRecord) -> AlertDecision | None:
    """None for a duplicate. A ruling that would hold the node may still be stopped by the breaker."""
    alert, action, seen = case.alert, case.requested.action, record.alerts.find(case.key)
    if seen and seen.fate.is_final and not (case.lacks_identity and case.now - seen.at > _NAMELESS_REMEMBERED):
        return None
    if alert.status is AlertStatus.RESOLVED:
        return None if case.lacks_identity and not seen else AlertDecision(action, AlertOutcome.RESOLVED)
    if not action.holds_node:
        return AlertDecision(action)
    if why := why_automation_off(node, case.rules):
        return AlertDecision(action, AlertOutcome.OBSERVED, why)
    if why := _why_stale(case, node, record, deferred=bool(seen and seen.fate is AlertOutcome.DEFERRED)):
        return AlertDecision(action, AlertOutcome.STALE, why)
    if not case.requested.notice:
        if not alert.label(NOTICE_LABEL) and (why := why_fault_deferred(node, case.rules, case.now)):
            return AlertDecision(action, AlertOutcome.DEFERRED, why)
        if record.recall or (action is AlertAction.PAUSE and record.hold(HoldKind.PAUSE)):
            return AlertDecision(action, AlertOutcome.JOINED)
        if _was_repaired_for(case, record):
            return AlertDecision(
                AlertAction.CHECK, why="it was recalled for that before, and an exporter may repeat an old Xid"
            )
    return _within_a_managed_group(case, node, record) if case.kind is GroupKind.MANAGED else AlertDecision(action)


def needs_headroom(case: AlertContext, ruling: AlertDecision | None) -> bool:
    return (
        ruling is not None
        and ruling.action.holds_node
        and ruling.outcome is AlertOutcome.DONE
        and not case.is_urgent_notice
    )


def decide_without_headroom(case: AlertContext, ruling: AlertDecision) -> AlertDecision:
    if case.requested.notice:
        return AlertDecision(
            ruling.action, AlertOutcome.DEFERRED, "its group has no headroom, and the deadline is far off"
        )
    return AlertDecision(ruling.action, AlertOutcome.BREAKER_OPEN)


def apply_alert_decision(case: AlertContext, ruling: AlertDecision, node: Node, record: NodeRecord) -> None:
    log, alert = record.alerts, case.alert
    earlier = log.find(case.key)
    if earlier and not ruling.outcome.is_final and (earlier.fate, earlier.why) == (ruling.outcome, ruling.why):
        return
    log.deferred = [each for each in log.deferred if each.key != case.key]
    # A failed check and a mark on the Node come again by themselves, if they last.
    if ruling.outcome is AlertOutcome.DEFERRED and alert.source not in (AlertSource.CHECKS, AlertSource.NODE):
        log.deferred = [*log.deferred, alert][:MAX_DEFERRED_ALERTS]
    log.add(
        SeenAlert(
            key=case.key,
            delivery=case.delivery,
            at=case.now,
            words=describe_alert(alert),
            source=alert.source,
            action=ruling.action,
            fate=ruling.outcome,
            why=ruling.why,
            signature=fault_name(alert),
        )
    )
    if ruling.action.holds_node and ruling.outcome is AlertOutcome.DONE:
        _hold(case, ruling.action, node, record)
    if (
        record.recall
        and ruling.action in (AlertAction.RECALL, AlertAction.REPAIR)
        and ruling.outcome in (AlertOutcome.DONE, AlertOutcome.JOINED)
    ):
        _join(case, ruling.action, node, record, record.recall)


def _why_stale(case: AlertContext, node: Node, record: NodeRecord, *, deferred: bool) -> str:
    alert, log = case.alert, record.alerts
    if case.requested.notice:
        return "its deadline is long past" * (case.now > case.deadline + _NOTICE_EXPIRES)
    if alert.starts_at and log.returned_at and alert.starts_at <= log.returned_at and not deferred:
        return "it began before the node last returned to production"
    if alert.source is AlertSource.CHECKS and alert.label(BOOT_ID_LABEL) != node.boot_id:
        return "the node has rebooted since"
    excused = (
        alert.source is AlertSource.CHECKS
        and log.excused_boot == node.boot_id
        and fault_signature(alert) in log.excused
    )
    return "a person returned the node in spite of it" * excused


def _was_repaired_for(case: AlertContext, record: NodeRecord) -> bool:
    if not (case.has_agent and xid_of(case.alert)) or case.alert.source is AlertSource.CHECKS:
        return False
    acted = (
        each
        for each in record.alerts.seen
        if each.action.holds_node and each.fate in (AlertOutcome.DONE, AlertOutcome.JOINED)
    )
    return not record.holds and any(each.signature == fault_name(case.alert) for each in acted)


def _within_a_managed_group(case: AlertContext, node: Node, record: NodeRecord) -> AlertDecision:
    action = case.requested.action
    if action is AlertAction.REPAIR and record.hold(HoldKind.REBOOT):
        return AlertDecision(action, AlertOutcome.JOINED)
    curable = action is AlertAction.REPAIR and case.fault(node).remedy is not Remedy.REPLACE
    if action is AlertAction.PAUSE or (
        curable and count_reboots(node, record, case.rules, case.now) < case.rules.max_reboots
    ):
        return AlertDecision(action)
    return AlertDecision(AlertAction.PAUSE, why="its group is managed" + ", and reboots have not cured it" * curable)


def _hold(case: AlertContext, action: AlertAction, node: Node, record: NodeRecord) -> None:
    operation, words, now = case.operation(node, action), describe_alert(case.alert), case.now.replace(microsecond=0)
    hold = Hold(kind=HoldKind.RECALL, operation=operation, since=now, reason=words, by=case.by)
    if action is AlertAction.PAUSE:
        hold.kind = HoldKind.PAUSE
    elif action is AlertAction.DRAIN and case.requested.notice:
        earlier = record.hold(HoldKind.NOTICE)
        pending = earlier.deadline if earlier and earlier.deadline and earlier.deadline > now else case.deadline
        hold.kind, hold.deadline = HoldKind.NOTICE, min(case.deadline, pending)
        record.holds = [each for each in record.holds if each is not earlier]
    elif action is AlertAction.DRAIN:
        hold.kind = HoldKind.DRAIN
    elif case.kind is GroupKind.MANAGED:
        hold.kind = HoldKind.REBOOT
        attempt = RepairAttempt(key=case.key, remedy=Remedy.REBOOT, at=now, boot_id=node.boot_id, ended=now)
        record.repairs = [*record.repairs, attempt][-MAX_ATTEMPTS_KEPT:]
    else:
        record.stage = Stage.RECALLED
        record.recall = Recall(
            operation=operation,
            since=now,
            stage_since=now,
            reason=words,
            by=case.by,
            gpus=expected_gpus(node),
            unattended=True,
        )
    if not any(each.kind is hold.kind and not each.provisional for each in record.holds):
        record.holds.append(hold)
    if hold.kind is not HoldKind.RECALL:  # its run notes that, which spares a storm the Events
        record.add_entry(
            operation.history_entry(f"held-{case.occurrence_id}", "held", f"For a {hold.kind}: {words}", now, case.by)
        )


def _join(case: AlertContext, action: AlertAction, node: Node, record: NodeRecord, recall: Recall) -> None:
    fault, began = case.fault(node), case.alert.starts_at
    fault.treated = began is not None and any(
        each.ended
        and began < each.ended
        and each.remedy is Remedy.REBOOT
        and remedy_rank(fault.remedy) <= remedy_rank(each.remedy)
        for each in record.repairs
        if each.at >= recall.since and each.boot_id != node.boot_id
    )
    add_fault(recall, fault, reopen=False)
    recall.auto |= recall.unattended and action is AlertAction.REPAIR
