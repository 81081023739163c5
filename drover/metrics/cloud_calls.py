"""Counts and times what a worker asks of each cloud, in the words of the providers' contract."""

import inspect
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from prometheus_client import Counter, Histogram

from drover.metrics.exposition import WORKER_REGISTRY
from drover.model.clouds.pools import CloudError, CloudErrorKind

_OK, _CRASHED = "ok", "crashed"
_NO_CALLS = ("places",)  # it reads only its arguments

_CALLS = Counter(
    "drover_cloud_calls",
    "Calls to a cloud, by outcome.",
    ["account", "provider", "call", "outcome"],
    registry=WORKER_REGISTRY,
)
_DURATION = Histogram(
    "drover_cloud_call_duration_seconds",
    "How long a call took, with its pages and its retries.",
    ["account", "provider", "call"],
    buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
    registry=WORKER_REGISTRY,
)
_thread = threading.local()


def measure_calls(account: str, cloud: str, provider: object) -> None:
    """In place, as a stand-in would not be of the provider's optional abilities."""
    for name, _ in inspect.getmembers(type(provider), inspect.isfunction):
        if not name.startswith("_") and name not in _NO_CALLS:
            setattr(provider, name, _measured(getattr(provider, name), account, cloud, name))


def _measured(call: Callable[..., Any], *labels: str) -> Callable[..., Any]:
    @wraps(call)
    def measured(*arguments: Any, **named: Any) -> Any:
        if getattr(_thread, "in_a_call", False):  # a provider that calls itself
            return call(*arguments, **named)
        began, outcome, _thread.in_a_call = time.monotonic(), _CRASHED, True
        try:
            answer = call(*arguments, **named)
        except CloudError as error:
            outcome = error.outcome
            raise
        else:
            outcome = _OK
            return answer
        finally:
            _thread.in_a_call = False
            for each in (_OK, _CRASHED, *CloudErrorKind):  # so that the first failure is a rise from zero
                _CALLS.labels(*labels, each).inc(each == outcome)
            _DURATION.labels(*labels).observe(time.monotonic() - began)

    return measured
