"""A controller's work queue. It never syncs one key twice at once, and syncs again after a failure or on request."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from drover.kube.client import ApiError
from drover.model.common.errors import DroverError

Sync = Callable[[str], Awaitable[float | None]]  # returns the seconds after which to run again

_RETRY_SECONDS = 0.5
_log = structlog.get_logger()


class WorkQueue:
    def __init__(self, sync: Sync, workers: int) -> None:
        self._sync = sync
        self._workers = workers
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._dirty: set[str] = set()
        self._busy: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def add(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._busy:
                self._queue.put_nowait(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(self._workers)))

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._dirty.discard(key)
            self._busy.add(key)
            requeue = await self._attempt(key)
            self._busy.discard(key)
            if key in self._dirty:
                self._queue.put_nowait(key)
            elif requeue is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(requeue, self.add, key)

    async def _attempt(self, key: str) -> float | None:
        try:
            return await self._sync(key)
        except DroverError as error:
            if not (isinstance(error, ApiError) and error.status in (404, 409)):  # these only mean that our copy lags
                _log.warning("A simulated object could not be synced, and will be retried.", key=key, cause=error.cause)
            return _RETRY_SECONDS
        except Exception:  # one odd object must not stop the whole fleet
            _log.exception("Syncing a simulated object crashed. It is not retried until it changes.", key=key)
            return None
