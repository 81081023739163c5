"""An agent's HTTP interface. Every route but /healthz needs a token that is valid for the agent's own node."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from drover.health.agent import Agent
from drover.health.authentication import Authenticator
from drover.model.common.errors import Code, DroverError, ExitCode
from drover.model.common.validation import describe_errors
from drover.model.health import agent_api
from drover.model.health.agent_api import AgentRebootRequest, AgentResetRequest, ConnectionsQuery
from drover.model.health.agent_identity import AgentCaller
from drover.model.health.rules import CheckConfig

Body = TypeVar("Body", bound=BaseModel)
Handler = Callable[[Agent, web.Request], Awaitable[BaseModel]]

MAX_REQUEST_BYTES = 256 * 1024
_STATUS = {ExitCode.BAD_INPUT: 400, ExitCode.REFUSED: 403, ExitCode.FAILED: 409}


def agent_app(
    agent_of: Callable[[web.Request], Awaitable[Agent]], callers: Authenticator, prefix: str = ""
) -> web.Application:
    def guarded(handler: Handler) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            agent = await agent_of(request)
            if refusal := await _authorise(callers, request, agent.node):
                return refusal
            try:
                result = await handler(agent, request)
            except DroverError as error:
                return _error_response(error, _STATUS[error.code.exit])
            return web.Response(text=result.model_dump_json(exclude_defaults=True), content_type="application/json")

        return handle

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_get(f"{prefix}/healthz", _alive)
    app.router.add_get(prefix + agent_api.ABOUT_PATH, guarded(_about))
    app.router.add_get(prefix + agent_api.CHECKS_PATH, guarded(_latest))
    app.router.add_get(prefix + agent_api.GPUS_PATH, guarded(lambda agent, _: agent.cards()))
    app.router.add_get(prefix + agent_api.CLIENTS_PATH, guarded(lambda agent, _: agent.gpu_clients()))
    app.router.add_post(prefix + agent_api.CHECKS_PATH, guarded(_run_checks))
    app.router.add_post(prefix + agent_api.CONNECTIONS_PATH, guarded(_connections))
    app.router.add_post(prefix + agent_api.RESET_PATH, guarded(_reset))
    app.router.add_post(prefix + agent_api.REBOOT_PATH, guarded(_reboot))
    return app


async def _authorise(callers: Authenticator, request: web.Request, node: str) -> web.Response | None:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    token = request.headers.get(agent_api.TOKEN_HEADER) or (bearer.strip() if scheme.lower() == "bearer" else "")
    try:
        caller = await callers.identify(token, node)
    except DroverError as error:
        return _error_response(DroverError(error.code, f"It cannot verify tokens. {error.cause}", error.way_out), 503)
    if caller is None:
        refusal = DroverError(Code.CREDENTIALS_FAILED, "The token is missing or wrong.")
        return web.json_response(refusal.to_json(), status=401, headers={"WWW-Authenticate": "Bearer"})
    if caller is AgentCaller.READER and request.method == "POST":
        return _error_response(DroverError(Code.FORBIDDEN, f"A token of {AgentCaller.READER} can only read."), 403)
    return None


def _error_response(error: DroverError, status: int) -> web.Response:
    return web.json_response(error.to_json(), status=status)


async def _alive(_: web.Request) -> web.Response:
    return web.Response(text="ok")


async def _about(agent: Agent, _: web.Request) -> BaseModel:
    return agent.about()


async def _latest(agent: Agent, _: web.Request) -> BaseModel:
    return agent.latest_report().summarised()


async def _run_checks(agent: Agent, request: web.Request) -> BaseModel:
    report = await agent.run_checks(_parse_config(await request.read() or b"{}"))
    return report.summarised(faults_only=agent_api.FAULTS_ONLY in request.query)


async def _connections(agent: Agent, request: web.Request) -> BaseModel:
    return await agent.connections(_parse(ConnectionsQuery, await request.read()))


async def _reset(agent: Agent, request: web.Request) -> BaseModel:
    await asyncio.shield(agent.reset(_parse(AgentResetRequest, await request.read())))
    return agent.about()


async def _reboot(agent: Agent, request: web.Request) -> BaseModel:
    await asyncio.shield(agent.reboot(_parse(AgentRebootRequest, await request.read())))
    return agent.about()


@lru_cache(maxsize=8)
def _parse_config(body: bytes) -> CheckConfig:
    return _parse(CheckConfig, body)


def _parse(kind: type[Body], body: bytes) -> Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise DroverError(Code.BAD_INPUT, describe_errors(kind, error.errors())) from None
