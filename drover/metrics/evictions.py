"""A counter of the answers that a server gives to other tools' evictions."""

from prometheus_client import Counter

from drover.metrics.exposition import SERVER_REGISTRY

_EVICTIONS = Counter(
    "drover_evictions_reviewed",
    "Evictions that the webhook has answered.",
    ["verdict", "reason"],
    registry=SERVER_REGISTRY,
)


def count_evictions(reason: str, *, allowed: bool, number: int = 1) -> None:
    _EVICTIONS.labels("passed" if allowed else "refused", reason).inc(number)
