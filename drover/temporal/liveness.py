"""Asks Temporal whether an operation or one of its activities is still running. No timeout ever decides that."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import WAKE_SIGNAL
from drover.model.nodes.record import Operation
from drover.temporal.connection import read_namespace_id
from drover.temporal.failures import from_failure
from drover.temporal.ownership import NamespaceOwnership, RollCallStore

_TIMEOUT = timedelta(seconds=3)
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_KILLED = (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.TIMED_OUT)
# An API server holds an eviction for 0.5 s each time that it loses a race to update the pod's PDB.
IN_FLIGHT_GRACE = timedelta(seconds=3)


class OperationTracker:
    def __init__(self, client: Client, namespace_id: str, roll_calls: RollCallStore) -> None:
        self.ownership = NamespaceOwnership(namespace_id, roll_calls)
        self._client = client
        self.namespace_id = namespace_id

    @classmethod
    async def create(cls, client: Client, roll_calls: RollCallStore) -> "OperationTracker":
        return cls(client, await read_namespace_id(client), roll_calls)

    def with_namespace_id(self, operation: Operation) -> Operation:
        """Add the Temporal namespace's id, which a workflow does not know. Its first activity calls this."""
        self.ownership.require_not_taken_over()
        return operation.model_copy(update={"temporal": self.namespace_id})

    async def owns(self, operation: Operation) -> bool:
        """Whether the operation belongs to our Temporal namespace, or to one that a recovery has taken over."""
        return await self.ownership.owns_namespace(operation.temporal)

    async def was_taken_over(self, operation: Operation) -> bool:
        return operation.temporal != self.namespace_id and await self.owns(operation)

    async def require_same_namespace(self) -> None:
        """Raise if the Temporal namespace has been replaced, and this worker has not yet joined the new one."""
        if await read_namespace_id(self._client) != self.namespace_id:
            cause = "Temporal's namespace was lost, and this worker is about to join the new one."
            raise DroverError(Code.OPERATION_LOST, cause, transient=True)

    async def is_closed(self, operation: Operation) -> bool:
        """Whether the operation has ended. This is False if it is another Temporal namespace's, as we cannot tell."""
        return await self.owns(operation) and not await self.is_open_here(operation)

    async def is_open_here(self, operation: Operation) -> bool:
        if (latest := await self._describe(operation.workflow_id)) is None:
            await self.require_same_namespace()  # Not finding it in a different namespace would prove nothing.
            return False
        return latest.status in _OPEN and latest.raw_info.first_run_id == operation.run_id

    async def await_in_flight_calls(self, operation: Operation) -> None:
        """Wait for the last API calls of a terminated or timed-out operation to land. A cancelled one has waited."""
        run = await self._describe(operation.workflow_id, operation.run_id)
        if run and run.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
            run = await self._describe(operation.workflow_id)
        if run and run.status in _KILLED and run.close_time:
            remaining = run.close_time + IN_FLIGHT_GRACE - datetime.now(UTC)
            await asyncio.sleep(min(IN_FLIGHT_GRACE, remaining).total_seconds())

    async def is_running(self, workflow_id: str) -> bool:
        latest = await self._describe(workflow_id)
        return latest is not None and latest.status in _OPEN

    async def has_completed(self, workflow_id: str) -> bool:
        latest = await self._describe(workflow_id)
        return latest is not None and latest.status is WorkflowExecutionStatus.COMPLETED

    async def has_failed_within(self, workflow_id: str, period: timedelta) -> bool:
        latest = await self._describe(workflow_id)
        failed_at = latest.close_time if latest and latest.status is WorkflowExecutionStatus.FAILED else None
        return failed_at is not None and datetime.now(UTC) < failed_at + period

    async def failure_of(self, workflow_id: str) -> DroverError | None:
        """Return why the workflow's latest run failed, if it has."""
        latest = await self._describe(workflow_id)
        if latest and latest.status is WorkflowExecutionStatus.FAILED:
            try:
                await self._client.get_workflow_handle(workflow_id, run_id=latest.run_id).result(rpc_timeout=_TIMEOUT)
            except WorkflowFailureError as failure:
                return from_failure(failure)
        return None

    async def is_activity_current(self) -> bool:
        """Whether this attempt should go on. Check before stopping a pod: a cancel arrives only with a heartbeat."""
        self.ownership.require_not_taken_over()
        info = activity.info()
        run = await self._describe(info.workflow_id or "", info.workflow_run_id)
        if run is None or run.status is not WorkflowExecutionStatus.RUNNING:
            return False
        return not run.raw_description.workflow_extended_info.cancel_requested and any(
            (pending.activity_id, pending.attempt) == (info.activity_id, info.attempt)
            and pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            for pending in run.raw_description.pending_activities
        )

    async def require_activity_current(self, cause: str) -> None:
        """Raise unless this attempt should go on. The error is retryable, unless the operation was cancelled."""
        if not await self.is_activity_current():
            run = await self._describe(activity.info().workflow_id or "", activity.info().workflow_run_id)
            cancelled = run is not None and run.raw_description.workflow_extended_info.cancel_requested
            raise DroverError(Code.CANCELLED, cause, transient=not cancelled)

    async def wake(self, operation: Operation) -> None:
        """Send the operation its wake signal. If that fails, the periodic clean-up sends it again."""
        if await self.owns(operation):
            with suppress(RPCError):
                await self._client.get_workflow_handle(operation.workflow_id).signal(WAKE_SIGNAL, rpc_timeout=_TIMEOUT)

    async def _describe(self, workflow_id: str, run_id: str | None = None) -> WorkflowExecutionDescription | None:
        try:
            return await self._client.get_workflow_handle(workflow_id, run_id=run_id).describe(rpc_timeout=_TIMEOUT)
        except RPCError as error:
            if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):  # No run has this id.
                return None
            raise DroverError(Code.TEMPORAL_UNREACHABLE, f"Temporal does not answer: {error.message}.") from error
