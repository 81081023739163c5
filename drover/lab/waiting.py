"""Waits for a condition, with a deadline."""

import asyncio
import inspect
import time
from collections.abc import Callable

from drover.model.common.errors import Code, DroverError

WAIT_SECONDS = 60.0
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.1


async def until(probe: Callable[[], object], what: str, timeout: float = WAIT_SECONDS) -> None:
    """Poll until the probe, which may be async, returns a true value. `what` names the condition in the error."""
    deadline = time.monotonic() + timeout
    pause = _FIRST_PAUSE
    while True:
        answer = probe()
        if await answer if inspect.isawaitable(answer) else answer:
            return
        if time.monotonic() > deadline:
            raise DroverError(Code.LAB_FAILED, f"Timed out after {timeout:g} s waiting for {what}.")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
