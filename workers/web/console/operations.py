"""Operations, and the approvals that wait."""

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
_ASKED = 40  # each running one costs a worker a query, each time that the page updates
_LISTED = 200
_ENDED = 25
_BESIDE = 5


@routes.get("/operations")
async def list_operations(request: Request, desk: InjectedDeps) -> Response:
    frame, ended = await PageFrame.load(desk), list[OperationView]()
    views = [each.model_copy() for each in frame.operations]
    waiting = [each for each in reversed(views) if each.awaits_approval][:_ASKED]
    running = [each for each in views if not each.awaits_approval]
    if not frame.running.error:
        async with desk.read_session() as session:
            asking = operations.add_statuses(session, [*waiting, *running[:_ASKED]])
            ended, _ = await asyncio.gather(operations.list_ended(session, limit=_ENDED), asking)
    status = 503 if frame.running.error and frame.running.value is None else 200
    lists = {"waiting": waiting, "running": running[:_LISTED], "total": len(running), "ended": ended, "asked": _ASKED}
    return render_page(request, "operations", frame, status, **lists)


@routes.get("/operations/{id:path}")
async def read_operation(id: str, request: Request, desk: InjectedDeps) -> Response:
    return await _operation_page(request, desk, id, _reason())


@routes.post("/operations/{id:path}")
async def steer(id: str, request: Request, desk: InjectedDeps, person: CurrentUser) -> Response:
    form, sent = _reason(), await read_form(request)
    form.fill(sent, whole=True)
    fields, step = {"reason": form["reason"].value, "run_id": str(sent.get("run_id", ""))}, sent.get("step")
    try:
        if step in (APPROVE, DENY):  # a form without its plan's id approves none
            await desk.decide(id, str(step), fields | {"plan_id": str(sent.get("plan_id") or "none")}, person)
        elif step == "cancel":
            if not fields["run_id"]:
                cause = "The form does not say which operation it was for, so none was cancelled."
                raise DroverError(Code.BAD_INPUT, cause, "This page shows the one that has the id now.")
            await desk.cancel(id, fields, person)
    except DroverError as error:
        form.attach_error(error)
        return await _operation_page(request, desk, id, form, http_status_of(error))
    return see_other(page_url("operations", id))


async def operations_on(
    request: Request, desk: WebDependencies, frame: PageFrame, is_meant: Callable[[OperationView], bool]
) -> list[OperationDetail]:
    """Those that run on a node or a group; and first, whatever has become of it, the one that was just started."""
    known = [OperationDetail(**dict(each)) for each in frame.operations if is_meant(each)][:_BESIDE]
    if frame.running.error:
        return known
    with suppress(DroverError):
        async with desk.read_session() as session:
            started = request.query_params.get("operation")
            others = [each for each in known if each.workflow_id != started]
            asking = asyncio.ensure_future(operations.add_statuses(session, others))
            try:
                first = [await operations.read_operation(session, started)] if started else []
            finally:
                await asking
            return [*filter(is_meant, first), *others]
    return known


async def _operation_page(request: Request, desk: WebDependencies, id: str, form: Form, status: int = 200) -> Response:
    frame = await PageFrame.load(desk)
    try:
        if frame.running.error:
            raise frame.running.error.with_traceback(None)
        async with desk.read_session() as session:
            operation = await operations.read_operation(session, id)
    except DroverError as error:
        last = (OperationDetail(**dict(each)) for each in frame.operations if each.workflow_id == id)
        if not (frame.running.error and (known := next(last, None))):
            return render_page(request, "refusal", frame, http_status_of(error), error=error, title=id)
        operation = known
    cancel = operations.describe_cancel(operation)
    return render_page(request, "operation", frame, status, operation=operation, form=form, cancel=cancel)


def _reason() -> Form:
    return Form(FormField("reason", "Reason", hint="Kept with your name."))
