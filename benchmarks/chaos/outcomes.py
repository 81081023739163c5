"""Retries calls while Temporal is down, and describes how an operation ended."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from temporalio.client import (
    WorkflowFailureError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError, RPCStatusCode

from drover.model.common.errors import Code
from drover.temporal.failures import from_failure

Answer = TypeVar("Answer")

DONE = "done"
LOST = "lost with the database"
_FINAL = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)


@dataclass(frozen=True)
class OperationOutcome:
    code: str  # This is `done`, or an error code.
    cause: str = ""


async def retry_temporal_call(call: Callable[[], Awaitable[Answer]]) -> Answer:
    """Retry the call until Temporal answers. The call must be safe to repeat."""
    while True:
        try:
            return await call()
        except WorkflowUpdateRPCTimeoutOrCancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
        except RPCError as error:
            if error.status in _FINAL:
                raise
        await asyncio.sleep(0.3)


async def outcome_of(result: Callable[[], Awaitable[object]]) -> OperationOutcome:
    try:
        await retry_temporal_call(result)
    except (WorkflowFailureError, WorkflowUpdateFailedError) as failure:
        # The run was terminated during the update.
        if getattr(failure.cause, "type", "") == "AcceptedUpdateCompletedWorkflow":
            return OperationOutcome(Code.TERMINATED.value)
        error = from_failure(failure)
        blockers = (f"{blocker['code']}: {blocker['cause']}" for blocker in error.details.get("blockers", ()))
        return OperationOutcome(error.code.value, " ".join([error.cause, *blockers]))
    return OperationOutcome(DONE)
