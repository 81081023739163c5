"""Runs a loop's work in the background, so that a slow or failing task holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVarTuple

import structlog

Args = TypeVarTuple("Args")


class BackgroundTasks(asyncio.TaskGroup):
    """A task group that runs at most one task for each key, and passes a task's error to `on_error`."""

    def __init__(self, on_error: Callable[[Exception], Awaitable[None]]) -> None:
        super().__init__()
        self._on_error = on_error
        self._running_keys: set[str] = set()

    def start(self, key: str, work: Callable[[*Args], Awaitable[object]], *args: *Args, **log_context: str) -> None:
        """Start `work(*args)`, unless the previous task with this key is still running."""

        async def run() -> None:
            structlog.contextvars.bind_contextvars(**log_context)
            try:
                await work(*args)
            except Exception as error:
                await self._on_error(error)
            finally:
                self._running_keys.discard(key)

        if key not in self._running_keys:
            self._running_keys.add(key)
            self.create_task(run())
