"""Keeps a write from landing after the rollback that follows a cancellation."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


async def finish_despite_cancel(write: Awaitable[Result]) -> Result:
    """Await the write. If the caller is cancelled, wait for the write to end before raising the cancellation."""
    call = asyncio.ensure_future(write)
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.gather(call, return_exceptions=True)
        raise
