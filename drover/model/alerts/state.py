"""What a Node's record stores about the alerts that it has received."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import field_serializer

from drover.model.alerts.alert import Alert
from drover.model.alerts.rules import AlertAction
from drover.model.common.record_base import StoredModel

MAX_ALERTS_KEPT = 50
MAX_DEFERRED_ALERTS = 8


class SkipReason(StrEnum):
    """Why an alert was not recorded on a Node with an `AlertOutcome`."""

    AGENT = "agent"  # An agent's alert only starts a check of its node.
    DUPLICATE = "duplicate"
    FAILED = "failed"
    MONITORED = "monitored"
    UNMATCHED = "unmatched"
    UNUSABLE = "unusable"


class AlertOutcome(StrEnum):
    DONE = "done"
    JOINED = "joined"  # The requested action was already under way.
    STALE = "stale"  # The alert is outdated, for example because the node has since returned to production.
    RESOLVED = "resolved"  # The alert ended before it had any effect.
    # The next three are not final: a repeat of the alert is decided again.
    OBSERVED = "observed"
    DEFERRED = "deferred"
    BREAKER_OPEN = "breaker-open"

    @property
    def is_final(self) -> bool:
        return self not in (AlertOutcome.OBSERVED, AlertOutcome.DEFERRED, AlertOutcome.BREAKER_OPEN)


class SeenAlert(StoredModel):
    key: str
    delivery: str  # A retried activity recognises its own write by this id.
    at: datetime
    words: str  # The alert's description. The name is stored.
    source: str
    action: AlertAction
    fate: AlertOutcome  # What was done about the alert. The name is stored.
    why: str = ""
    signature: str = ""
    deadline: datetime | None = None  # For a cloud's notice that has not been resolved.


class AlertLog(StoredModel):
    seen: list[SeenAlert] = []
    deferred: list[Alert] = []
    returned_at: datetime | None = None  # When the node's last recall ended.
    excused: list[str] = []  # The signatures of the faults that a person overrode to return the node.
    excused_boot: str = ""

    @field_serializer("deferred")
    def _as_sent(self, alerts: list[Alert]) -> list[dict[str, Any]]:
        return [alert.to_payload() for alert in alerts]

    def __bool__(self) -> bool:
        return bool(self.seen or self.deferred or self.returned_at)

    def find(self, key: str) -> SeenAlert | None:
        return next((entry for entry in self.seen if entry.key == key), None)

    def is_settled(self, key: str) -> bool:
        seen = self.find(key)
        return seen is not None and seen.fate.is_final

    def add(self, alert: SeenAlert) -> None:
        """Add the alert. Alerts that held the node are dropped last, because a repeat of one would act again."""
        self.seen = [*(entry for entry in self.seen if entry.key != alert.key), alert]
        if len(self.seen) > MAX_ALERTS_KEPT:
            idle = (entry for entry in self.seen[:-1] if not (entry.action.holds_node and entry.fate.is_final))
            self.seen.remove(next(idle, self.seen[0]))
