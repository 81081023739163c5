"""A connection to Temporal, and handles on the workflow runs that are started or found through it."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar
from uuid import uuid4

from temporalio import client as temporal
from temporalio.client import Client, WorkflowHandle
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from drover.model.common import temporal_names as names
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import NodeRequest, OperationRequest, Request
from drover.model.common.status import Status
from drover.model.common.temporal_names import STATUS_QUERY
from drover.model.common.text import as_summary
from drover.settings import Settings, load_settings
from drover.temporal.connection import connect, temporal_error, ui_link
from drover.temporal.starting import TASK_TIMEOUT

Answer = TypeVar("Answer")

CALL_TIMEOUT = timedelta(seconds=5)
QUERY_TIMEOUT = timedelta(seconds=2.5)
_STARTS_AT_ONCE = 16  # so that no start uses up its timeout while it queues behind the others


def request_options(request: OperationRequest) -> str:
    return f"{request.options_text}{' --require-approval' if request.require_approval else ''}".strip()


@dataclass
class WorkflowRun:
    """The latest run under a workflow id. With `first_run_id`, a cancel or an update reaches only that operation."""

    session: "TemporalSession"
    id: str
    started_here: bool = False  # this command started it
    withdrawn: bool = False  # this command is terminating it, because no worker picked it up
    first_run_id: str = ""

    @property
    def handle(self) -> WorkflowHandle[Any, Any]:
        return self.session.client.get_workflow_handle(self.id, first_execution_run_id=self.first_run_id or None)

    @property
    def link(self) -> str | None:
        return ui_link(self.session.settings, self.session.client, self.id)

    async def describe(self) -> temporal.WorkflowExecutionDescription | None:
        """Return the run's description, or None if there is no such workflow."""
        try:
            return await self.handle.describe(rpc_timeout=CALL_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return None

    async def running_options(self) -> str | None:
        """Return the options that a command started the run with, or None if it has ended or did not record them."""
        found = await self.describe()
        running = found and found.status is temporal.WorkflowExecutionStatus.RUNNING
        return await found.memo_value(names.OPTIONS_MEMO, None) if found and running else None

    async def status(self) -> Status | None:
        """Query the run's status. Return None if no worker answers."""
        try:
            async with asyncio.timeout(QUERY_TIMEOUT.total_seconds()):  # the SDK would retry for longer
                status: Status = await self.handle.query(STATUS_QUERY, result_type=Status, rpc_timeout=QUERY_TIMEOUT)
        except (RPCError, TimeoutError, temporal.WorkflowQueryFailedError):
            return None
        self.session.last_response_at = time.monotonic()
        return status

    async def result(self) -> Any:
        while True:
            try:
                answer = await self.handle.result()
            except RPCError as error:
                if error.status is RPCStatusCode.NOT_FOUND:
                    raise
                await asyncio.sleep(1)  # `wait_with_progress` reports the outage, and decides when to give up.
            else:
                self.session.last_response_at = self.session.last_completion_at = time.monotonic()
                return answer


@dataclass
class TemporalSession:
    settings: Settings
    client: Client
    last_completion_at: float = -math.inf  # the monotonic time at which an awaited run last finished
    last_response_at: float = -math.inf  # the same, or at which a worker last answered a query
    _starting: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_STARTS_AT_ONCE))

    @classmethod
    def run_command(cls, command: Callable[["TemporalSession"], Coroutine[Any, Any, Answer]]) -> Answer:
        async def connected() -> Answer:
            settings = load_settings()
            # The SDK's own log would write over the progress.
            session = cls(settings, await connect(runtime=Runtime(telemetry=TelemetryConfig(logging=None))))
            try:
                return await command(session)
            except RPCError as error:
                raise session.unreachable_error(error) from error

        return asyncio.run(connected())

    def run_for(self, verb: str, key: str) -> WorkflowRun:
        return WorkflowRun(self, names.operation_id(self.settings.task_queue, verb, key))

    async def start_or_attach(self, workflow_type: str, verb: str, request: OperationRequest) -> WorkflowRun:
        """Start the operation, or attach to the one that the same command started earlier."""
        run = self.run_for(verb, request.key)
        if request.dry_run:
            run.id = f"plan-{run.id}-{uuid4().hex[:6]}"
        try:
            return await self.start_with_id(run.id, workflow_type, verb, request)
        except WorkflowAlreadyStartedError:
            options = await run.running_options()
        if options not in (None, request_options(request)):
            way_out = f"Give those options to attach, or first `drover cancel {run.id}`."
            code = Code.GROUP_BUSY if request.default_field == "group" else Code.NODE_BUSY
            raise DroverError(code, f"{run.id} is running with other options: {options or 'none'}.", way_out)
        return run

    async def start_with_id(self, id: str, workflow_type: str, verb: str, request: OperationRequest) -> WorkflowRun:
        """Start the operation, and raise if a workflow with this id is running."""
        title = f"Dry run: {verb.title()}" if request.dry_run else verb.title()
        summary = f"{title} {request.subject}" + (f": {request.reason}" if request.reason else "")
        options = request_options(request)
        memo = {names.OPTIONS_MEMO: options, names.BY_MEMO: request.by, names.DRY_RUN_MEMO: request.dry_run}
        memo |= {names.NODE_MEMO: request.node} if isinstance(request, NodeRequest) else {}
        return await self._start(workflow_type, id, request, summary, memo)

    async def start_diagnosis(self) -> WorkflowRun:
        return await self.start_read(names.DIAGNOSE, "doctor", Request(), "Check for `drover doctor`")

    async def start_read(self, workflow_type: str, verb: str, request: Request, summary: str) -> WorkflowRun:
        """Start a read-only workflow under a unique id."""
        return await self._start(workflow_type, f"{verb}-{uuid4().hex[:12]}", request, summary, {})

    def unreachable_error(self, error: Exception) -> DroverError:
        return temporal_error(self.client.service_client.config.target_host, error)

    async def _start(
        self, workflow_type: str, workflow_id: str, request: Request, summary: str, memo: Mapping[str, object]
    ) -> WorkflowRun:
        async with self._starting:
            await self.client.start_workflow(
                workflow_type,
                request,
                id=workflow_id,
                task_queue=self.settings.task_queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=as_summary(summary),
                memo=memo,
                rpc_timeout=CALL_TIMEOUT,
            )
        return WorkflowRun(self, workflow_id, started_here=True)
