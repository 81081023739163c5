"""Lists, approves, denies and cancels operations."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from temporalio.client import WorkflowExecution, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from drover.control.polling import await_status, wait_with_progress
from drover.control.session import CALL_TIMEOUT, TemporalSession, WorkflowRun
from drover.control.subject_change import ProgressListener
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.requests import ApprovalDecision, AttributedRequest, RunApprovalDecision
from drover.model.common.results import Result
from drover.model.common.status import Status
from drover.model.common.temporal_names import (
    APPROVAL_MEMO,
    BY_MEMO,
    DELETE_GROUP,
    DENY,
    DRY_RUN_MEMO,
    GROUP_MEMO,
    HEALTH_SWEEP,
    HIBERNATE_GROUPS,
    INTERNAL_WORKFLOWS,
    NODE_MEMO,
    RECALL_NODE,
    RECOVER,
    WAKE_GROUPS,
)
from drover.temporal.connection import ui_link
from drover.temporal.failures import from_failure

MAX_LISTED = 10_000
_QUERIES_AT_ONCE = 20
_LONGEST_ID = 1000


class OperationView(BaseModel):
    workflow_id: str
    run_id: str
    first_run_id: str = ""  # the same through all the runs of one operation
    type: str
    node: str
    group: str
    by: str
    state: str
    awaits_approval: bool
    started_at: datetime
    ended_at: datetime | None
    link: str | None
    status: Status | None = None  # of a running one, if a worker answers


class OperationDetail(OperationView):
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


async def list_operations(session: TemporalSession, *, closed_too: bool, limit: int) -> list[OperationView]:
    return await _list(session, "!= 'ContinuedAsNew'" if closed_too else "= 'Running'", limit)


async def list_ended(session: TemporalSession, *, limit: int) -> list[OperationView]:
    """Without sweeps, which run every few minutes and would soon be all that is listed."""
    return await _list(session, f"NOT IN ('Running', 'ContinuedAsNew') AND WorkflowType != '{HEALTH_SWEEP}'", limit)


async def list_approvals(session: TemporalSession) -> list[OperationView]:
    """Each has its plan in `status.to_approve`, if a worker answers. The oldest is first."""
    running = await list_operations(session, closed_too=False, limit=MAX_LISTED)
    waiting = [view for view in reversed(running) if view.awaits_approval]
    await add_statuses(session, waiting)
    return [view for view in waiting if view.awaits_approval]


async def add_statuses(session: TemporalSession, views: Sequence[OperationView]) -> None:
    running = [view for view in views if view.state == "running"]
    for start in range(0, len(running), _QUERIES_AT_ONCE):
        batch = running[start : start + _QUERIES_AT_ONCE]
        statuses = await asyncio.gather(*(WorkflowRun(session, view.workflow_id).status() for view in batch))
        if not any(statuses):  # no worker: the rest would only time out too
            return
        for view, status in zip(batch, statuses, strict=True):
            view.status = status
            view.awaits_approval = bool(status.to_approve) if status else view.awaits_approval  # lists lag a little


async def read_operation(session: TemporalSession, workflow_id: str) -> OperationDetail:
    """With its status while it runs, and its result or error after."""
    detail = OperationDetail(**dict(await _find(session, workflow_id)))
    if detail.state == "running":
        await add_statuses(session, [detail])
        return detail
    handle = session.client.get_workflow_handle(workflow_id, run_id=detail.run_id)
    try:
        answer = await handle.result(follow_runs=False, rpc_timeout=CALL_TIMEOUT)
        detail.result = answer if isinstance(answer, dict) else None
    except WorkflowFailureError as error:
        detail.error = from_failure(error).to_json()
    return detail


async def find_running(session: TemporalSession, workflow_id: str, run_id: str = "") -> OperationView:
    """With `run_id`, only the operation to which that run belongs, which may have continued in a later run."""
    view = await _find(session, workflow_id)
    if run_id not in ("", view.run_id, view.first_run_id):
        with _unless_ended(workflow_id):
            shown = await session.client.get_workflow_handle(workflow_id, run_id=run_id).describe(
                rpc_timeout=CALL_TIMEOUT
            )
        if not view.first_run_id or shown.raw_info.first_run_id != view.first_run_id:
            raise _has_ended(workflow_id)
    if view.state != "running":
        raise DroverError(Code.ALREADY_ENDED, f"{workflow_id} has already ended: {view.state}.")
    return view


async def find_awaiting_approval(session: TemporalSession, workflow_id: str) -> tuple[OperationView, Status]:
    """The operation, and its status with the plan that it wants approved."""
    view = await find_running(session, workflow_id)
    status = await await_status(WorkflowRun(session, workflow_id))
    if status is None:
        cause = f"No worker answers for {workflow_id}, so its plan cannot be shown."
        raise DroverError(Code.NO_WORKER, cause, "Start one with `drover worker`, and try again.")
    if not status.to_approve:
        raise DroverError(Code.NOT_AWAITING_APPROVAL, f"{workflow_id} is not waiting for approval: {status.step}.")
    return view, status


async def decide_approval(session: TemporalSession, workflow_id: str, name: str, asked: RunApprovalDecision) -> str:
    """Approves or denies."""
    view = await find_running(session, workflow_id, asked.run_id)
    run = WorkflowRun(session, view.workflow_id, first_run_id=view.first_run_id)
    # The workflow compares the plan only for an approval.
    if (
        name == DENY
        and asked.plan_id
        and (await find_awaiting_approval(session, workflow_id))[1].plan_id != asked.plan_id
    ):
        cause = "Its plan has changed since it was shown, so it is not denied."
        raise DroverError(Code.PLAN_CHANGED, cause, f"`drover deny {workflow_id}` shows the new plan.")
    decision = ApprovalDecision(**asked.model_dump(exclude={"run_id"}))
    with _unless_ended(workflow_id):
        return Result.model_validate(await wait_with_progress(run, run.handle.execute_update(name, decision))).message


async def cancel_operation(
    session: TemporalSession, view: OperationView, verdict: AttributedRequest, waiting: ProgressListener | None
) -> str:
    """Returns what became of it; with nobody waiting, at once."""
    run = WorkflowRun(session, view.workflow_id, first_run_id=view.first_run_id)
    await find_running(session, view.workflow_id, view.run_id)  # Temporal accepts the cancel of one that has ended
    reason = ": ".join(filter(None, [verdict.by and f"By {verdict.by}", verdict.reason]))
    with _unless_ended(view.workflow_id):
        await run.handle.cancel(reason=reason, rpc_timeout=CALL_TIMEOUT)
    if not waiting:
        return f"{view.workflow_id} has been told to cancel."
    try:
        await wait_with_progress(run, run.result(), lambda status: waiting.update(view.workflow_id, status))
    except DroverError as error:
        if error.code in (Code.NO_WORKER, Code.TEMPORAL_UNREACHABLE):
            error.way_out = f"The cancel is recorded: {run.id} undoes itself as soon as a worker can."
        if error.code is not Code.CANCELLED:
            raise
        return (
            f"{view.workflow_id} is cancelled, and has undone what it could. {describe_cancel_leftovers(view)}".strip()
        )
    raise DroverError(Code.ALREADY_ENDED, f"{view.workflow_id} finished before the cancel reached it.")


def describe_cancel(view: OperationView) -> str:
    return f"{view.workflow_id} would be cancelled, and undo what it can. {describe_cancel_leftovers(view)}".strip()


def describe_cancel_leftovers(view: OperationView) -> str:
    return {
        RECALL_NODE: f"{view.node} stays recalled: only `drover production` or `drover recall --undo` ends that.",
        RECOVER: "Marks that it has taken over stay taken over, and the workers settle them.",
        DELETE_GROUP: f"Group {view.group} stays, with the nodes that it still has.",
        HIBERNATE_GROUPS: "A group that has lost a machine stays hibernated: `drover group wake` brings it back.",
        WAKE_GROUPS: "A group that is not awake yet stays hibernated, with the machines that were bought.",
    }.get(view.type, "")


@contextmanager
def _unless_ended(workflow_id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        raise _has_ended(workflow_id) from None


def _has_ended(workflow_id: str) -> DroverError:
    cause = f"The {workflow_id} that was shown has already ended. A later operation with that id was left untouched."
    return DroverError(Code.ALREADY_ENDED, cause, "`drover ops` shows what is running now.")


async def _list(session: TemporalSession, state: str, limit: int) -> list[OperationView]:
    queue = session.settings.task_queue.replace("\\", "\\\\").replace("'", "\\'")
    query = f"TaskQueue = '{queue}' AND WorkflowType NOT IN {INTERNAL_WORKFLOWS} AND ExecutionStatus {state}"
    views = []
    page_size = min(max(2 * limit, 50), 1000)  # some are dry runs
    async for run in session.client.list_workflows(query, page_size=page_size, rpc_timeout=CALL_TIMEOUT):
        if not await run.memo_value(DRY_RUN_MEMO, False):
            views.append(await _view(session, run))
        if len(views) == limit:
            break
    return views


async def _find(session: TemporalSession, workflow_id: str) -> OperationView:
    if not 0 < len(workflow_id.encode(errors="replace")) <= _LONGEST_ID or not workflow_id.isprintable():
        raise DroverError(Code.BAD_INPUT, "That is not an operation's id.", "`drover ops` lists them.")
    found = await WorkflowRun(session, workflow_id).describe()
    if found is None or found.task_queue != session.settings.task_queue:
        running = [view.workflow_id for view in await list_operations(session, closed_too=False, limit=1000)]
        way_out = did_you_mean(workflow_id, running) or "`drover ops` lists them."
        way_out += " If a mark still names it, Temporal has lost it: see `drover recover --dry-run`."
        raise DroverError(Code.UNKNOWN_OPERATION, f"There is no operation {workflow_id}.", way_out)
    return await _view(session, found)


async def _view(session: TemporalSession, run: WorkflowExecution) -> OperationView:
    memo = await run.memo()
    return OperationView(
        workflow_id=run.id,
        run_id=run.run_id,
        first_run_id=run.raw_info.first_run_id,
        type=run.workflow_type,
        node=str(memo.get(NODE_MEMO, "")),
        group=str(memo.get(GROUP_MEMO, "")),
        by=str(memo.get(BY_MEMO, "")),
        state=run.status.name.lower().replace("canceled", "cancelled").replace("_", "-") if run.status else "unknown",
        awaits_approval=run.status is WorkflowExecutionStatus.RUNNING and bool(memo.get(APPROVAL_MEMO)),
        started_at=run.start_time,
        ended_at=run.close_time,
        link=ui_link(session.settings, session.client, run.id, run.run_id),
    )
