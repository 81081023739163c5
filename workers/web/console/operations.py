"""The pages that list operations and approvals, and that show, approve, deny or cancel one operation."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control import operations
from drover.control.operations import OperationDetail, OperationView
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import APPROVE, DENY
from workers.web.bodies import read_form
from workers.web.console.forms import Form, FormField
from workers.web.console.rendering import PageFrame, page_url, render_page, see_other
from workers.web.dependencies import CurrentUser, InjectedDeps, WebDependencies
from workers.web.statuses import http_status_of

routes = APIRouter()
_MAX_QUERIED = 40  # each status costs a worker one query, every time that the page updates
_MAX_RUNNING = 200
_MAX_ENDED = 25
_MAX_PER_SUBJECT = 5


@routes.get("/operations")
async def list_operations(request: Request, deps: InjectedDeps) -> Response:
    frame, ended = await PageFrame.load(deps), list[OperationView]()
    views = [view.model_copy() for view in frame.operations]
    waiting = [view for view in reversed(views) if view.awaits_approval][:_MAX_QUERIED]
    running = [view for view in views if not view.awaits_approval]
    if not frame.running.error:
        async with deps.read_session() as session:
            querying = operations.add_statuses(session, [*waiting, *running[:_MAX_QUERIED]])
            ended, _ = await asyncio.gather(operations.list_ended(session, limit=_MAX_ENDED), querying)
    status = 503 if frame.running.error and frame.running.value is None else 200
    lists = {"waiting": waiting, "running": running[:_MAX_RUNNING], "total": len(running), "ended": ended}
    return render_page(request, "operations", frame, status, max_queried=_MAX_QUERIED, **lists)


@routes.get("/operations/{id:path}")
async def read_operation(id: str, request: Request, deps: InjectedDeps) -> Response:
    return await _operation_page(request, deps, id, _reason_form())


@routes.post("/operations/{id:path}")
async def steer(id: str, request: Request, deps: InjectedDeps, person: CurrentUser) -> Response:
    form, sent = _reason_form(), await read_form(request)
    form.fill(sent)
    fields, step = {"reason": form["reason"].value, "run_id": str(sent.get("run_id", ""))}, sent.get("step")
    try:
        if step in (APPROVE, DENY):  # "none" matches no plan, so a form without a plan id decides nothing.
            await deps.decide(id, str(step), fields | {"plan_id": str(sent.get("plan_id") or "none")}, person)
        elif step == "cancel":
            if not fields["run_id"]:
                cause = "The form does not say which operation it was for, so none was cancelled."
                raise DroverError(Code.BAD_INPUT, cause, "This page now shows the current operation with that id.")
            await deps.cancel(id, fields, person)
    except DroverError as error:
        form.attach_error(error)
        return await _operation_page(request, deps, id, form, http_status_of(error))
    return see_other(page_url("operations", id))


async def operations_on(
    request: Request, deps: WebDependencies, frame: PageFrame, matches: Callable[[OperationView], bool]
) -> list[OperationDetail]:
    """Return the running operations that match. The one that the user just started is first, even if it has ended."""
    known = [OperationDetail(**dict(view)) for view in frame.operations if matches(view)][:_MAX_PER_SUBJECT]
    if frame.running.error:
        return known
    with suppress(DroverError):
        async with deps.read_session() as session:
            started = request.query_params.get("operation")
            others = [view for view in known if view.workflow_id != started]
            querying = asyncio.ensure_future(operations.add_statuses(session, others))
            try:
                first = [await operations.read_operation(session, started)] if started else []
            finally:
                await querying
            return [*filter(matches, first), *others]
    return known


async def _operation_page(request: Request, deps: WebDependencies, id: str, form: Form, status: int = 200) -> Response:
    frame = await PageFrame.load(deps)
    try:
        if frame.running.error:
            raise frame.running.error.with_traceback(None)
        async with deps.read_session() as session:
            operation = await operations.read_operation(session, id)
    except DroverError as error:
        last_known = next((view for view in frame.operations if view.workflow_id == id), None)
        if not (frame.running.error and last_known):
            return render_page(request, "refusal", frame, http_status_of(error), error=error, title=id)
        operation = OperationDetail(**dict(last_known))
    cancel = operations.describe_cancel(operation)
    return render_page(request, "operation", frame, status, operation=operation, form=form, cancel=cancel)


def _reason_form() -> Form:
    return Form(FormField("reason", "Reason", hint="Kept with your name."))
