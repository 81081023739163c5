"""Reads a request's body, form and query, within limits of size and time."""

import asyncio
from typing import Any, TypeVar

from fastapi import Request
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from drover.alerts.parsing import parse_json
from drover.alerts.request import BodyTooLarge
from drover.model.common import requests
from drover.model.common.errors import Code, DroverError

Query = TypeVar("Query", bound=requests.Request)
MAX_BODY_BYTES = 3 * 2**20  # enough for new attachments while the previous ones are still in the form
_READ_SECONDS = 30
_MAX_FIELDS = 200


async def read_body(request: Request, limit: int, way_out: str = "") -> bytes:
    too_large = BodyTooLarge(f"The body is over {limit:,} bytes.", way_out)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_READ_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except ClientDisconnect:
        raise DroverError(Code.BAD_INPUT, "The sender hung up before the body's end.") from None
    except TimeoutError:
        raise DroverError(Code.BAD_INPUT, f"The body did not arrive within {_READ_SECONDS} s.") from None
    return bytes(body)


async def read_json_object(request: Request) -> dict[str, Any]:
    """Parse the body as a JSON object. An empty body counts as an empty object."""
    body = await read_body(request, MAX_BODY_BYTES)
    value = parse_json(body) if body.strip() else {}
    if not isinstance(value, dict):
        raise DroverError(Code.BAD_INPUT, "The body is not a JSON object.", 'Send one, such as {"dry_run": true}.')
    return value


async def read_form(request: Request, limit: int = MAX_BODY_BYTES) -> FormData:
    body = await read_body(request, limit, "Go back, and send less.")

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    try:
        return await Request(request.scope, replay).form(max_files=20, max_fields=_MAX_FIELDS, max_part_size=limit)
    except (HTTPException, MultiPartException, ValueError) as error:
        detail = getattr(error, "detail", None) or getattr(error, "message", "it is malformed")
        raise DroverError(Code.BAD_INPUT, f"The form cannot be read: {str(detail).rstrip('.')}.") from None


def parse_query(request: Request, model: type[Query], *ignored: str) -> Query:
    """Parse the query. A known parameter that a form left empty is ignored, but an unknown one is always refused."""
    given = {name: value for name, value in request.query_params.items() if name not in ignored}
    return model.parse({name: value for name, value in given.items() if value or name not in model.model_fields})
