"""Undoes a runbook's work when it fails or is cancelled halfway."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from drover.model.common.errors import DroverError


@asynccontextmanager
async def rollback_on_failure(undo: Callable[[str], Awaitable[str | None]], way_out: str = "") -> AsyncIterator[None]:
    """Call `undo` with the reason if the body fails or is cancelled. Add its report and `way_out` to the error."""
    try:
        yield
    except DroverError as error:
        report = await undo(f"{error.code}: {error.cause}") or ""
        error.cause, error.way_out = f"{error.cause} {report}".strip(), f"{error.way_out} {way_out}".strip()
        raise
    except asyncio.CancelledError:
        await undo("Cancelled")
        raise


def best_effort(undo: Callable[[str], Awaitable[str]]) -> Callable[[str], Awaitable[str]]:
    """Wrap an undo that the periodic clean-up would finish, so that its own failure is only reported."""

    async def try_undo(why: str) -> str:
        try:
            return await undo(why)
        except DroverError as error:
            return f"The undo failed too, and a worker will keep trying it: {error.cause}"

    return try_undo
