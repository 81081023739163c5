"""Builds a node's history from the operations on it and the outcomes of its alerts."""

from collections.abc import Iterable

from drover.model.alerts.rules import AlertAction
from drover.model.alerts.state import AlertOutcome, SeenAlert
from drover.model.groups.status import Group
from drover.model.nodes.record import Entry, NodeRecord

_OUTCOMES = {
    AlertOutcome.DONE: "Action: {action}",
    AlertOutcome.JOINED: "The action was already under way",
    AlertOutcome.STALE: "Ignored",
    AlertOutcome.RESOLVED: "Resolved before it had any effect",
    AlertOutcome.OBSERVED: "Drover would {action} the node",
    AlertOutcome.DEFERRED: "It counts later if it lasts",
    AlertOutcome.BREAKER_OPEN: "Stopped by the group's breaker",
}


def node_history_entries(record: NodeRecord) -> list[Entry]:
    """Return alerts and operations in time order. Times are rounded to the second, so an alert precedes its effects."""
    return sorted([*map(_as_entry, record.alerts.seen), *record.history], key=lambda entry: int(entry.at.timestamp()))


def released_node_entries(node: str, groups: Iterable[Group]) -> list[Entry]:
    """Return what the groups' histories say about a released node, whose own history was deleted with it."""
    entries = (entry for group in groups for entry in group.status.history)
    return [entry for entry in entries if entry.action == "released" and entry.detail.startswith(f"{node} (")]


def _as_entry(alert: SeenAlert) -> Entry:
    only_recorded = (alert.fate, alert.action) == (AlertOutcome.DONE, AlertAction.RECORD)
    outcome = "Only recorded" if only_recorded else _OUTCOMES[alert.fate].format(action=alert.action)
    detail = f"{alert.words.rstrip('. ')}. {outcome}" + (f": {alert.why}" if alert.why else "")
    return Entry(key=alert.key, at=alert.at, action="alert", detail=detail, by=alert.source)
