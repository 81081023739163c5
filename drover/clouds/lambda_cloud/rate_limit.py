"""Spaces calls out to stay within Lambda's rate limits."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from drover.model.clouds.pools import CloudError, CloudErrorKind


class CallRateLimiter:
    def __init__(self, call_kind: str, interval: timedelta, max_wait: float) -> None:
        self._call_kind = call_kind
        self._interval = interval.total_seconds()
        self._max_wait = max_wait
        self._due = time.monotonic()
        self._lock = threading.Lock()

    def raise_if_throttled(self) -> None:
        """Raise if `throttle` would, so that no work is spent on preparing the call."""
        if (wait := self._due - time.monotonic()) > self._max_wait:
            raise self._throttled_error(wait)

    @contextmanager
    def throttle(self) -> Iterator[None]:
        give_up_at = time.monotonic() + self._max_wait
        while wait := self._try_acquire():
            if time.monotonic() + wait > give_up_at:
                raise self._throttled_error(wait)
            time.sleep(wait)
        try:
            yield
        finally:
            # Lambda counts from when a call arrives, which may be as late as its reply.
            with self._lock:
                self._due = time.monotonic() + self._interval

    def _try_acquire(self) -> float:
        """Reserve the next call and return 0, or return the seconds until one is allowed."""
        with self._lock:
            now = time.monotonic()
            if now < self._due:
                return self._due - now
            self._due = now + self._interval
            return 0

    def _throttled_error(self, wait: float) -> CloudError:
        cause = f"Lambda allows one {self._call_kind} every {self._interval:g} s, and the next is due in {wait:.1f} s."
        return CloudError(CloudErrorKind.RETRY, cause, "Try again then.", retry_after=wait)
