"""What a Node remembers of its alerts, its faults and the repairs that were tried."""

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
    """What becomes of an alert that gets no `AlertOutcome` on a node."""

    AGENT = "agent"  # it only has the node checked
    DUPLICATE = "duplicate"
    FAILED = "failed"
    MONITORED = "monitored"
    UNMATCHED = "unmatched"
    UNUSABLE = "unusable"


class AlertOutcome(StrEnum):
    DONE = "done"
    JOINED = "joined"  # what it asks for was under way
    STALE = "stale"  # the node has been returned since
    RESOLVED = "resolved"  # before it had any effect
    # After any of these, its next repeat is judged afresh.
    OBSERVED = "observed"
    DEFERRED = "deferred"
    BREAKER_OPEN = "breaker-open"

    @property
    def is_final(self) -> bool:
        return self not in (AlertOutcome.OBSERVED, AlertOutcome.DEFERRED, AlertOutcome.BREAKER_OPEN)


class SeenAlert(StoredModel):
    key: str
    delivery: str  # a step that is repeated knows its own work by this
    at: datetime
    words: str
    source: str
    action: AlertAction
    fate: AlertOutcome
    why: str = ""
    signature: str = ""


class AlertLog(StoredModel):
    seen: list[SeenAlert] = []
    deferred: list[Alert] = []
    returned_at: datetime | None = None  # from its last recall
    excused: list[str] = []  # signatures of the faults in spite of which a person returned it
    excused_boot: str = ""

    @field_serializer("deferred")
    def _as_sent(self, alerts: list[Alert]) -> list[dict[str, Any]]:
        return [alert.to_payload() for alert in alerts]

    def __bool__(self) -> bool:
        return bool(self.seen or self.deferred or self.returned_at)

    def find(self, key: str) -> SeenAlert | None:
        return next((each for each in self.seen if each.key == key), None)

    def is_settled(self, key: str) -> bool:
        seen = self.find(key)
        return seen is not None and seen.fate.is_final

    def add(self, alert: SeenAlert) -> None:
        """Those that acted are forgotten last, as a replay of one would act again."""
        self.seen = [*(each for each in self.seen if each.key != alert.key), alert]
        if len(self.seen) > MAX_ALERTS_KEPT:
            idle = (each for each in self.seen[:-1] if not (each.action.holds_node and each.fate.is_final))
            self.seen.remove(next(idle, self.seen[0]))
