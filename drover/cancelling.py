"""Writes that must not land after the undo that follows a cancel."""

import asyncio
from collections.abc import Awaitable


async def finish_despite_cancel(write: Awaitable[object]) -> None:
    """A cancel waits for it, and is then raised."""
    call = asyncio.ensure_future(write)
    try:
        await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.gather(call, return_exceptions=True)
        raise
