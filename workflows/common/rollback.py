"""What a group's runbook does when it fails or is cancelled halfway."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from drover.model.common.errors import DroverError


@asynccontextmanager
async def rollback_on_failure(undo: Callable[[str], Awaitable[str]], way_out: str = "") -> AsyncIterator[None]:
    """`undo` is told why. What it says it has left is added to the failure, as is `way_out`."""
    try:
        yield
    except DroverError as error:
        left = await undo(f"{error.code}: {error.cause}")
        error.cause, error.way_out = f"{error.cause} {left}".strip(), f"{error.way_out} {way_out}".strip()
        raise
    except asyncio.CancelledError:
        await undo("Cancelled")
        raise
