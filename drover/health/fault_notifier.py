"""Notifies `drover serve` that the kernel has logged a fault. A worker then gets the details by running the checks."""

import asyncio
import random
from collections.abc import Awaitable, Callable

import aiohttp
import structlog

from drover.model.common.errors import DroverError
from drover.model.health.agent_api import NUDGE_PATH

_MIN_INTERVAL_SECONDS = 5  # One fault logs many lines.
_TIMEOUT = aiohttp.ClientTimeout(total=6)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60
log = structlog.get_logger()


class FaultNotifier:
    def __init__(self, server: str, node: str, token: Callable[[], Awaitable[str]]) -> None:
        self._url = server.rstrip("/") + NUDGE_PATH
        self._node = node
        self._token = token
        self._pending = asyncio.Event()

    def notify(self) -> None:
        self._pending.set()

    async def run(self) -> None:
        """Send the first notification at once, and merge any that follow within the next seconds into one."""
        while await self._pending.wait():
            pause = _FIRST_PAUSE
            while failure := await self._send():
                log.warning("cannot report the fault to the server, will retry", cause=failure)
                await asyncio.sleep(pause * random.uniform(0.5, 1))  # A whole fleet may be retrying, so add jitter.
                pause = min(pause * 2, _LONGEST_PAUSE)
            await asyncio.sleep(_MIN_INTERVAL_SECONDS)

    async def _send(self) -> str:
        """Send one notification. Return why it failed, or an empty string."""
        self._pending.clear()
        try:
            headers = {"Authorization": f"Bearer {await self._token()}"}
            async with aiohttp.request(
                "POST", self._url, json={"node": self._node}, headers=headers, allow_redirects=False, timeout=_TIMEOUT
            ) as response:
                return "" if response.status < 300 else f"The server answered with status {response.status}."
        except (aiohttp.ClientError, OSError, ValueError, DroverError) as error:
            return str(error) or "The server did not answer in time."
