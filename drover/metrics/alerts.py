"""Counters of the alerts that a server receives."""

from collections.abc import Iterable

from prometheus_client import Counter

from drover.metrics.exposition import OTHER, SERVER_REGISTRY

_STATUSES = (200, 400, 401, 413, 503)

_REQUESTS = Counter(
    "drover_alert_requests", "Requests to /alerts, by HTTP status.", ["source", "status"], registry=SERVER_REGISTRY
)
_RECEIVED = Counter("drover_alerts_received", "Alerts passed on to Temporal.", ["source"], registry=SERVER_REGISTRY)


def init_alert_metrics(sources: Iterable[str]) -> None:
    _REQUESTS.labels(OTHER, 404)
    for source in sources:
        _RECEIVED.labels(source)
        for status in _STATUSES:
            _REQUESTS.labels(source, status)


def count_alert_request(source: str, status: int, alerts: int = 0) -> None:
    """Count a request. `source` must be a known source or empty, so that a sender's text never becomes a label."""
    _REQUESTS.labels(source or OTHER, status).inc()
    if alerts:
        _RECEIVED.labels(source).inc(alerts)
