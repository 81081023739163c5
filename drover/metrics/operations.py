"""Counters of a worker's operations. Most start at zero, because Prometheus misses the first rise of a new series."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from prometheus_client import Counter, Histogram

from drover.metrics.exposition import WORKER_REGISTRY
from drover.model.alerts.state import AlertOutcome, SkipReason
from drover.model.common.errors import Code, ExitCode


class OutcomeLabel(StrEnum):
    DONE = "done"
    FAILED = "failed"
    REFUSED = "refused"
    CANCELLED = "cancelled"

    @classmethod
    def of(cls, code: Code | None) -> "OutcomeLabel":
        if code is None:
            return cls.DONE
        if code in (Code.CANCELLED, Code.SUPERSEDED):
            return cls.CANCELLED
        return cls.FAILED if code.exit is ExitCode.FAILED else cls.REFUSED


_UP_TO_A_WEEK = (1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 4 * 3600, 86400, 7 * 86400)
_ALERT_OUTCOMES = (*AlertOutcome, *SkipReason)

_ENDED = Counter("drover_operations", "Operations that have ended.", ["type", "outcome"], registry=WORKER_REGISTRY)
_ERRORS = Counter(
    "drover_operation_errors", "Operations that ended with an error.", ["type", "code"], registry=WORKER_REGISTRY
)
_DURATION = Histogram(
    "drover_operation_duration_seconds",
    "The time from an operation's start to its end, including waits.",
    ["type", "outcome"],
    buckets=_UP_TO_A_WEEK,
    registry=WORKER_REGISTRY,
)
_CRASHES = Counter("drover_workflow_crashes", "Bugs that have stalled a workflow.", registry=WORKER_REGISTRY)
_MESSAGES = Counter("drover_notifications", "Webhook notifications, by outcome.", ["outcome"], registry=WORKER_REGISTRY)
_ROUTED = Counter("drover_alerts_routed", "Alerts, by their outcome.", ["fate"], registry=WORKER_REGISTRY)


def init_operation_metrics(types: Iterable[str]) -> None:
    for type in types:
        _DURATION.labels(type, OutcomeLabel.DONE)
        for outcome in OutcomeLabel:
            _ENDED.labels(type, outcome)
    for outcome in (OutcomeLabel.DONE, OutcomeLabel.FAILED):
        _MESSAGES.labels(outcome)
    for alert_outcome in _ALERT_OUTCOMES:
        _ROUTED.labels(alert_outcome)


def count_operation(type: str, code: Code | None, seconds: float) -> None:
    _ENDED.labels(type, OutcomeLabel.of(code)).inc()
    _DURATION.labels(type, OutcomeLabel.of(code)).observe(max(seconds, 0))
    if code:
        _ERRORS.labels(type, code).inc()


def count_notification(code: Code | None) -> None:
    _MESSAGES.labels(OutcomeLabel.of(code)).inc()


def count_crash() -> None:
    _CRASHES.inc()


def count_routed_alerts(counts: Mapping[str, int]) -> None:
    for outcome, number in counts.items():
        _ROUTED.labels(outcome).inc(number)
