"""Stands between a test's own worker and the API server, so that the test decides what becomes of each request.

A `match` is a function of a `Request`, or a regular expression that is searched for in "METHOD /path".
"""

import asyncio
import inspect
import json
import re
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from drover.kube.auth.kubeconfig import choose_context
from drover.lab.runtime.control_plane import write_kubeconfig
from drover.lab.waiting import WAIT_SECONDS, until
from drover.servers.ports import LOOPBACK, reserved_port


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: object = None  # parsed JSON
    headers: dict = field(default_factory=dict, repr=False)
    status: int | None = None  # This is set once the request is answered.

    @property
    def is_write(self):
        """Return whether the request changes something, which a dry run does not."""
        return self.method != "GET" and "dryRun" not in self.query

    def __str__(self):
        return f"{self.method} {self.path}"


def is_write(request):
    return request.is_write


class RequestTrap:
    """Catches `times` matching requests, from the `nth` on; with `times=None`, all until it is lifted."""

    def __init__(self, match, nth, times):
        self.caught = []
        self._match = match if callable(match) else lambda request: re.search(match, str(request))
        self._to_skip = nth - 1
        self._times = times
        self._lifted = asyncio.Event()
        self._reached = []
        self._dropping = False

    @property
    def was_reached(self):
        return bool(self._reached)

    async def reached(self, timeout=WAIT_SECONDS):
        """Wait for the first request that the trap stops, and return it."""
        await until(lambda: self._reached, "a request to reach the proxy's trap", timeout)
        return self._reached[0]

    def release(self):
        """Let the held requests continue, and catch no more."""
        self._lifted.set()

    def drop(self):
        """Close the connections of the held requests, and catch no more."""
        self._dropping = not self._lifted.is_set()
        self._lifted.set()

    def catches(self, request):
        if self._lifted.is_set() or len(self.caught) == self._times or not self._match(request):
            return False
        self._to_skip -= 1
        if self._to_skip < 0:
            self.caught.append(request)
        return self._to_skip < 0

    def note(self, request):
        self._reached.append(request)

    async def keep(self, request):
        self.note(request)
        await self._lifted.wait()
        if self._dropping:
            raise ConnectionResetError


class ApiProxy:
    """Forwards requests as the user `drover`, whatever credentials they carry."""

    def __init__(self, folder, kubeconfig, session, port):
        self.url = f"http://{LOOPBACK}:{port}"
        self.kubeconfig = write_kubeconfig(kubeconfig, {"server": self.url}, {"token": "dummy"})
        self.requests = []
        self._upstream = choose_context(str(folder.worker_kubeconfig))
        self._tls = ssl.create_default_context(cafile=folder.certificate)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = session
        self._port = port
        self._before, self._after = [], []
        self._handlers = set()
        self._runner = None

    @classmethod
    @asynccontextmanager
    async def before(cls, folder, kubeconfig):
        connector, no_limit = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(connector=connector, timeout=no_limit) as session:
            with reserved_port() as port:
                proxy = cls(folder, kubeconfig, session, port)
                await proxy.up()
                try:
                    yield proxy
                finally:
                    await proxy.down()

    @property
    def writes(self):
        return list(filter(is_write, self.requests))

    def observe(self, hook):
        """Call `hook(request)`, which may be async, before forwarding. The hook may edit the request or reply."""
        self._before.append(hook)

    def hold(self, match=is_write, *, nth=1, times=1, after=False):
        """Keep a request from the server or, with `after`, keep the server's reply from the worker."""
        trap = RequestTrap(match, nth, times)
        (self._after if after else self._before).append(lambda request: trap.catches(request) and trap.keep(request))
        return trap

    def answer(self, match, status, message="injected by the test", *, nth=1, times=1, **fields):
        """Answer in the server's place. `fields`, such as `reason` or `details`, go into the Status object."""
        trap = RequestTrap(match, nth, times)

        def hook(request):
            if not trap.catches(request):
                return None
            trap.note(request)
            return reply(status, message, **fields)

        self._before.append(hook)
        return trap

    def drop_reply(self, match=is_write, *, nth=1, times=1):
        """Let the server carry out the request, and drop its reply."""
        trap = RequestTrap(match, nth, times)

        def hook(request):
            if trap.catches(request):
                trap.note(request)
                raise ConnectionResetError

        self._after.append(hook)
        return trap

    async def up(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, reuse_address=True).start()

    async def down(self):
        """Refuse new connections and break the open ones. Held requests are never forwarded."""
        runner, self._runner = self._runner, None
        if runner:
            for site in runner.sites:
                await site.stop()
            for handler in self._handlers:
                handler.cancel()
            await runner.cleanup()

    async def _handle(self, incoming):
        self._handlers.add(task := asyncio.current_task())
        try:
            with suppress(ConnectionError, aiohttp.ClientError):
                return await self._serve(incoming)
            if incoming.transport:
                incoming.transport.abort()
            return web.Response()
        finally:
            self._handlers.discard(task)

    async def _serve(self, incoming):
        data = await incoming.read()
        body = json.loads(data) if data else None
        request = Request(incoming.method, incoming.path, dict(incoming.query), body, dict(incoming.headers))
        self.requests.append(request)
        if (own := await _call(self._before, request)) is not None:
            request.status = own.status
            return own
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
        headers |= {"Authorization": f"Bearer {self._upstream.user['token']}", "Accept-Encoding": "identity"}
        async with self._session.request(
            request.method,
            self._upstream.cluster["server"] + request.path,
            params=request.query,
            data=None if request.body is None else json.dumps(request.body),
            headers=headers,
            ssl=self._tls,
        ) as upstream:
            request.status = upstream.status
            await _call(self._after, request)
            outgoing = web.StreamResponse(status=upstream.status, headers={"Content-Type": upstream.content_type})
            await outgoing.prepare(incoming)
            async for chunk in upstream.content.iter_any():
                await outgoing.write(chunk)
            return outgoing


def reply(status, message, **fields):
    body = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": message, **fields}
    return web.json_response(body, status=status)


async def _call(hooks, request):
    for hook in list(hooks):
        outcome = hook(request)
        outcome = await outcome if inspect.isawaitable(outcome) else outcome
        if isinstance(outcome, web.Response):
            return outcome
    return None
