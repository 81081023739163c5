"""Which Temporal namespaces' marks this Drover answers for: its own, and those that a recovery has taken over."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Protocol

from drover.model.recovery.payloads import RollCall, taken_over_error

ROLL_CALL_POLL_SECONDS = 2  # how often a worker looks for a roll call
ROLL_CALL_TIMEOUT_SECONDS = 12  # with no answer for this long, a namespace has no running worker
_REMEMBERED_SECONDS = 1
_LOOK_SECONDS = 0.5


class RollCallStore(Protocol):
    async def read(self, namespace_id: str) -> RollCall: ...

    async def ask(self, namespace_id: str) -> None: ...


class NamespaceOwnership:
    def __init__(self, namespace_id: str, register: RollCallStore) -> None:
        self.taken_over_by = ""  # the namespace that has taken our marks, if one has
        self._namespace_id = namespace_id
        self._register = register
        self._turn = asyncio.Lock()
        self._known: dict[str, bool] = {}
        self._known_until = 0.0

    async def owns_namespace(self, namespace_id: str) -> bool:
        if namespace_id == self._namespace_id:
            return True
        async with self._turn:  # the marks of a lost namespace can be thousands, and they share one read
            if time.monotonic() > self._known_until:
                self._known, self._known_until = {}, time.monotonic() + _REMEMBERED_SECONDS
            if namespace_id not in self._known:
                call = await self._register.read(namespace_id)
                self._known[namespace_id] = call.taken_over_by == self._namespace_id
            return self._known[namespace_id]

    async def run_roll_call(self, namespace_id: str) -> str:
        """Where that namespace is served, or nothing if none of its workers answers."""
        while True:
            await self._register.ask(namespace_id)
            while (call := await self._register.read(namespace_id)).asked_at:
                if call.answered_by or (datetime.now(UTC) - call.asked_at).total_seconds() >= ROLL_CALL_TIMEOUT_SECONDS:
                    return call.answered_by
                await asyncio.sleep(_LOOK_SECONDS)

    def require_not_taken_over(self) -> None:
        if self.taken_over_by:
            raise taken_over_error(self.taken_over_by)
