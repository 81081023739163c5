"""A read that many share, and whose last answer outlives its source."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Generic, TypeVar

from drover.model.common.errors import DroverError

Value = TypeVar("Value")
_STILL_TELLING_SECONDS = 30


@dataclass(frozen=True)
class CachedResult(Generic[Value]):
    value: Value | None = None  # the last that was read, however old
    read_at: datetime | None = None
    error: DroverError | None = None  # of the last attempt

    def require(self) -> Value:
        if self.error:
            raise self.error.with_traceback(None)
        assert self.value is not None
        return self.value


class CachedRead(Generic[Value]):
    def __init__(self, read: Callable[[], Awaitable[Value]], fresh_seconds: float) -> None:
        self._read = read
        self._fresh_seconds = fresh_seconds
        self._seen = CachedResult[Value]()
        self._tried = float("-inf")
        self._reading: asyncio.Task[None] | None = None

    async def get(self, patience: float | None = None) -> CachedResult[Value]:
        """With `patience`, a slow read goes on behind, and the one before it is the answer."""
        age = time.monotonic() - self._tried
        if age < (min(self._fresh_seconds, 1) if self._seen.error else self._fresh_seconds):
            return self._seen
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._refresh())
        done, _ = await asyncio.wait([self._reading], timeout=patience if age < _STILL_TELLING_SECONDS else None)
        for task in done:
            task.result()
        return self._seen

    def invalidate(self) -> None:
        """After a change of our own, which the next answer must show."""
        self._tried, self._reading = float("-inf"), None

    async def _refresh(self) -> None:
        try:
            seen = CachedResult(await self._read(), datetime.now(UTC))
        except DroverError as error:
            seen = replace(self._seen, error=error)
        if self._reading is asyncio.current_task() or self._seen.read_at is None:  # else it began before that change
            self._seen = seen
        if self._reading is asyncio.current_task():
            self._tried = time.monotonic()
