"""The HTTPS port on which the API server asks about evictions. It serves nothing else, and no other port serves this.

The webhook's failure policy is Ignore, so an eviction passes after any answer that is not an AdmissionReview.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

import structlog
from aiohttp import web
from pydantic_core import from_json, to_json

from drover.alerts.tokens import tokens_match
from drover.control.evictions import Verdict
from drover.kube.client import Json
from drover.kube.eviction_webhook.configuration import PATH_PREFIX, PROBE_POD, probe_answer
from drover.model.assist.evictions import Eviction
from drover.model.common import marks
from workers.web.webhook_credentials import Credentials, WebhookCredentials

Review = Callable[[Eviction], Awaitable[Verdict]]

MAX_BODY_BYTES = 256 * 1024  # A review is about 1 KiB, and more for a user who is in many groups.
DEADLINE_SECONDS = 1.0  # for the body, and again for the decision. The API server waits 3 s.
_IDLE_SECONDS = 120  # This outlasts the API server's 90 s, which would otherwise use a closed connection.
_SILENT = logging.Logger("eviction-webhook", logging.CRITICAL + 1)  # aiohttp's errors quote the path, with the secret.
log = structlog.get_logger()


@asynccontextmanager
async def answering_evictions(
    listener: socket.socket, credentials: WebhookCredentials, review: Review
) -> AsyncIterator[None]:
    async def handle(request: web.Request) -> web.Response:
        current = credentials.current
        if not (current and tokens_match(request.path, PATH_PREFIX + current.secret)):
            raise web.HTTPNotFound
        uid, eviction = await _read_review(request)
        return _respond(uid, await _decide(eviction, current, review))

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/{path:.*}", handle)
    runner = web.AppRunner(
        app, access_log=None, logger=_SILENT, keepalive_timeout=_IDLE_SECONDS, shutdown_timeout=2 * DEADLINE_SECONDS
    )
    await runner.setup()
    reloading = asyncio.create_task(credentials.keep_current())
    try:
        await web.SockSite(runner, listener, ssl_context=credentials.listening_context(), backlog=1024).start()
        yield
    finally:
        reloading.cancel()
        await runner.cleanup()


async def _read_review(request: web.Request) -> tuple[str, Eviction | None]:
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            asked = from_json(await request.read())["request"]
        return str(asked["uid"]), _eviction_in(asked)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise web.HTTPBadRequest(text="The body is not an AdmissionReview.") from None


def _eviction_in(asked: Json) -> Eviction | None:
    """Read the request. An Eviction of policy/v1beta1 has the same fields as one of policy/v1."""
    if (asked["resource"]["resource"], asked.get("subResource"), asked["operation"]) != ("pods", "eviction", "CREATE"):
        return None
    options = asked["object"].get("deleteOptions") or {}
    return Eviction(
        namespace=str(asked["namespace"]),
        name=str(asked["name"]),
        uid=str((options.get("preconditions") or {}).get("uid") or ""),
        user=str(asked["userInfo"].get("username", "")),
        # `kubectl drain --dry-run=server` sets only the second.
        dry_run=bool(asked.get("dryRun") or options.get("dryRun")),
        by_drover=marks.OWN_EVICTION in ((asked["object"].get("metadata") or {}).get("annotations") or {}),
    )


async def _decide(eviction: Eviction | None, credentials: Credentials, review: Review) -> Verdict:
    if not eviction:
        return Verdict()
    if eviction.name == PROBE_POD:
        return Verdict(allowed=False, code=HTTPStatus.NOT_FOUND, message=probe_answer(credentials.valid_until))
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            return await review(eviction)
    except Exception:
        log.exception("an eviction passes, because its review failed", pod=f"{eviction.namespace}/{eviction.name}")
        return Verdict()


def _respond(uid: str, verdict: Verdict) -> web.Response:
    """The API server passes the status on to its caller, and puts the webhook's name before the message.

    The status has no `retryAfterSeconds`. That would become a Retry-After header, on which client-go repeats the call
    up to ten times before it returns: the drainer would not see the message, and could not choose when to retry.
    """
    response: Json = {"uid": uid, "allowed": verdict.allowed}
    if not verdict.allowed:
        reason = HTTPStatus(verdict.code).phrase.replace(" ", "")  # TooManyRequests or NotFound
        response["status"] = {"code": verdict.code, "reason": reason, "message": verdict.message}
    answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=to_json(answer), content_type="application/json")
