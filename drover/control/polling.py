"""Waits on an operation, and never in silence: it says what the operation is doing, or why it cannot tell."""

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

from drover.control.session import CALL_TIMEOUT, QUERY_TIMEOUT, WorkflowRun
from drover.model.common.errors import Code, DroverError
from drover.model.common.status import Status
from drover.temporal.failures import from_failure

Answer = TypeVar("Answer")
StatusListener = Callable[[Status], bool | None]  # True: the command has seen what it was waiting for

POLL_SECONDS = 0.3
_BUSY_SECONDS = 30
_QUIET_SECONDS = 4.5  # longer than this needs an explanation
_LONGEST_SILENCE_SECONDS = 60
_RAREST_LOOK_SECONDS = 15
_ASKED_IN_A_STREAM = 0.1


async def wait_with_progress(
    run: WorkflowRun,
    work: Awaitable[Answer],
    listener: StatusListener = lambda _: False,
    poll_seconds: float = POLL_SECONDS,
) -> Answer | Status:
    """Waits for `work`, or for a status that the listener likes."""
    working, listening = asyncio.ensure_future(work), asyncio.create_task(_listen(run, listener, poll_seconds))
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


async def _listen(run: WorkflowRun, listener: StatusListener, poll_seconds: float) -> Status:
    last: Status | None = None
    changed = time.monotonic()
    pause = random.uniform(min(POLL_SECONDS, poll_seconds), poll_seconds)  # so that many runs are not asked at once
    while True:
        await asyncio.sleep(pause)
        pause = poll_seconds
        if _can_be_left_alone(run, poll_seconds):
            continue
        status = await run.status() or await _outlast_silence(run, listener, last, poll_seconds)
        if status != last:
            last, changed = status, time.monotonic()
        elif time.monotonic() - changed > _QUIET_SECONDS and (failures := await _failing_steps(run)):
            status = status.model_copy(update={"waiting_for": failures})
        if listener(status):
            return status


async def await_status(run: WorkflowRun) -> Status | None:
    """Waits for workers that are only busy, and raises if there is none. None if they have not answered in the end."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_BUSY_SECONDS):
            return await run.status() or await _outlast_silence(run, lambda _: False, None, 0)
    return None


def _can_be_left_alone(run: WorkflowRun, poll_seconds: float) -> bool:
    """While a crowd of runs is ending one after another, the workers' time is better spent on that than on answers."""
    in_a_stream = poll_seconds > _QUIET_SECONDS and time.monotonic() - run.session.last_completion_at < _QUIET_SECONDS
    return in_a_stream and random.random() > _ASKED_IN_A_STREAM


async def _failing_steps(run: WorkflowRun) -> list[str]:
    """A step that is being retried has told the workflow nothing."""
    try:
        found = await run.handle.describe(rpc_timeout=QUERY_TIMEOUT)
    except RPCError:
        return []
    return [
        step.last_failure.message
        for step in found.raw_description.pending_activities
        if step.last_failure.HasField("application_failure_info") and not step.HasField("last_started_time")
    ]


async def _outlast_silence(
    run: WorkflowRun, listener: StatusListener, last: Status | None, poll_seconds: float
) -> Status:
    """Returns the next status. With nobody to give one, raises: at once if there has never been a `last`."""
    began, polls, heard_at = time.monotonic(), None, 0.0
    while True:
        try:
            earlier, polls = polls, await _latest_polls(run)
            unheard, heard_at = heard_at == run.session.last_response_at, run.session.last_response_at
            # A dead worker stays listed for minutes, but only a live one polls again, answers or holds a task.
            missing = earlier is not None and polls <= earlier and unheard and not await _is_in_hand(run)
            why = await _no_worker(run, withdraw=run.started_here and last is None) if missing else None
            line = str(why or "The workers are busy.") if earlier is not None else ""
        except RPCError as error:
            why = run.session.unreachable_error(error)
            line = why.cause
            if why.code is Code.OPERATION_LOST:
                raise why from error
            why.way_out = f"{run.id} is still there: run this command again to attach."
        if why and (last is None or time.monotonic() - began > _LONGEST_SILENCE_SECONDS):
            raise why
        if line:
            listener((last or Status(summary=run.id)).model_copy(update={"waiting_for": [line]}))
        next_look = time.monotonic() + max(QUERY_TIMEOUT.total_seconds(), min(poll_seconds, _RAREST_LOOK_SECONDS))
        if status := await run.status():
            return status
        await asyncio.sleep(next_look - time.monotonic())  # a query may fail at once


async def _latest_polls(run: WorkflowRun) -> set[int]:
    client = run.session.client
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=run.session.settings.task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    answer = await client.workflow_service.describe_task_queue(request, timeout=CALL_TIMEOUT)
    return {poller.last_access_time.ToNanoseconds() for poller in answer.pollers}


async def _is_in_hand(run: WorkflowRun) -> bool:
    task = (await run.handle.describe(rpc_timeout=CALL_TIMEOUT)).raw_description.pending_workflow_task
    return task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED


async def _no_worker(run: WorkflowRun, *, withdraw: bool) -> DroverError:
    cause = f"No worker is serving task queue {run.session.settings.task_queue}."
    if withdraw and await _withdraw(run):
        return DroverError(Code.NO_WORKER, cause, "Nothing was changed. Start one with `drover worker`, and try again.")
    return DroverError(Code.NO_WORKER, cause, f"{run.id} goes on when one starts.")


async def _withdraw(run: WorkflowRun) -> bool:
    """So that it does not run by surprise, hours later. False if a worker had already begun it."""
    async for event in run.handle.fetch_history_events(rpc_timeout=CALL_TIMEOUT):
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            return False
    run.withdrawn = True
    await run.handle.terminate(reason="No worker took it up", rpc_timeout=CALL_TIMEOUT)
    return True
