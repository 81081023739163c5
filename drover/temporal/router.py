"""A client for a task queue's alert router, which also starts the router if it is not running."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCStatusCode

from drover.model.alerts.alert import Alert
from drover.model.common.temporal_names import ALERT_ROUTER, ALERT_SIGNAL, router_id
from drover.temporal.connection import ignore_rpc_status, translate_rpc_errors
from drover.temporal.starting import TASK_TIMEOUT

_TIMEOUT = timedelta(seconds=4)  # Senders of alerts wait five seconds.
_ABNORMAL_ENDS = ("Terminated", "Canceled", "Failed", "TimedOut")


class HistorySize(NamedTuple):
    events: int
    size: int  # in bytes

    def reaches(self, limit: "HistorySize") -> bool:
        return self.events >= limit.events or self.size >= limit.size


class RouterClient:
    def __init__(self, client: Client, task_queue: str) -> None:
        self.id = router_id(task_queue)
        self._client = client
        self._task_queue = task_queue

    async def send(self, alerts: Sequence[Alert]) -> None:
        """Send the alerts in one signal, and return once Temporal has it."""
        await self.signal([alert.to_payload() for alert in alerts])

    async def signal(self, sent: list[dict[str, Any]]) -> None:
        await self._start(start_signal=ALERT_SIGNAL, start_signal_args=[sent])

    async def history_size(self) -> HistorySize:
        """Return the size of the run that the next signal would join."""
        with translate_rpc_errors(self._client), ignore_rpc_status(RPCStatusCode.NOT_FOUND):
            run = await self._client.get_workflow_handle(self.id).describe(rpc_timeout=_TIMEOUT)
            if run.status is WorkflowExecutionStatus.RUNNING:
                return HistorySize(run.history_length, run.raw_info.history_size_bytes)
        return HistorySize(0, 0)

    async def ended_runs(self, since: datetime, most: int) -> dict[str, datetime]:
        """Return the close time, by run id, of the latest runs that ended without continuing as new."""
        endings = " OR ".join(f"ExecutionStatus = '{status}'" for status in _ABNORMAL_ENDS)
        query = f"WorkflowType = '{ALERT_ROUTER}' AND ({endings}) AND CloseTime > '{since.isoformat()}'"
        query = f"WorkflowId = {json.dumps(self.id)} AND {query}"
        with translate_rpc_errors(self._client):
            runs = self._client.list_workflows(query, limit=most, rpc_timeout=_TIMEOUT)
            return {run.run_id: run.close_time async for run in runs if run.close_time}

    async def events_of(self, run_id: str) -> list[HistoryEvent]:
        """Return the run's history, which is empty if the run has been deleted."""
        with translate_rpc_errors(self._client), ignore_rpc_status(RPCStatusCode.NOT_FOUND):
            handle = self._client.get_workflow_handle(self.id, run_id=run_id)
            return [event async for event in handle.fetch_history_events()]
        return []

    async def ensure_running(self) -> None:
        """Start the router if it is not running, so that a plain signal, such as the UI sends, finds it."""
        await self._start()

    async def _start(self, **options: Any) -> None:
        with translate_rpc_errors(self._client):
            await self._client.start_workflow(
                ALERT_ROUTER,
                id=self.id,
                task_queue=self._task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=TASK_TIMEOUT,
                static_summary="Route alerts",
                rpc_timeout=_TIMEOUT,
                **options,
            )
