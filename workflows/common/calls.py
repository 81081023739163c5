"""How a runbook takes a step."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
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

HEARTBEAT_TIMEOUT = timedelta(seconds=5)  # how soon a killed worker's step goes to another
_LONGER_THAN_ANY_STEP = timedelta(days=35)  # steps keep their own deadlines; a Temporal timeout would undo nothing
_LONGEST_GLANCE = timedelta(minutes=2)
_LAST = Priority(priority_key=4)  # Temporal's default is 3
_CUT_MEMO, _MOST_CUT_NAMED = "cut", 5
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=3))


async def run_activity(
    activity: Activity[Argument, Result], argument: Argument, summary: str, *, gives_way: bool = False
) -> Result:
    """A step that a cancel stops, and then waits for. An activity that finishes first would swallow the cancel.

    When the workers are behind, one that `gives_way` lets all others go first.
    """
    raise_if_cancelled()
    try:
        return await _execute(activity, argument, summary, priority=_LAST if gives_way else Priority.default)
    except DroverError:
        raise_if_cancelled()
        raise


async def run_local_activity(activity: Activity[Argument, Result], argument: Argument, summary: str) -> Result:
    """A step that only looks, and answers within seconds. As a local activity, it costs Temporal next to nothing."""
    raise_if_cancelled()
    with _as_our_errors():
        return await workflow.execute_local_activity_method(
            activity, argument, summary=as_summary(summary), start_to_close_timeout=_LONGEST_GLANCE, retry_policy=_RETRY
        )


async def run_shielded(activity: Activity[Argument, Result], argument: Argument, summary: str) -> Result:
    """A step that runs to its end, cancel or no cancel."""
    task = asyncio.ensure_future(_execute(activity, argument, summary))
    while not task.done():
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            continue
    return task.result()


async def run_abandonable(
    activity: Activity[Argument, Result], argument: Argument, summary: str, heartbeat: timedelta = HEARTBEAT_TIMEOUT
) -> Result:
    """A step that only looks, so a cancel need not wait for it."""
    raise_if_cancelled()
    return await _execute(activity, argument, summary, workflow.ActivityCancellationType.TRY_CANCEL, heartbeat)


async def run_child(runbook: str, request: Request, workflow_id: str, summary: str) -> None:
    """Another runbook, to its end. It is cancelled if this one closes first."""
    try:
        result = await workflow.execute_child_workflow(
            runbook,
            request,
            id=workflow_id,
            static_summary=as_summary(summary),
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        )
    except (ChildWorkflowError, WorkflowAlreadyStartedError) as failure:
        raise from_failure(failure) from None
    cutovers = result.get("cutovers", ()) if isinstance(result, dict) else ()
    if cut := [cutover["pod"] for cutover in cutovers if cutover["outcome"] == CutoverOutcome.CUT]:
        pods, total = workflow.memo_value(_CUT_MEMO, ([], 0))
        workflow.upsert_memo({_CUT_MEMO: ([*pods, *cut][:_MOST_CUT_NAMED], total + len(cut))})


def warnings_from_children() -> list[str]:
    """Name the pods whose requests a child's drain cut. They are in the memo, which a continue-as-new passes on."""
    pods, total = workflow.memo_value(_CUT_MEMO, ([], 0))
    return [describe_cut_requests(pods, total).capitalize()] if total else []


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancels them and waits for their undo, cancel or no cancel. What they raise is dropped."""
    for task in tasks:
        task.cancel()
    while not all(task.done() for task in tasks):
        with suppress(asyncio.CancelledError):
            await workflow.wait_condition(lambda: all(task.done() for task in tasks))
    for task in tasks:
        if not task.cancelled():
            task.exception()


def raise_if_cancelled() -> None:
    task = asyncio.current_task()
    if workflow.cancellation_reason() is not None or (task and task.cancelling()):
        raise asyncio.CancelledError


async def _execute(
    activity: Activity[Argument, Result],
    argument: Argument,
    summary: str,
    cancellation: workflow.ActivityCancellationType = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    heartbeat: timedelta = HEARTBEAT_TIMEOUT,
    priority: Priority = Priority.default,
) -> Result:
    with _as_our_errors():
        return await workflow.execute_activity_method(
            activity,
            argument,
            summary=as_summary(summary),
            start_to_close_timeout=_LONGER_THAN_ANY_STEP,
            heartbeat_timeout=heartbeat,
            retry_policy=_RETRY,
            cancellation_type=cancellation,
            priority=priority,
        )


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except FailureError as error:  # a local activity's comes without the usual `ActivityError` around it
        if is_cancelled_exception(error):
            raise asyncio.CancelledError from None
        raise from_failure(error) from None
