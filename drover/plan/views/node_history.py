"""A node's history: what was done to it, and what became of its alerts."""

from collections.abc import Iterable

from drover.model.alerts.rules import AlertAction
from drover.model.alerts.state import AlertOutcome, SeenAlert
from drover.model.groups.status import Group
from drover.model.nodes.record import Entry, NodeRecord

_OUTCOMES = {
    AlertOutcome.DONE: "Action: {action}",
    AlertOutcome.JOINED: "It joined what was under way",
    AlertOutcome.STALE: "Ignored",
    AlertOutcome.RESOLVED: "Resolved before it had any effect",
    AlertOutcome.OBSERVED: "Drover would {action} the node",
    AlertOutcome.DEFERRED: "It counts later if it lasts",
    AlertOutcome.BREAKER_OPEN: "Stopped by the group's breaker",
}


def node_history_entries(record: NodeRecord) -> list[Entry]:
    """To the second, so that an alert comes before what it caused."""
    return sorted([*map(_as_entry, record.alerts.seen), *record.history], key=lambda each: int(each.at.timestamp()))


def released_node_entries(node: str, groups: Iterable[Group]) -> list[Entry]:
    """A released node's own history has gone with it."""
    entries = (each for group in groups for each in group.status.history)
    return [each for each in entries if each.action == "released" and each.detail.startswith(f"{node} (")]


def _as_entry(alert: SeenAlert) -> Entry:
    only_recorded = (alert.fate, alert.action) == (AlertOutcome.DONE, AlertAction.RECORD)
    outcome = "Only recorded" if only_recorded else _OUTCOMES[alert.fate].format(action=alert.action)
    detail = f"{alert.words.rstrip('. ')}. {outcome}" + (f": {alert.why}" if alert.why else "")
    return Entry(key=alert.key, at=alert.at, action="alert", detail=detail, by=alert.source)
