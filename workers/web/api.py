"""The JSON API. Each runbook's route is generated from its entry in `RUNBOOKS`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field

from drover.control import operations
from drover.control.cluster_reader import NodeDetail
from drover.control.node_filter import NodeFilter
from drover.control.operations import MAX_LISTED, OperationDetail
from drover.control.runbooks import CLUSTER_RUNBOOKS, RUNBOOKS, RunbookEntry
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common import requests
from drover.model.common.errors import DroverError
from drover.model.common.requests import CancelRequest, RunApprovalDecision
from drover.model.common.temporal_names import APPROVE, DENY
from drover.model.common.validation import normalise_name
from drover.model.recovery.payloads import CLUSTER_SUBJECT
from drover.model.settings.users import Person
from drover.model.views.clouds import AccountViews, CatalogView
from drover.model.views.discovery import Discovery, DiscoveryRequest
from drover.plan.views.groups import GroupsView, GroupView
from drover.plan.views.nodes import Nodes
from workers.web.bodies import parse_query, read_json_object
from workers.web.dependencies import CurrentUser, InjectedDeps
from workers.web.openapi import RouteInputs
from workers.web.responses import Changed, Error, NodeHistory, Operations, Reach, Refusal, Steered
from workers.web.statuses import HEADERS_BY_STATUS, http_status_of

routes = APIRouter(
    prefix="/api",
    responses={"default": {"model": Refusal, "description": "A refusal or a failure"}},
    generate_unique_id_function=lambda route: route.name,
)


class _ListQuery(requests.Request):
    all: Annotated[bool, Field(description="Also list the operations that have ended")] = False
    limit: Annotated[int, Field(ge=1, le=MAX_LISTED)] = 200


class _WaitQuery(requests.Request):
    wait: Annotated[bool, Field(description="Wait as long as the command would, for at most 50 s")] = False


class _DryRunOption(requests.Request):
    dry_run: bool = False


def json_response(model: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(model.model_dump_json(), status, headers or HEADERS_BY_STATUS.get(status), "application/json")


def error_response(error: DroverError, status: int | None = None, **operation: str | None) -> Response:
    cause = error.cause.encode(errors="backslashreplace").decode()  # The cause may quote half of a surrogate pair.
    refusal = Refusal.model_validate({"error": error.to_json() | {"cause": cause}, **operation})
    return json_response(refusal, status or http_status_of(error))


@routes.get("/me", tags=["Server"])
async def read_me(person: CurrentUser) -> Person:
    return person


@routes.get("/status", tags=["Server"])
async def read_status(deps: InjectedDeps) -> Reach:
    cluster, running = await deps.read_overview()
    halted = None if cluster.error else cluster.controls.halt is not None
    return Reach(cluster=Error.of(cluster.error), temporal=Error.of(running.error), halted=halted)


@routes.get("/nodes", tags=["Nodes"], openapi_extra=RouteInputs(query=NodeFilter))
async def list_nodes(request: Request, deps: InjectedDeps) -> Nodes:
    query = parse_query(request, NodeFilter)
    return await (await deps.reader()).nodes(query.selector, query.matches)


@routes.get("/nodes/{node}", tags=["Nodes"])
async def read_node(node: str, deps: InjectedDeps) -> NodeDetail:
    return await (await deps.reader()).node(node)


@routes.get("/nodes/{node}/history", tags=["Nodes"])
async def read_history(node: str, deps: InjectedDeps) -> NodeHistory:
    return NodeHistory(node=node, history=await (await deps.reader()).history(node))


@routes.get("/groups", tags=["Groups"])
async def list_groups(deps: InjectedDeps) -> GroupsView:
    return await (await deps.reader()).groups()


@routes.get("/groups/{group}", tags=["Groups"])
async def read_group(group: str, deps: InjectedDeps) -> GroupView:
    return await (await deps.reader()).group(group)


@routes.get("/discover", tags=["Groups"], openapi_extra=RouteInputs(query=DiscoveryRequest))
async def discover_groups(request: Request, deps: InjectedDeps) -> Discovery:
    return await deps.discover(parse_query(request, DiscoveryRequest))


@routes.get("/accelerators", tags=["Clouds"], openapi_extra=RouteInputs(query=CatalogQuery))
async def list_accelerators(request: Request, deps: InjectedDeps) -> CatalogView:
    return (await deps.catalog(parse_query(request, CatalogQuery))).require()


@routes.get("/accounts", tags=["Clouds"])
async def list_accounts(deps: InjectedDeps) -> AccountViews:
    return AccountViews(accounts=(await deps.accounts.get()).require())


@routes.get("/operations", tags=["Operations"], openapi_extra=RouteInputs(query=_ListQuery))
async def list_operations(request: Request, deps: InjectedDeps) -> Operations:
    query = parse_query(request, _ListQuery)
    async with deps.read_session() as session:
        views = await operations.list_operations(session, closed_too=query.all, limit=query.limit)
    await operations.add_statuses(session, views)
    return Operations(operations=views)


@routes.get("/approvals", tags=["Operations"])
async def list_approvals(deps: InjectedDeps) -> Operations:
    async with deps.read_session() as session:
        return Operations(operations=await operations.list_approvals(session))


@routes.get("/operations/{id:path}", tags=["Operations"])
async def read_operation(id: str, deps: InjectedDeps) -> OperationDetail:
    async with deps.read_session() as session:
        return await operations.read_operation(session, id)


@routes.post("/operations/{id:path}/approve", tags=["Operations"], openapi_extra=RouteInputs(body=RunApprovalDecision))
async def approve_operation(id: str, request: Request, deps: InjectedDeps, person: CurrentUser) -> Steered:
    return Steered(workflow_id=id, message=await deps.decide(id, APPROVE, await read_json_object(request), person))


@routes.post("/operations/{id:path}/deny", tags=["Operations"], openapi_extra=RouteInputs(body=RunApprovalDecision))
async def deny_operation(id: str, request: Request, deps: InjectedDeps, person: CurrentUser) -> Steered:
    return Steered(workflow_id=id, message=await deps.decide(id, DENY, await read_json_object(request), person))


@routes.post(
    "/operations/{id:path}/cancel", tags=["Operations"], status_code=202, openapi_extra=RouteInputs(body=CancelRequest)
)
async def cancel_operation(id: str, request: Request, deps: InjectedDeps, person: CurrentUser) -> Steered:
    return Steered(workflow_id=id, message=await deps.cancel(id, await read_json_object(request), person))


def _runbook_handler(runbook: RunbookEntry) -> Callable[..., Awaitable[Response]]:
    async def start(request: Request, deps: InjectedDeps, person: CurrentUser) -> Response:
        subject = request.path_params.get(runbook.subject_kind, CLUSTER_SUBJECT)
        wait = parse_query(request, _WaitQuery).wait
        options = await read_json_object(request)
        spellings = [name for name in options if normalise_name(name) == normalise_name("dry_run")]
        dry_run = _DryRunOption.parse({name: options.pop(name) for name in spellings}).dry_run
        change = runbook.build_change(options, by=person.name, subject=subject)
        outcome = await deps.perform(change, subject, dry_run=dry_run, wait=wait)
        operation = {"workflow_id": outcome.workflow_id, "link": outcome.link}
        if outcome.error:
            return error_response(outcome.error, None, **operation)
        assert outcome.result
        changed = Changed[Any](state="done", message=outcome.result.message, result=outcome.result, **operation)
        if outcome.under_way:
            changed.state, changed.result = "under-way", None
            location = f"/api/operations/{quote(outcome.workflow_id or '', safe='')}"
            return json_response(changed, 202, {"Location": location})
        if dry_run:
            changed.state, changed.goes_ahead = "planned", change.can_proceed(outcome)
            changed.refusal = Error.of(outcome.result.refusal())
        return json_response(changed)

    return start


for _runbook in (*RUNBOOKS, *CLUSTER_RUNBOOKS):
    _changed: Any = Changed.__class_getitem__(_runbook.result)
    _path = "" if _runbook in CLUSTER_RUNBOOKS else _runbook.subject_kind
    routes.add_api_route(
        _runbook.route,
        _runbook_handler(_runbook),
        methods=["POST"],
        name=f"{_runbook.name}_{_runbook.subject_kind}",
        description=f"{_runbook.description} The workflow is `{_runbook.workflow_type}`.",
        tags=[f"{_path.title()}s" if _path else "Operations"],
        response_model=_changed,
        response_description="The plan of a dry run, or the operation's result",
        responses={202: {"model": _changed, "description": "The operation has started, and is still running"}},
        openapi_extra=RouteInputs(path=_path, query=_WaitQuery, body=_runbook.request, options=_runbook.options),
    )
