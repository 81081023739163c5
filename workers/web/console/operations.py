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
from workers.web.bodies import form_data
from workers.web.console.forms import Field, Form
from workers.web.console.rendering import Frame, at, page, see_other
from workers.web.desk import Asker, Desk, TheDesk
from workers.web.statuses import status_of

routes = APIRouter()
_ASKED = 40  # each running one costs a worker a query, each time that the page updates
_LISTED = 200
_ENDED = 25
_BESIDE = 5


@routes.get("/operations")
async def list_operations(request: Request, desk: TheDesk) -> Response:
    frame, ended = await Frame.at(desk), list[OperationView]()
    views = [each.model_copy() for each in frame.operations]
    waiting = [each for each in reversed(views) if each.awaits_approval][:_ASKED]
    running = [each for each in views if not each.awaits_approval]
    if not frame.running.trouble:
        async with desk.listing() as session:
            asking = operations.add_statuses(session, [*waiting, *running[:_ASKED]])
            ended, _ = await asyncio.gather(operations.list_ended(session, limit=_ENDED), asking)
    status = 503 if frame.running.trouble and frame.running.value is None else 200
    lists = {"waiting": waiting, "running": running[:_LISTED], "total": len(running), "ended": ended, "asked": _ASKED}
    return page(request, "operations", frame, status, **lists)


@routes.get("/operations/{id:path}")
async def read_operation(id: str, request: Request, desk: TheDesk) -> Response:
    return await _operation_page(request, desk, id, _reason())


@routes.post("/operations/{id:path}")
async def steer(id: str, request: Request, desk: TheDesk, person: Asker) -> Response:
    form, sent = _reason(), await form_data(request)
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
        form.blame(error)
        return await _operation_page(request, desk, id, form, status_of(error))
    return see_other(at("operations", id))


async def operations_on(
    request: Request, desk: Desk, frame: Frame, is_meant: Callable[[OperationView], bool]
) -> list[OperationDetail]:
    """Those that run on a node or a group; and first, whatever has become of it, the one that was just started."""
    known = [OperationDetail(**dict(each)) for each in frame.operations if is_meant(each)][:_BESIDE]
    if frame.running.trouble:
        return known
    with suppress(DroverError):
        async with desk.listing() as session:
            started = request.query_params.get("operation")
            others = [each for each in known if each.workflow_id != started]
            asking = asyncio.ensure_future(operations.add_statuses(session, others))
            try:
                first = [await operations.read_operation(session, started)] if started else []
            finally:
                await asking
            return [*filter(is_meant, first), *others]
    return known


async def _operation_page(request: Request, desk: Desk, id: str, form: Form, status: int = 200) -> Response:
    frame = await Frame.at(desk)
    try:
        if frame.running.trouble:
            raise frame.running.trouble.with_traceback(None)
        async with desk.listing() as session:
            operation = await operations.read_operation(session, id)
    except DroverError as error:
        last = (OperationDetail(**dict(each)) for each in frame.operations if each.workflow_id == id)
        if not (frame.running.trouble and (known := next(last, None))):
            return page(request, "refusal", frame, status_of(error), error=error, title=id)
        operation = known
    cancel = operations.what_a_cancel_does(operation)
    return page(request, "operation", frame, status, operation=operation, form=form, cancel=cancel)


def _reason() -> Form:
    return Form(Field("reason", "Reason", hint="Kept with your name."))
