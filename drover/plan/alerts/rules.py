"""Maps an alert to the action that it requests, by the rules in the settings and then by the built-in rules."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from drover.model.alerts.alert import NAME_LABEL, NOTICE_LABEL, REMEDY_LABEL, Alert, AlertSource, CloudNotice
from drover.model.alerts.rules import AlertAction, AlertRule
from drover.model.health.remedies import REPAIR_REMEDIES
from drover.model.health.results import Remedy
from drover.plan.repair.faults import xid_of

# Returns the remedy for an Xid on a node, or None if the node's table does not list the Xid.
XidTable = Callable[[int], Remedy | None]

_BROKEN_QUERIES = ("DatasourceNoData", "DatasourceError")  # Grafana gives these the labels of the rule that broke.
# A notice bypasses the breaker, so it is not trusted from a source where one bad rule could send it for every node.
_TRUSTED_NOTICE_SOURCES = (AlertSource.AWS, AlertSource.NODE, AlertSource.SIGNAL)


@dataclass(frozen=True)
class RequestedAction:
    action: AlertAction
    remedy: Remedy = Remedy.REBOOT
    notice: bool = False  # The drain must finish by the cloud's deadline.
    by_rule: bool = False  # A rule in the settings names the remedy.


def requested_action_for(alert: Alert, group: str, rules: Sequence[AlertRule], xids: XidTable) -> RequestedAction:
    if alert.label(NAME_LABEL) in _BROKEN_QUERIES:
        return RequestedAction(AlertAction.RECORD)
    built_in = _built_in(alert, xids)
    for rule in rules:
        if _matches(rule, alert, group):
            is_trusted = built_in.notice or NOTICE_LABEL in map(str.lower, rule.match)
            notice = is_trusted and rule.action is AlertAction.DRAIN and has_deadline(alert)
            return RequestedAction(rule.action, rule.remedy or built_in.remedy, notice, by_rule=rule.remedy is not None)
    return built_in


def _matches(rule: AlertRule, alert: Alert, group: str) -> bool:
    derived = {"source": alert.source.value, "group": group, "xid": str(xid_of(alert) or "")}
    values = {name: derived.get(name.lower(), alert.label(name.lower())) for name in rule.match}
    return all(re.fullmatch(pattern, values[name], re.IGNORECASE) for name, pattern in rule.match.items())


def has_deadline(alert: Alert) -> bool:
    return alert.label(NOTICE_LABEL).lower() in (CloudNotice.SPOT, CloudNotice.MAINTENANCE)


def _built_in(alert: Alert, xids: XidTable) -> RequestedAction:
    notice, remedy, xid = alert.label(NOTICE_LABEL).lower(), alert.label(REMEDY_LABEL).lower(), xid_of(alert)
    if has_deadline(alert):
        return RequestedAction(AlertAction.DRAIN, notice=alert.source in _TRUSTED_NOTICE_SOURCES)
    if notice == CloudNotice.REBALANCE:
        return RequestedAction(AlertAction.PAUSE)
    if remedy in REPAIR_REMEDIES:
        return RequestedAction(AlertAction.REPAIR, Remedy(remedy))
    if alert.source is AlertSource.CHECKS:
        return RequestedAction(AlertAction.NOTIFY)
    if xid is not None:
        xid_remedy = xids(xid) if xid else Remedy.NONE  # The exporter's gauge is 0 until the first Xid.
        if xid_remedy in REPAIR_REMEDIES:
            return RequestedAction(AlertAction.REPAIR, Remedy(xid_remedy))
        return RequestedAction(AlertAction.RECORD if xid_remedy else AlertAction.NOTIFY)
    return RequestedAction(AlertAction.RECALL if alert.label("severity").lower() == "critical" else AlertAction.RECORD)
