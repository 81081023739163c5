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
    """That port, or any free one.

    Linux lets a server listen on a port that we have bound without listening, and gives it to nobody who asks for
    a free one. So labs that start at the same moment cannot pick the same port.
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
    """Whether a server of ours says 200. Its certificate may not exist yet, and we send nothing secret."""
    try:
        async with aiohttp.ClientSession(timeout=_PROBE_TIMEOUT) as session, session.get(url, ssl=False) as response:
            return response.status == 200
    except (aiohttp.ClientError, TimeoutError):
        return False
