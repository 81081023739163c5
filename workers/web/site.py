"""Puts the API and the console on the server, behind the guard."""

from functools import cache

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from drover.metrics.exposition import CONTENT_TYPE, SERVER, as_text
from drover.model.common.errors import Code, DroverError
from workers.web import api
from workers.web.console import pages
from workers.web.describing import describe
from workers.web.desk import Desk
from workers.web.guard import Door, Guard, is_api

_NO_ROUTE = {404: "There is nothing at this address.", 405: "This address does not take that method."}


def add_site(app: FastAPI, desk: Desk) -> None:
    app.state.desk, app.state.door = desk, Door(desk.settings.server)
    app.include_router(api.routes)
    for routes in pages.ROUTES:
        app.include_router(routes)
    described = cache(lambda: describe(api.routes))

    @app.get("/openapi.json")
    async def read_description() -> Response:
        return JSONResponse(described())

    @app.get("/metrics")
    async def read_metrics() -> Response:
        return Response(as_text(SERVER.collect()), media_type=CONTENT_TYPE)

    app.exception_handler(DroverError)(_refuse)
    app.exception_handler(HTTPException)(_no_route)
    app.add_middleware(Guard, door=app.state.door, refuse=_refuse)


async def _refuse(request: Request, error: DroverError, status: int | None = None) -> Response:
    if is_api(request) or not hasattr(request.state, "person"):
        return api.refusal(error, status)
    return await pages.refusal(request, error, status)


async def _no_route(request: Request, error: HTTPException) -> Response:
    way_out = "/openapi.json lists the routes." * is_api(request)
    cause = _NO_ROUTE.get(error.status_code, error.detail)
    answer = await _refuse(request, DroverError(Code.BAD_INPUT, cause, way_out), error.status_code)
    answer.headers.update(error.headers or {})
    return answer
