"""The network between Drover and its API server, which loses replies but never makes the server drop a request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from drover.servers.ports import LOOPBACK

_SILENCE_SECONDS = 0.3
# A server whose client hangs up logs a failure for a write that it may yet commit, which would blind the checker.
_LINGER_SECONDS = 5


class LossyRelay:
    def __init__(self, server_port: int) -> None:
        self.port = 0
        self._server_port = server_port
        self._cuts = 0
        self._clients: set[asyncio.StreamWriter] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._accept, LOOPBACK, 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    @asynccontextmanager
    async def cut(self) -> AsyncIterator[None]:
        """Drop replies for a moment while requests still go through, then refuse connections until the block exits."""
        self._cuts += 1
        try:
            await asyncio.sleep(_SILENCE_SECONDS)
            for client in self._clients:
                client.transport.abort()
            yield
        finally:
            self._cuts -= 1

    def _accept(self, reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, client))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._clients.add(client)
        try:
            if not self._cuts:
                with suppress(OSError):
                    await self._pass_on(requests, client)
        finally:
            self._clients.discard(client)
            client.transport.abort()

    async def _pass_on(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, server = await asyncio.open_connection(LOOPBACK, self._server_port)
        replying = asyncio.create_task(self._reply(replies, client))
        try:
            with suppress(OSError):
                while chunk := await requests.read(2**16):
                    server.write(chunk)
            client.close()
            await asyncio.wait([replying], timeout=_LINGER_SECONDS)
        finally:
            replying.cancel()
            server.transport.abort()

    async def _reply(self, replies: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while chunk := await replies.read(2**16):
                if not (self._cuts or client.is_closing()):
                    client.write(chunk)
        client.close()
