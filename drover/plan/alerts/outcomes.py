"""What becomes of an alert on its node, and the one write that it takes."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from drover.model.alerts.alert import NOTICE, Alert, AlertStatus, CloudNotice, Source
from drover.model.alerts.rules import Action, AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.enums import GroupKind, Stage
from drover.model.common.text import fingerprint
from drover.model.health.results import Remedy, rank
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation, Recall
from drover.model.repair.state import ATTEMPTS_KEPT, MOST_DEFERRED, Attempt, Fate, Fault, SeenAlert
from drover.plan.alerts.rules import Wish
from drover.plan.repair.eligibility import why_off, why_too_soon
from drover.plan.repair.escalation import reboots_made
from drover.plan.repair.faults import BOOT_ID, add_fault, fault_of, signature_of, trouble_of, words_of, xid_of
from drover.plan.repair.stages import expected_gpus

_NAMELESS_REMEMBERED = timedelta(days=1)
_NOTICE_EXPIRES = timedelta(hours=1)
_SHORTEST_SPOT_NOTICE = timedelta(seconds=30)


@dataclass(frozen=True, kw_only=True)
class Case:
    """An alert, and all that it is judged by but its Node."""

    alert: Alert
    key: str
    delivery: str
    wish: Wish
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
    def is_nameless(self) -> bool:
        """Nothing tells one occurrence of it from the next."""
        return not (self.alert.id or self.alert.starts_at)

    @property
    def token(self) -> str:
        """For the ids of what follows from it."""
        return fingerprint(self.key + self.delivery) if self.is_nameless else self.key

    @property
    def deadline(self) -> datetime:
        spot = self.alert.label(NOTICE).lower() == CloudNotice.SPOT
        return self.alert.deadline or self.now + (_SHORTEST_SPOT_NOTICE if spot else self.rules.timeout)

    @property
    def is_pressing(self) -> bool:
        """A notice that cannot wait for headroom. Weeks ahead, a cloud may give one for every node."""
        return self.wish.notice and not (
            self.alert.deadline and self.alert.deadline - self.now > self.rules.notice_lead
        )

    def fault(self, node: Node) -> Fault:
        return fault_of(self.alert, self.wish.remedy, node, by_rule=self.wish.by_rule)

    def operation(self, node: Node, action: Action) -> Operation:
        """The one that it calls for."""
        kind, verb, key = temporal_names.RECALL_NODE, "recall", node.name
        if action is Action.DRAIN and self.wish.notice:
            kind, verb = temporal_names.DRAIN_NODE, "notice"
        elif action is Action.DRAIN:
            kind, verb, key = temporal_names.DRAIN_NODE, "drain", f"{node.name}-{self.token}"
        elif action is Action.CHECK:
            kind, verb, key = temporal_names.CHECK_NODE, "check", f"{node.name}-{self.token}"
        elif action is Action.PAUSE:
            return Operation.unstarted(
                temporal_names.PAUSE_NODE, temporal_names.router_id(self.task_queue), self.key, self.temporal
            )
        elif self.kind is GroupKind.MANAGED:
            kind, verb, key = temporal_names.REBOOT_NODE, "reboot", f"{node.name}-{self.token}"
        return Operation.unstarted(
            kind, temporal_names.operation_id(self.task_queue, verb, key), self.key, self.temporal
        )


@dataclass(frozen=True)
class Ruling:
    action: Action
    fate: Fate = Fate.DONE
    why: str = ""


def rule_on(case: Case, node: Node, record: NodeRecord) -> Ruling | None:
    """None for a duplicate. A ruling that would hold the node may still be stopped by the breaker."""
    alert, action, seen = case.alert, case.wish.action, record.alerts.find(case.key)
    if seen and seen.fate.is_final and not (case.is_nameless and case.now - seen.at > _NAMELESS_REMEMBERED):
        return None
    if alert.status is AlertStatus.RESOLVED:
        return None if case.is_nameless and not seen else Ruling(action, Fate.RESOLVED)
    if not action.holds:
        return Ruling(action)
    if why := why_off(node, case.rules):
        return Ruling(action, Fate.OBSERVED, why)
    if why := _why_stale(case, node, record, deferred=bool(seen and seen.fate is Fate.DEFERRED)):
        return Ruling(action, Fate.STALE, why)
    if not case.wish.notice:
        if not alert.label(NOTICE) and (why := why_too_soon(node, case.rules, case.now)):
            return Ruling(action, Fate.DEFERRED, why)
        if record.recall or (action is Action.PAUSE and record.hold(HoldKind.PAUSE)):
            return Ruling(action, Fate.JOINED)
        if _was_repaired_for(case, record):
            return Ruling(Action.CHECK, why="it was recalled for that before, and an exporter may repeat an old Xid")
    return _within_a_managed_group(case, node, record) if case.kind is GroupKind.MANAGED else Ruling(action)


def needs_headroom(case: Case, ruling: Ruling | None) -> bool:
    return ruling is not None and ruling.action.holds and ruling.fate is Fate.DONE and not case.is_pressing


def without_headroom(case: Case, ruling: Ruling) -> Ruling:
    if case.wish.notice:
        return Ruling(ruling.action, Fate.DEFERRED, "its group has no headroom, and the deadline is far off")
    return Ruling(ruling.action, Fate.BREAKER_OPEN)


def take_effect(case: Case, ruling: Ruling, node: Node, record: NodeRecord) -> None:
    log, alert = record.alerts, case.alert
    earlier = log.find(case.key)
    if earlier and not ruling.fate.is_final and (earlier.fate, earlier.why) == (ruling.fate, ruling.why):
        return
    log.deferred = [each for each in log.deferred if each.key != case.key]
    # A failed check and a mark on the Node come again by themselves, if they last.
    if ruling.fate is Fate.DEFERRED and alert.source not in (Source.CHECKS, Source.NODE):
        log.deferred = [*log.deferred, alert][:MOST_DEFERRED]
    log.note(
        SeenAlert(
            key=case.key,
            delivery=case.delivery,
            at=case.now,
            words=words_of(alert),
            source=alert.source,
            action=ruling.action,
            fate=ruling.fate,
            why=ruling.why,
            signature=trouble_of(alert),
        )
    )
    if ruling.action.holds and ruling.fate is Fate.DONE:
        _hold(case, ruling.action, node, record)
    if record.recall and ruling.action in (Action.RECALL, Action.REPAIR) and ruling.fate in (Fate.DONE, Fate.JOINED):
        _join(case, ruling.action, node, record, record.recall)


def _why_stale(case: Case, node: Node, record: NodeRecord, *, deferred: bool) -> str:
    alert, log = case.alert, record.alerts
    if case.wish.notice:
        return "its deadline is long past" * (case.now > case.deadline + _NOTICE_EXPIRES)
    if alert.starts_at and log.returned_at and alert.starts_at <= log.returned_at and not deferred:
        return "it began before the node last returned to production"
    if alert.source is Source.CHECKS and alert.label(BOOT_ID) != node.boot_id:
        return "the node has rebooted since"
    excused = alert.source is Source.CHECKS and log.excused_boot == node.boot_id and signature_of(alert) in log.excused
    return "a person returned the node in spite of it" * excused


def _was_repaired_for(case: Case, record: NodeRecord) -> bool:
    if not (case.has_agent and xid_of(case.alert)) or case.alert.source is Source.CHECKS:
        return False
    acted = (each for each in record.alerts.seen if each.action.holds and each.fate in (Fate.DONE, Fate.JOINED))
    return not record.holds and any(each.signature == trouble_of(case.alert) for each in acted)


def _within_a_managed_group(case: Case, node: Node, record: NodeRecord) -> Ruling:
    action = case.wish.action
    if action is Action.REPAIR and record.hold(HoldKind.REBOOT):
        return Ruling(action, Fate.JOINED)
    curable = action is Action.REPAIR and case.fault(node).remedy is not Remedy.REPLACE
    if action is Action.PAUSE or (
        curable and reboots_made(node, record, case.rules, case.now) < case.rules.max_reboots
    ):
        return Ruling(action)
    return Ruling(Action.PAUSE, why="its group is managed" + ", and reboots have not cured it" * curable)


def _hold(case: Case, action: Action, node: Node, record: NodeRecord) -> None:
    operation, words, now = case.operation(node, action), words_of(case.alert), case.now.replace(microsecond=0)
    hold = Hold(kind=HoldKind.RECALL, operation=operation, since=now, reason=words, by=case.by)
    if action is Action.PAUSE:
        hold.kind = HoldKind.PAUSE
    elif action is Action.DRAIN and case.wish.notice:
        earlier = record.hold(HoldKind.NOTICE)
        pending = earlier.deadline if earlier and earlier.deadline and earlier.deadline > now else case.deadline
        hold.kind, hold.deadline = HoldKind.NOTICE, min(case.deadline, pending)
        record.holds = [each for each in record.holds if each is not earlier]
    elif action is Action.DRAIN:
        hold.kind = HoldKind.DRAIN
    elif case.kind is GroupKind.MANAGED:
        hold.kind = HoldKind.REBOOT
        attempt = Attempt(key=case.key, remedy=Remedy.REBOOT, at=now, boot_id=node.boot_id, ended=now)
        record.repairs = [*record.repairs, attempt][-ATTEMPTS_KEPT:]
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
        record.note(operation.entry(f"held-{case.token}", "held", f"For a {hold.kind}: {words}", now, case.by))


def _join(case: Case, action: Action, node: Node, record: NodeRecord, recall: Recall) -> None:
    fault, began = case.fault(node), case.alert.starts_at
    fault.treated = began is not None and any(
        each.ended and began < each.ended and each.remedy is Remedy.REBOOT and rank(fault.remedy) <= rank(each.remedy)
        for each in record.repairs
        if each.at >= recall.since and each.boot_id != node.boot_id
    )
    add_fault(recall, fault, reopen=False)
    recall.auto |= recall.unattended and action is Action.REPAIR
