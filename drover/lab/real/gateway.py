"""The HTTP server on the host's loopback through which the lab's worker reaches agents and real pods."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from ipaddress import IPv4Address, ip_address
from socket import SO_REUSEADDR, SOL_SOCKET

import aiohttp
from aiohttp import web
from yarl import URL

from drover.lab.app_runner import app_runner
from drover.lab.real import layout
from drover.lab.real.network import LabNetwork
from drover.servers.ports import LOOPBACK

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_HOP_HEADERS = {"host", "connection", "keep-alive", "transfer-encoding", "content-length"}


@asynccontextmanager
async def serving_gateway(
    network: LabNetwork, port: int, simulated_agents_port: int, address_of: Callable[[str], IPv4Address | None]
) -> AsyncIterator[None]:
    """Serve the gateway. It keeps no connection to a pod open, since an agent that counts connections would see it."""

    async def to_pod(request: web.Request) -> web.StreamResponse:
        address, pod_port = request.match_info["address"], int(request.match_info["port"])
        if not _is_real(address) or pod_port >= 2**16:
            raise web.HTTPBadGateway(text=f"{address[:60]} is not the address of a real pod.")
        return await _forward(in_lab, request, f"{address}:{pod_port}", skip=3)

    async def to_agent(request: web.Request) -> web.StreamResponse:
        if address := address_of(request.match_info["node"]):
            return await _forward(in_lab, request, f"{address}:{layout.AGENT_PORT}", skip=1)
        return await _forward(on_host, request, f"{LOOPBACK}:{simulated_agents_port}", skip=0)

    app = web.Application()
    app.router.add_get(r"/pods/{address}/{port:[0-9]{1,5}}/{rest:.*}", to_pod)
    app.router.add_route("*", "/{node}/{rest:.*}", to_agent)
    listener = network.host_socket()
    listener.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
    listener.bind((LOOPBACK, port))
    async with (
        _session(aiohttp.TCPConnector(limit=0, force_close=True)) as in_lab,
        _session(aiohttp.TCPConnector(limit=0, socket_factory=lambda _: network.host_socket())) as on_host,
        app_runner(app, handler_cancellation=True) as runner,
    ):
        await web.SockSite(runner, listener, backlog=1024).start()
        yield


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector, timeout=_TIMEOUT, auto_decompress=False, skip_auto_headers=["Accept-Encoding"]
    )


def _is_real(text: str) -> bool:
    """Return whether the address is a real pod's or node's, since a host-network pod has its node's address."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    return address in layout.NETWORK and address != layout.ROUTER


async def _forward(session: aiohttp.ClientSession, request: web.Request, server: str, skip: int) -> web.StreamResponse:
    """Forward the request to `server`, without the first `skip` segments of its path."""
    url = URL(f"http://{server}/{request.raw_path.split('/', skip + 1)[-1]}", encoded=True)
    headers = {name: value for name, value in request.headers.items() if name.lower() not in _HOP_HEADERS}
    response = web.StreamResponse()
    try:
        body = await request.read() or None
        async with session.request(request.method, url, headers=headers, data=body, allow_redirects=False) as answer:
            response.set_status(answer.status)
            response.headers.extend(pair for pair in answer.headers.items() if pair[0].lower() not in _HOP_HEADERS)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
    except (aiohttp.ClientError, TimeoutError) as error:
        if not response.prepared:
            raise web.HTTPBadGateway(text=f"{server} does not answer: {error}") from None
        if request.transport:  # The response was cut short, so it must not look complete.
            request.transport.abort()
    return response
