"""Adds the API and the console to the server, behind the authentication middleware."""

from functools import cache

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from drover.metrics.exposition import CONTENT_TYPE, SERVER_REGISTRY, render_metrics
from drover.model.common.errors import Code, DroverError
from workers.web import api
from workers.web.auth import AuthMiddleware, WebAuthenticator, is_api_request
from workers.web.console import pages
from workers.web.dependencies import WebDependencies
from workers.web.openapi import build_openapi

_NO_ROUTE = {404: "There is nothing at this address.", 405: "This address does not take that method."}


def add_site(app: FastAPI, deps: WebDependencies) -> None:
    app.state.deps, app.state.authenticator = deps, WebAuthenticator(deps.settings.server)
    app.include_router(api.routes)
    for routes in pages.ROUTES:
        app.include_router(routes)
    openapi = cache(lambda: build_openapi(api.routes))

    @app.get("/openapi.json")
    async def read_description() -> Response:
        return JSONResponse(openapi())

    @app.get("/metrics")
    async def read_metrics() -> Response:
        return Response(render_metrics(SERVER_REGISTRY.collect()), media_type=CONTENT_TYPE)

    app.exception_handler(DroverError)(_refuse)
    app.exception_handler(HTTPException)(_no_route)
    app.add_middleware(AuthMiddleware, authenticator=app.state.authenticator, refuse=_refuse)


async def _refuse(request: Request, error: DroverError, status: int | None = None) -> Response:
    if is_api_request(request) or not hasattr(request.state, "person"):
        return api.error_response(error, status)
    return await pages.error_page(request, error, status)


async def _no_route(request: Request, error: HTTPException) -> Response:
    way_out = "/openapi.json lists the routes." if is_api_request(request) else ""
    cause = _NO_ROUTE.get(error.status_code, error.detail)
    response = await _refuse(request, DroverError(Code.BAD_INPUT, cause, way_out), error.status_code)
    response.headers.update(error.headers or {})
    return response
