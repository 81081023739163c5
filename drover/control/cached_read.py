"""A cached read that concurrent callers share, and that keeps its last value while the source is down."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Generic, TypeVar

from drover.model.common.errors import DroverError

Value = TypeVar("Value")
_MAX_STALE_SECONDS = 30  # with an older result, a caller waits for the new read whatever its timeout


@dataclass(frozen=True)
class CachedResult(Generic[Value]):
    value: Value | None = None  # the last value that was read, however old it is
    read_at: datetime | None = None
    error: DroverError | None = None  # set if the last attempt failed

    def require(self) -> Value:
        if self.error:
            raise self.error.with_traceback(None)
        assert self.value is not None
        return self.value


class CachedRead(Generic[Value]):
    def __init__(self, read: Callable[[], Awaitable[Value]], fresh_seconds: float) -> None:
        self._read = read
        self._fresh_seconds = fresh_seconds
        self._result = CachedResult[Value]()
        self._attempted_at = float("-inf")
        self._task: asyncio.Task[None] | None = None

    async def get(self, max_wait: float | None = None) -> CachedResult[Value]:
        """Return the result. A read that takes over `max_wait` seconds continues, and the previous one is returned."""
        age = time.monotonic() - self._attempted_at
        if age < (min(self._fresh_seconds, 1) if self._result.error else self._fresh_seconds):
            return self._result
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._refresh())
        done, _ = await asyncio.wait([self._task], timeout=max_wait if age < _MAX_STALE_SECONDS else None)
        for task in done:
            task.result()
        return self._result

    def invalidate(self) -> None:
        """Make the next `get` read again, so that it shows a change that this process has just made."""
        self._attempted_at, self._task = float("-inf"), None

    async def _refresh(self) -> None:
        try:
            result = CachedResult(await self._read(), datetime.now(UTC))
        except DroverError as error:
            result = replace(self._result, error=error)
        is_current = self._task is asyncio.current_task()  # false if `invalidate` was called during the read
        if is_current or self._result.read_at is None:
            self._result = result
        if is_current:
            self._attempted_at = time.monotonic()
