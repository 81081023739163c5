"""Keeps calls as far apart as Lambda wants them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from drover.model.clouds.pools import CloudError, CloudErrorKind


class CallRateLimiter:
    def __init__(self, what: str, interval: timedelta, longest_wait: float) -> None:
        self._what = what
        self._interval = interval.total_seconds()
        self._longest_wait = longest_wait
        self._due = time.monotonic()
        self._lock = threading.Lock()

    def raise_if_throttled(self) -> None:
        """Raises as `turn` would, before anything is spent on preparing the call."""
        if (wait := self._due - time.monotonic()) > self._longest_wait:
            raise self._not_due(wait)

    @contextmanager
    def throttle(self) -> Iterator[None]:
        give_up_at = time.monotonic() + self._longest_wait
        while wait := self._take_turn():
            if time.monotonic() + wait > give_up_at:
                raise self._not_due(wait)
            time.sleep(wait)
        try:
            yield
        finally:
            # Lambda counts from a call's arrival, which may be as late as its reply.
            with self._lock:
                self._due = time.monotonic() + self._interval

    def _take_turn(self) -> float:
        """0 if it was taken, or else the seconds until the next one."""
        with self._lock:
            now = time.monotonic()
            if now < self._due:
                return self._due - now
            self._due = now + self._interval
            return 0

    def _not_due(self, wait: float) -> CloudError:
        cause = f"Lambda takes one {self._what} every {self._interval:g} s, and the next is due in {wait:.1f} s."
        return CloudError(CloudErrorKind.RETRY, cause, "Try again then.", retry_after=wait)
