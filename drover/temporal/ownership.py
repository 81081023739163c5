"""Tracks whose marks this Drover cleans up: its own Temporal namespace's, and those that a recovery took over."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Protocol

from drover.model.recovery.payloads import RollCall, taken_over_error

ROLL_CALL_POLL_SECONDS = 2
ROLL_CALL_TIMEOUT_SECONDS = 12  # A namespace that has not answered by then has no running worker.
_CACHE_SECONDS = 1
_POLL_SECONDS = 0.5


class RollCallStore(Protocol):
    async def read(self, namespace_id: str) -> RollCall: ...

    async def ask(self, namespace_id: str) -> None: ...


class NamespaceOwnership:
    def __init__(self, namespace_id: str, roll_calls: RollCallStore) -> None:
        self.taken_over_by = ""  # The id of the namespace that has taken over our marks, if any.
        self._namespace_id = namespace_id
        self._roll_calls = roll_calls
        self._lock = asyncio.Lock()
        self._known: dict[str, bool] = {}
        self._known_until = 0.0

    async def owns_namespace(self, namespace_id: str) -> bool:
        if namespace_id == self._namespace_id:
            return True
        async with self._lock:  # A lost namespace can have thousands of marks, and they share one read.
            if time.monotonic() > self._known_until:
                self._known, self._known_until = {}, time.monotonic() + _CACHE_SECONDS
            if namespace_id not in self._known:
                call = await self._roll_calls.read(namespace_id)
                self._known[namespace_id] = call.taken_over_by == self._namespace_id
            return self._known[namespace_id]

    async def run_roll_call(self, namespace_id: str) -> str:
        """Return the name and address that a worker of that namespace answers with, or "" if none answers."""
        while True:
            await self._roll_calls.ask(namespace_id)
            while (call := await self._roll_calls.read(namespace_id)).asked_at:
                if call.answered_by or (datetime.now(UTC) - call.asked_at).total_seconds() >= ROLL_CALL_TIMEOUT_SECONDS:
                    return call.answered_by
                await asyncio.sleep(_POLL_SECONDS)

    def require_not_taken_over(self) -> None:
        if self.taken_over_by:
            raise taken_over_error(self.taken_over_by)
