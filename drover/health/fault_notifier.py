"""Tells `drover serve` that the kernel has logged a fault. It says no more: a worker then asks for the check."""

import asyncio
import random
from collections.abc import Awaitable, Callable

import aiohttp
import structlog

from drover.model.common.errors import DroverError
from drover.model.health.agent_api import NUDGE_PATH

_APART_SECONDS = 5  # one fault prints many lines
_ATTEMPT = aiohttp.ClientTimeout(total=6)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60
log = structlog.get_logger()


class FaultNotifier:
    def __init__(self, server: str, node: str, token: Callable[[], Awaitable[str]]) -> None:
        self._url = server.rstrip("/") + NUDGE_PATH
        self._node = node
        self._token = token
        self._due = asyncio.Event()

    def notify(self) -> None:
        self._due.set()

    async def run(self) -> None:
        """The first goes at once, and all that follow in the next seconds go as one."""
        while await self._due.wait():
            pause = _FIRST_PAUSE
            while why := await self._send():
                log.warning("the server has not heard of the fault yet", cause=why)
                await asyncio.sleep(pause * random.uniform(0.5, 1))  # a whole fleet may be waiting for it
                pause = min(pause * 2, _LONGEST_PAUSE)
            await asyncio.sleep(_APART_SECONDS)

    async def _send(self) -> str:
        """Returns why it failed, or nothing."""
        self._due.clear()
        try:
            headers = {"Authorization": f"Bearer {await self._token()}"}
            async with aiohttp.request(
                "POST", self._url, json={"node": self._node}, headers=headers, allow_redirects=False, timeout=_ATTEMPT
            ) as answer:
                return "" if answer.status < 300 else f"It answered with status {answer.status}."
        except (aiohttp.ClientError, OSError, ValueError, DroverError) as error:
            return str(error) or "It did not answer in time."
