"""Keeps a write from landing after the rollback that follows a cancellation."""

import asyncio
from collections.abc import Awaitable


async def finish_despite_cancel(write: Awaitable[object]) -> None:
    """Await the write. If the caller is cancelled, wait for the write to end before raising the cancellation."""
    call = asyncio.ensure_future(write)
    try:
        await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.gather(call, return_exceptions=True)
        raise
