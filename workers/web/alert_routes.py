"""`POST /alerts/<source>`. It answers 200 only once Temporal has every alert, and 503 where a retry could help."""

import asyncio
from collections.abc import Mapping
from functools import partial

import structlog
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from drover.alerts.request import AlertReceiver, AlertRequest, Unauthenticated
from drover.metrics.alerts import count_alert_request, init_alert_metrics
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable, shorten
from drover.temporal.outbox import AlertOutbox
from workers.web.bodies import read_body
from workers.web.statuses import http_status_of

ANSWER_SECONDS = 4.5  # EventBridge waits five
_MAX_CAUSES = 10
_SEND_LESS = "Send fewer alerts at once, or raise `server.max_body`."
# SNS sends its password only after a challenge. All senders retry on 503, but not all of them on 429.
_HEADERS = {401: {"WWW-Authenticate": 'Basic realm="drover", Bearer'}, 503: {"Retry-After": "1"}}
log = structlog.get_logger()


def alert_routes(receivers: Mapping[str, AlertReceiver], outbox: AlertOutbox, max_body: int) -> APIRouter:
    async def receive(request: Request) -> Response:
        source = request.path_params["source"].strip("/").lower()
        if source not in receivers:
            cause = f"There is no source {shorten(source, 40)!r}."
            return _refuse("", DroverError(Code.BAD_INPUT, cause, f"The sources are {', '.join(receivers)}."), 404)
        timeout = DroverError(Code.BAD_INPUT, f"The request was not read within {ANSWER_SECONDS} s.", "Send it again.")
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                body = partial(read_body, request, max_body, _SEND_LESS)
                alerts = await receivers[source](AlertRequest(request.headers, body))
                timeout = DroverError(Code.TEMPORAL_UNREACHABLE, "Temporal did not take it in time.", "Send it again.")
                await outbox.send(alerts)
        except TimeoutError:
            return _refuse(source, timeout, 503)
        except DroverError as error:
            return _refuse(source, error, _status(error))
        count_alert_request(source, 200, len(alerts))
        unusable = [alert.unusable for alert in alerts if alert.unusable]
        causes = list(dict.fromkeys(unusable))[:_MAX_CAUSES]
        return JSONResponse({"accepted": len(alerts) - len(unusable), "unusable": len(unusable), "causes": causes})

    init_alert_metrics(receivers)
    routes = APIRouter()
    routes.add_route("/alerts/{source:path}", receive, methods=["POST", "PUT"])
    return routes


def _status(error: DroverError) -> int:
    if isinstance(error, Unauthenticated):
        return 401
    return http_status_of(error) if error.code is Code.BAD_INPUT else 503


def _refuse(source: str, error: DroverError, status: int) -> Response:
    count_alert_request(source, status)
    cause = printable(error.cause)
    log.warning("alerts refused", source=source, status=status, cause=cause, way_out=error.way_out)
    return JSONResponse({"error": error.to_json() | {"cause": cause}}, status, _HEADERS.get(status))
