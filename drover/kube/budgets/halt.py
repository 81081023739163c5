"""The halt, Drover's emergency stop. It is a ConfigMap, so that it can be set with kubectl while Temporal is down."""

import asyncio
import time
from dataclasses import dataclass

from drover.kube.client import Json, KubeClient, config_maps_path
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import HALT
from drover.model.common.text import printable, shorten

_RECENT_SECONDS = 0.5


@dataclass(frozen=True)
class Halt:
    by: str
    reason: str
    since: str

    def error(self) -> DroverError:
        return DroverError(Code.HALTED, str(self), "`drover unhalt` lets operations continue.")

    def __str__(self) -> str:
        return f"Drover is halted{f' by {self.by}' if self.by else ''}{f': {self.reason}' if self.reason else ''}"


class HaltStore:
    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._collection = config_maps_path(namespace)
        self._path = f"{self._collection}/{HALT}"
        self._read_lock = asyncio.Lock()
        self._recent: tuple[float, Halt | None] = (0, None)

    async def read(self) -> Halt | None:
        found = await self._client.find(self._path)
        return _decode(found) if found else None

    async def read_cached(self) -> Halt | None:
        """Return a recent answer, so that any number of waiting operations share one read."""
        async with self._read_lock:
            if time.monotonic() - self._recent[0] > _RECENT_SECONDS:
                self._recent = time.monotonic(), await self.read()
            return self._recent[1]

    async def require_not_halted(self) -> None:
        if halt := await self.read():
            raise halt.error()

    async def set(self, by: str, reason: str) -> None:
        body = {"metadata": {"name": HALT}, "data": {"by": by, "reason": reason}}
        await self._client.create_if_missing(self._collection, body)

    async def lift(self, shown: Halt | None = None) -> None:
        """Lift the halt. If `shown` is given and someone has replaced that halt with another, raise instead."""
        if found := await self._client.find(self._path):
            if shown not in (None, current := _decode(found)):
                cause = f"That halt has been lifted, and another has been set since. {current}."
                raise DroverError(Code.PLAN_CHANGED, cause, "Drover stays halted. Run this again to lift the new halt.")
            await self._client.delete(self._path, uid=found["metadata"]["uid"])


def _decode(item: Json) -> Halt:
    by, reason = (shorten(printable((item.get("data") or {}).get(key, "")), 300) for key in ("by", "reason"))
    return Halt(by, reason, item["metadata"]["creationTimestamp"])
