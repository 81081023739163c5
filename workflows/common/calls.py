"""Runs activities and child workflows. The `run_` functions differ mainly in what they do on a cancel."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ChildWorkflowError, FailureError, WorkflowAlreadyStartedError, is_cancelled_exception

from drover.model.common.errors import DroverError
from drover.model.common.requests import Request
from drover.model.common.text import as_summary
from drover.model.cutover.results import CutoverOutcome, describe_cut_requests
from drover.temporal.failures import from_failure

Argument = TypeVar("Argument")
Result = TypeVar("Result")
Activity = Callable[[Any, Argument], Awaitable[Result]]

HEARTBEAT_TIMEOUT = timedelta(seconds=5)  # how soon another worker takes over the activity of one that was killed
_ACTIVITY_TIMEOUT = timedelta(days=35)  # activities keep their own deadlines, as a Temporal timeout would undo nothing
_LOCAL_TIMEOUT = timedelta(minutes=2)
_LOW = Priority(priority_key=4)  # Temporal's default is 3, and a lower number runs first
_CUT_MEMO, _MAX_CUT_PODS_NAMED = "cut", 5
_SHIELDED_STARTS = "child-starts-are-shielded"
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=3))


async def run_activity(
    activity: Activity[Argument, Result], argument: Argument, summary: str, *, low_priority: bool = False
) -> Result:
    """Run an activity. A cancel stops it and waits for it to end; if it succeeds first, the next call raises instead.

    With `low_priority`, workers that have a backlog run every other activity first.
    """
    raise_if_cancelled()
    try:
        return await _execute(activity, argument, summary, priority=_LOW if low_priority else Priority.default)
    except DroverError:
        raise_if_cancelled()
        raise


async def run_local_activity(activity: Activity[Argument, Result], argument: Argument, summary: str) -> Result:
    """Run an activity that only reads and takes seconds. A local activity puts almost no load on Temporal."""
    raise_if_cancelled()
    with _as_drover_errors():
        return await workflow.execute_local_activity_method(
            activity, argument, summary=as_summary(summary), start_to_close_timeout=_LOCAL_TIMEOUT, retry_policy=_RETRY
        )


async def run_shielded(activity: Activity[Argument, Result], argument: Argument, summary: str) -> Result:
    """Run an activity to its end, even if the workflow is cancelled."""
    return await despite_cancel(_execute(activity, argument, summary))


async def despite_cancel(work: Awaitable[Result]) -> Result:
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(task)
    return task.result()


async def run_abandonable(
    activity: Activity[Argument, Result], argument: Argument, summary: str, heartbeat: timedelta = HEARTBEAT_TIMEOUT
) -> Result:
    """Run an activity that has nothing to undo, so that a cancel need not wait for it."""
    raise_if_cancelled()
    return await _execute(activity, argument, summary, workflow.ActivityCancellationType.TRY_CANCEL, heartbeat)


async def run_child(
    runbook: str, request: Request, workflow_id: str, summary: str, *, cleans_up: bool = False
) -> object:
    """Run another runbook and return its result. A cancel is passed on to it, and waits for it to end.

    Only a child that `cleans_up` is started after a cancel. Any child is cancelled if this workflow closes first.
    """
    if not cleans_up and workflow.patched(_SHIELDED_STARTS):
        raise_if_cancelled()
    try:
        earlier_cancels = _cancels()
        child = await _finish_start(
            workflow.start_child_workflow(
                runbook,
                request,
                id=workflow_id,
                static_summary=as_summary(summary),
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            )
        )
        if _cancels() > earlier_cancels:
            child.cancel()
        result = await child
    except (ChildWorkflowError, WorkflowAlreadyStartedError) as failure:
        raise from_failure(failure) from None
    cutovers = result.get("cutovers", ()) if isinstance(result, dict) else ()
    if cut := [cutover["pod"] for cutover in cutovers if cutover["outcome"] == CutoverOutcome.CUT]:
        pods, total = workflow.memo_value(_CUT_MEMO, ([], 0))
        workflow.upsert_memo({_CUT_MEMO: ([*pods, *cut][:_MAX_CUT_PODS_NAMED], total + len(cut))})
    return result


async def start_and_leave(
    runbook: str, request: object, workflow_id: str, summary: str | None = None, task_timeout: timedelta | None = None
) -> None:
    """Start a runbook that outlives this workflow, even if this workflow is cancelled."""
    await _finish_start(
        workflow.start_child_workflow(
            runbook,
            request,
            id=workflow_id,
            static_summary=summary and as_summary(summary),
            task_timeout=task_timeout,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
    )


async def _finish_start(start: Awaitable[Result]) -> Result:
    """Wait until a child has started. On a cancel the SDK would raise at once, and nothing could wait for the child."""
    return await (despite_cancel(start) if workflow.patched(_SHIELDED_STARTS) else start)


def warnings_from_children() -> list[str]:
    """Name the pods whose requests a child's drain cut. They are in the memo, which a continue-as-new passes on."""
    pods, total = workflow.memo_value(_CUT_MEMO, ([], 0))
    return [describe_cut_requests(pods, total).capitalize()] if total else []


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks and wait for their rollbacks, even if the workflow is cancelled. Their errors are dropped."""
    for task in tasks:
        task.cancel()
    while not all(task.done() for task in tasks):
        with suppress(asyncio.CancelledError):
            await workflow.wait_condition(lambda: all(task.done() for task in tasks))
    for task in tasks:
        if not task.cancelled():
            task.exception()


def raise_if_cancelled() -> None:
    if workflow.cancellation_reason() is not None or _cancels():
        raise asyncio.CancelledError


def _cancels() -> int:
    """Count the cancels of the current task, including those that it caught."""
    task = asyncio.current_task()
    return task.cancelling() if task else 0


async def _execute(
    activity: Activity[Argument, Result],
    argument: Argument,
    summary: str,
    cancellation: workflow.ActivityCancellationType = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    heartbeat: timedelta = HEARTBEAT_TIMEOUT,
    priority: Priority = Priority.default,
) -> Result:
    with _as_drover_errors():
        return await workflow.execute_activity_method(
            activity,
            argument,
            summary=as_summary(summary),
            start_to_close_timeout=_ACTIVITY_TIMEOUT,
            heartbeat_timeout=heartbeat,
            retry_policy=_RETRY,
            cancellation_type=cancellation,
            priority=priority,
        )


@contextmanager
def _as_drover_errors() -> Iterator[None]:
    try:
        yield
    except FailureError as error:  # a local activity's failure is not wrapped in the usual `ActivityError`
        if is_cancelled_exception(error):
            raise asyncio.CancelledError from None
        raise from_failure(error) from None


async def gather_failures(work: Iterable[Awaitable[object]]) -> list[DroverError]:
    """Run every awaitable to its end, even if others fail, and return the failures."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    raise_if_cancelled()
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, DroverError):
            raise outcome
    return [outcome for outcome in outcomes if isinstance(outcome, DroverError)]
