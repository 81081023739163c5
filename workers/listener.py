"""A worker's HTTP port. It asks for no credentials, so it serves nothing secret and changes nothing."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from drover.model.settings.worker import WorkerSettings
from workers.process import cannot_listen_error

PageHandler = Callable[[], Awaitable[web.Response]]


@dataclass
class HttpListener:
    pages: dict[str, PageHandler] = field(default_factory=dict)  # Keyed by path. A page may be added at any time.
    port: int | None = None

    async def handle(self, request: web.Request) -> web.Response:
        if page := self.pages.get(request.path):
            return await page()
        raise web.HTTPNotFound


@asynccontextmanager
async def open_listener(own: WorkerSettings, pages: dict[str, PageHandler]) -> AsyncIterator[HttpListener]:
    listener, app = HttpListener(pages), web.Application()
    app.router.add_get("/{path:.*}", listener.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        if own.port is not None:
            try:
                await web.TCPSite(runner, own.listen, own.port).start()
            except (OSError, ValueError) as error:
                raise cannot_listen_error("worker", own.listen, own.port, error) from None
            listener.port = runner.addresses[0][1]
        yield listener
    finally:
        await runner.cleanup()
