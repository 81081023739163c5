"""The JSON API. A runbook's route comes from its line in the table."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field

from drover.control import operations
from drover.control.filtering import NodeFilter
from drover.control.operations import MOST_LISTED, OperationDetail
from drover.control.reading import NodeDetail
from drover.control.runbooks import RECOVERY, RUNBOOKS, Runbook
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common import requests
from drover.model.common.errors import DroverError
from drover.model.common.requests import Cancellation, RunDecision
from drover.model.common.temporal_names import APPROVE, DENY
from drover.model.common.validation import letters
from drover.model.recovery.payloads import CLUSTER
from drover.model.settings.users import Person
from drover.model.views.clouds import AccountViews, CatalogView
from drover.plan.views.groups import GroupsView, GroupView
from workers.web.answers import Changed, Error, NodeHistory, Nodes, Operations, Reach, Refusal, Steered
from workers.web.bodies import json_object, query_of
from workers.web.describing import Takes
from workers.web.desk import Asker, TheDesk
from workers.web.statuses import HEADERS, status_of

routes = APIRouter(
    prefix="/api",
    responses={"default": {"model": Refusal, "description": "A refusal or a failure"}},
    generate_unique_id_function=lambda route: route.name,
)


class _Listing(requests.Request):
    all: Annotated[bool, Field(description="Also those that have ended")] = False
    limit: Annotated[int, Field(ge=1, le=MOST_LISTED)] = 200


class _Waiting(requests.Request):
    wait: Annotated[bool, Field(description="Answer when the command would return, or after 50 s")] = False


class _Planning(requests.Request):
    dry_run: bool = False


def answer(model: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(model.model_dump_json(), status, headers or HEADERS.get(status), "application/json")


def refusal(error: DroverError, status: int | None = None, **operation: str | None) -> Response:
    cause = error.cause.encode(errors="backslashreplace").decode()  # it may repeat half of a surrogate pair
    return answer(
        Refusal.model_validate({"error": error.to_json() | {"cause": cause}, **operation}), status or status_of(error)
    )


@routes.get("/me", tags=["Server"])
async def read_me(person: Asker) -> Person:
    return person


@routes.get("/status", tags=["Server"])
async def read_status(desk: TheDesk) -> Reach:
    look, running = await desk.reach()
    halted = None if look.trouble else look.switches.halt is not None
    return Reach(cluster=Error.of(look.trouble), temporal=Error.of(running.trouble), halted=halted)


@routes.get("/nodes", tags=["Nodes"], openapi_extra=Takes(query=NodeFilter))
async def list_nodes(request: Request, desk: TheDesk) -> Nodes:
    wanted = query_of(request, NodeFilter)
    nodes = await (await desk.cluster.look()).current().nodes(wanted.selector)
    return Nodes(nodes=list(filter(wanted.keeps, nodes)))


@routes.get("/nodes/{node}", tags=["Nodes"])
async def read_node(node: str, desk: TheDesk) -> NodeDetail:
    return await (await desk.cluster.look()).current().node(node)


@routes.get("/nodes/{node}/history", tags=["Nodes"])
async def read_history(node: str, desk: TheDesk) -> NodeHistory:
    return NodeHistory(node=node, history=await (await desk.cluster.look()).current().history(node))


@routes.get("/groups", tags=["Groups"])
async def list_groups(desk: TheDesk) -> GroupsView:
    return await (await desk.cluster.look()).current().groups()


@routes.get("/groups/{group}", tags=["Groups"])
async def read_group(group: str, desk: TheDesk) -> GroupView:
    return await (await desk.cluster.look()).current().group(group)


@routes.get("/accelerators", tags=["Clouds"], openapi_extra=Takes(query=CatalogQuery))
async def list_accelerators(request: Request, desk: TheDesk) -> CatalogView:
    return (await desk.catalog(query_of(request, CatalogQuery))).require()


@routes.get("/accounts", tags=["Clouds"])
async def list_accounts(desk: TheDesk) -> AccountViews:
    return AccountViews(accounts=(await desk.accounts.get()).require())


@routes.get("/operations", tags=["Operations"], openapi_extra=Takes(query=_Listing))
async def list_operations(request: Request, desk: TheDesk) -> Operations:
    wanted = query_of(request, _Listing)
    async with desk.listing() as session:
        views = await operations.list_operations(session, closed_too=wanted.all, limit=wanted.limit)
    await operations.add_statuses(session, views)
    return Operations(operations=views)


@routes.get("/approvals", tags=["Operations"])
async def list_approvals(desk: TheDesk) -> Operations:
    async with desk.listing() as session:
        return Operations(operations=await operations.list_approvals(session))


@routes.get("/operations/{id:path}", tags=["Operations"])
async def read_operation(id: str, desk: TheDesk) -> OperationDetail:
    async with desk.listing() as session:
        return await operations.read_operation(session, id)


@routes.post("/operations/{id:path}/approve", tags=["Operations"], openapi_extra=Takes(body=RunDecision))
async def approve_operation(id: str, request: Request, desk: TheDesk, person: Asker) -> Steered:
    return Steered(workflow_id=id, message=await desk.decide(id, APPROVE, await json_object(request), person))


@routes.post("/operations/{id:path}/deny", tags=["Operations"], openapi_extra=Takes(body=RunDecision))
async def deny_operation(id: str, request: Request, desk: TheDesk, person: Asker) -> Steered:
    return Steered(workflow_id=id, message=await desk.decide(id, DENY, await json_object(request), person))


@routes.post(
    "/operations/{id:path}/cancel", tags=["Operations"], status_code=202, openapi_extra=Takes(body=Cancellation)
)
async def cancel_operation(id: str, request: Request, desk: TheDesk, person: Asker) -> Steered:
    return Steered(workflow_id=id, message=await desk.cancel(id, await json_object(request), person))


def _starter(runbook: Runbook) -> Callable[..., Awaitable[Response]]:
    async def start(request: Request, desk: TheDesk, person: Asker) -> Response:
        subject, wait = request.path_params.get(runbook.noun, CLUSTER), query_of(request, _Waiting).wait
        options = await json_object(request)
        asked = {name: options.pop(name) for name in list(options) if letters(name) == letters("dry_run")}
        dry_run = _Planning.parse(asked).dry_run
        change = runbook.change(options, by=person.name, subject=subject)
        outcome = await desk.perform(change, subject, dry_run=dry_run, wait=wait)
        about = {"workflow_id": outcome.workflow_id, "link": outcome.link}
        if outcome.error:
            return refusal(outcome.error, None, **about)
        assert outcome.result
        changed = Changed[Any](state="done", message=outcome.result.message, result=outcome.result, **about)
        if outcome.under_way:
            changed.state, changed.result = "under-way", None
            return answer(changed, 202, {"Location": f"/api/operations/{quote(outcome.workflow_id or '', safe='')}"})
        if dry_run:
            changed.state, changed.goes_ahead = "planned", change.goes_ahead(outcome)
            changed.refusal = Error.of(outcome.result.refusal())
        return answer(changed)

    return start


for _runbook in (*RUNBOOKS, RECOVERY):
    _changed: Any = Changed.__class_getitem__(_runbook.result)
    routes.add_api_route(
        _runbook.route,
        _starter(_runbook),
        methods=["POST"],
        name=f"{_runbook.name}_{_runbook.noun}",
        description=f"{_runbook.does} The workflow is `{_runbook.workflow_type}`.",
        tags=["Operations" if _runbook is RECOVERY else f"{_runbook.noun.title()}s"],
        response_model=_changed,
        response_description="Its plan, or its result",
        responses={202: {"model": _changed, "description": "It is under way"}},
        openapi_extra=Takes(
            path="" if _runbook is RECOVERY else _runbook.noun,
            query=_Waiting,
            body=_runbook.request,
            options=_runbook.options,
        ),
    )
