"""What an alert asks for: the settings' rules first, then the built-in ones."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from drover.model.alerts.alert import NAME_LABEL, NOTICE_LABEL, REMEDY_LABEL, Alert, AlertSource, CloudNotice
from drover.model.alerts.rules import REPAIR_REMEDIES, AlertAction, AlertRule
from drover.model.health.results import Remedy
from drover.plan.repair.faults import xid_of

# The remedy that a node's table gives an Xid; None for one that it does not list.
XidTable = Callable[[int], Remedy | None]

_BROKEN_QUERIES = ("DatasourceNoData", "DatasourceError")  # Grafana gives them the labels of the rule that broke
# A notice skips the breaker, so it is not believed from where a mistaken alerting rule could send it for every node.
_GIVE_NOTICE = (AlertSource.AWS, AlertSource.NODE, AlertSource.SIGNAL)


@dataclass(frozen=True)
class RequestedAction:
    action: AlertAction
    remedy: Remedy = Remedy.REBOOT
    notice: bool = False  # a drain to the cloud's deadline
    by_rule: bool = False  # a rule in the settings names the remedy


def requested_action_for(alert: Alert, group: str, rules: Sequence[AlertRule], xids: XidTable) -> RequestedAction:
    if alert.label(NAME_LABEL) in _BROKEN_QUERIES:
        return RequestedAction(AlertAction.RECORD)
    built_in = _built_in(alert, xids)
    for rule in rules:
        if _matches(rule, alert, group):
            vouched = built_in.notice or NOTICE_LABEL in map(str.lower, rule.match)
            notice = vouched and rule.action is AlertAction.DRAIN and _has_deadline(alert)
            return RequestedAction(rule.action, rule.remedy or built_in.remedy, notice, by_rule=rule.remedy is not None)
    return built_in


def _matches(rule: AlertRule, alert: Alert, group: str) -> bool:
    ours = {"source": alert.source.value, "group": group, "xid": str(xid_of(alert) or "")}
    return all(
        re.fullmatch(pattern, ours.get(name.lower(), alert.label(name.lower())), re.IGNORECASE)
        for name, pattern in rule.match.items()
    )


def _has_deadline(alert: Alert) -> bool:
    return alert.label(NOTICE_LABEL).lower() in (CloudNotice.SPOT, CloudNotice.MAINTENANCE)


def _built_in(alert: Alert, xids: XidTable) -> RequestedAction:
    notice, remedy, xid = alert.label(NOTICE_LABEL).lower(), alert.label(REMEDY_LABEL).lower(), xid_of(alert)
    if _has_deadline(alert):
        return RequestedAction(AlertAction.DRAIN, notice=alert.source in _GIVE_NOTICE)
    if notice == CloudNotice.REBALANCE:
        return RequestedAction(AlertAction.PAUSE)
    if remedy in REPAIR_REMEDIES:
        return RequestedAction(AlertAction.REPAIR, Remedy(remedy))
    if alert.source is AlertSource.CHECKS:
        return RequestedAction(AlertAction.NOTIFY)
    if xid is not None:
        cure = xids(xid) if xid else Remedy.NONE  # the exporter's gauge is 0 until there has been one
        if cure in REPAIR_REMEDIES:
            return RequestedAction(AlertAction.REPAIR, Remedy(cure))
        return RequestedAction(AlertAction.RECORD if cure else AlertAction.NOTIFY)
    return RequestedAction(AlertAction.RECALL if alert.label("severity").lower() == "critical" else AlertAction.RECORD)
