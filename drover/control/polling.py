"""Waits for an operation while reporting what it is doing, or why its status cannot be read."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from temporalio.api.enums.v1 import EventType, PendingWorkflowTaskState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.service import RPCError

from drover.control.session import CALL_TIMEOUT, QUERY_TIMEOUT, TemporalSession, WorkflowRun
from drover.model.common.errors import Code, DroverError
from drover.model.common.status import Status
from drover.temporal.failures import from_failure

Answer = TypeVar("Answer")
StatusListener = Callable[[Status], bool | None]  # returns True to stop waiting

POLL_SECONDS = 0.3
_BUSY_SECONDS = 30
_QUIET_SECONDS = 4.5  # a status that stays the same for longer than this needs an explanation
_MAX_SILENCE_SECONDS = 60
_MAX_POLL_SECONDS = 15
_BULK_POLL_SHARE = 0.1


def has_reached_approval(status: Status) -> bool:
    return bool(status.to_approve or status.approved)


async def wait_with_progress(
    run: WorkflowRun, work: Awaitable[Answer], listener: StatusListener = lambda _: False, period: float = POLL_SECONDS
) -> Answer | Status:
    """Return the result of `work`, or the first status for which the listener returns True."""
    working, listening = asyncio.ensure_future(work), asyncio.create_task(_listen(run, listener, period))
    try:
        await asyncio.wait([working, listening], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() and not run.withdrawn else await listening
    except (WorkflowFailureError, WorkflowUpdateFailedError) as error:
        raise from_failure(error) from None
    except WorkflowUpdateRPCTimeoutOrCancelledError as error:
        raise run.session.unreachable_error(error) from error
    finally:
        working.cancel()
        listening.cancel()
        await asyncio.gather(working, listening, return_exceptions=True)


async def _listen(run: WorkflowRun, listener: StatusListener, period: float) -> Status:
    last: Status | None = None
    changed_at = time.monotonic()
    pause = random.uniform(min(POLL_SECONDS, period), period)  # jitter spreads the queries of many runs
    while True:
        await asyncio.sleep(pause)
        pause = period
        if _should_skip_poll(run, period):
            continue
        status = await run.status() or await _wait_for_worker(run, listener, last, period)
        if status != last:
            last, changed_at = status, time.monotonic()
        elif time.monotonic() - changed_at > _QUIET_SECONDS and (failures := await _activity_failures(run)):
            status = status.model_copy(update={"waiting_for": failures})
        if listener(status):
            return status


async def await_status(run: WorkflowRun) -> Status | None:
    """Return the run's status, or None if the workers stay too busy to answer. Raise if no worker is alive."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_BUSY_SECONDS):
            return await run.status() or await _wait_for_worker(run, lambda _: False, None, 0)
    return None


def _should_skip_poll(run: WorkflowRun, period: float) -> bool:
    """Skip most polls while many runs are finishing, so that the workers spend their time on those runs."""
    is_bulk = period > _QUIET_SECONDS and time.monotonic() - run.session.last_completion_at < _QUIET_SECONDS
    return is_bulk and random.random() > _BULK_POLL_SHARE


async def _activity_failures(run: WorkflowRun) -> list[str]:
    """Return the errors of the activities that are being retried, which the workflow itself cannot see."""
    try:
        found = await run.handle.describe(rpc_timeout=QUERY_TIMEOUT)
    except RPCError:
        return []
    retrying = (task for task in found.raw_description.pending_activities if not task.HasField("last_started_time"))
    return [task.last_failure.message for task in retrying if task.last_failure.HasField("application_failure_info")]


async def _wait_for_worker(run: WorkflowRun, listener: StatusListener, last: Status | None, period: float) -> Status:
    """Query the run until a worker answers, and meanwhile tell the listener why there is no answer.

    If no worker is alive or Temporal is down, raise after a minute, or at once if there is no `last` status.
    """
    began, polls, answered_at = time.monotonic(), None, 0.0
    while True:
        try:
            earlier_polls, polls = polls, await latest_polls(run.session)
            is_silent, answered_at = answered_at == run.session.last_response_at, run.session.last_response_at
            # A dead worker stays listed for minutes, but only a live one polls again, answers or holds a task.
            no_new_poll = earlier_polls is not None and polls <= earlier_polls
            failure = _no_worker_error(run) if no_new_poll and is_silent and not await _has_started_task(run) else None
            if failure and run.started_here and last is None and await _terminate_if_unstarted(run):
                failure.way_out = "Nothing was changed. Start one with `drover worker`, and try again."
            line = str(failure or "The workers are busy.") if earlier_polls is not None else ""
        except RPCError as error:
            failure = run.session.unreachable_error(error)
            line = failure.cause
            if failure.code is Code.OPERATION_LOST:
                raise failure from error
            failure.way_out = f"{run.id} is still there: run this command again to attach."
        if failure and (last is None or time.monotonic() - began > _MAX_SILENCE_SECONDS):
            raise failure
        if line:
            listener((last or Status(summary=run.id)).model_copy(update={"waiting_for": [line]}))
        next_poll = time.monotonic() + max(QUERY_TIMEOUT.total_seconds(), min(period, _MAX_POLL_SECONDS))
        if status := await run.status():
            return status
        await asyncio.sleep(next_poll - time.monotonic())  # A query may fail at once.


async def latest_polls(session: TemporalSession) -> set[int]:
    """Return when each worker last asked Temporal for a task, in nanoseconds since the epoch."""
    client = session.client
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=session.settings.task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    answer = await client.workflow_service.describe_task_queue(request, timeout=CALL_TIMEOUT)
    return {poller.last_access_time.ToNanoseconds() for poller in answer.pollers}


async def _has_started_task(run: WorkflowRun) -> bool:
    task = (await run.handle.describe(rpc_timeout=CALL_TIMEOUT)).raw_description.pending_workflow_task
    return task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED


def _no_worker_error(run: WorkflowRun) -> DroverError:
    cause = f"No worker is serving task queue {run.session.settings.task_queue}."
    return DroverError(Code.NO_WORKER, cause, f"{run.id} goes on when one starts.")


async def _terminate_if_unstarted(run: WorkflowRun) -> bool:
    """Terminate the run, so that it does not start by surprise hours later. Return False if a worker has begun it."""
    async for event in run.handle.fetch_history_events(rpc_timeout=CALL_TIMEOUT):
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            return False
    run.withdrawn = True
    await run.handle.terminate(reason="No worker took it up", rpc_timeout=CALL_TIMEOUT)
    return True
