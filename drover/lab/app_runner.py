"""Sets up and cleans up the lab's aiohttp servers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def app_runner(app: web.Application, *, handler_cancellation: bool = False) -> AsyncIterator[web.AppRunner]:
    """Yield a runner to start sites on. It keeps no access log, and barely waits for open requests when it stops."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=handler_cancellation)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()
