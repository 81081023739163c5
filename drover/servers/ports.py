"""Loopback ports for servers that cannot be handed an open socket."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp

from drover.model.common.errors import Code, DroverError

LOOPBACK = "127.0.0.1"
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=3)


@contextmanager
def reserved_port(wanted: int | None = None) -> Iterator[int]:
    """Reserve the wanted port, or any free port.

    On Linux, a server can listen on a port that we have bound but not listened on, and the kernel does not offer that
    port to anyone else as a free one. Labs that start at the same moment therefore cannot pick the same port.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((LOOPBACK, wanted or 0))
        except (OSError, OverflowError) as error:
            cause = f"Port {wanted or 0} on {LOOPBACK} cannot be used: {getattr(error, 'strerror', error)}."
            raise DroverError(Code.SERVERS_UNAVAILABLE, cause, "Stop what uses it, or choose another.") from error
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


async def responds_ok(url: str) -> bool:
    """Return whether a local server answers 200. TLS is unverified: the certificate may not exist yet, and the request
    holds no secret."""
    try:
        async with aiohttp.ClientSession(timeout=_PROBE_TIMEOUT) as session, session.get(url, ssl=False) as response:
            return response.status == 200
    except (aiohttp.ClientError, TimeoutError):
        return False
