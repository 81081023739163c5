"""The HTTP request that an alert source receives, and the errors that it may raise."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from drover.model.alerts.alert import Alert
from drover.model.common.errors import Code, DroverError

_INLINE_PARSE_BYTES = 64 * 1024


class BodyTooLarge(DroverError):
    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(Code.BAD_INPUT, cause, way_out)


class Unauthenticated(DroverError):
    def __init__(self, cause: str, way_out: str = "") -> None:
        super().__init__(Code.CREDENTIALS_FAILED, cause, way_out)


@dataclass(frozen=True)
class AlertRequest:
    headers: Mapping[str, str]  # by lower-case name
    body: Callable[[], Awaitable[bytes]]  # call at most once; lazy, so that an unauthenticated body is never read

    def header(self, name: str) -> str:
        return self.headers.get(name.lower(), "").strip()


# It raises `Unauthenticated`, or an error with the code `BAD_INPUT`, unless the sender should retry.
AlertReceiver = Callable[[AlertRequest], Awaitable[list[Alert]]]


async def parse_without_blocking(parse: Callable[[bytes], list[Alert]], body: bytes) -> list[Alert]:
    """Parse a large body in a thread, so that it does not keep other requests waiting."""
    return parse(body) if len(body) <= _INLINE_PARSE_BYTES else await asyncio.to_thread(parse, body)
