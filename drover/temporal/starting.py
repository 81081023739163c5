"""Starts the operations that no person asks for."""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from drover.model.alerts.payloads import OperationStart
from drover.model.common.text import as_summary
from drover.temporal.connection import translate_rpc_errors

_TIMEOUT = timedelta(seconds=10)
TASK_TIMEOUT = timedelta(seconds=5)  # how long a worker that was killed mid-decision holds an operation up


async def start_operation(client: Client, task_queue: str, start: OperationStart) -> None:
    """Not as the router's child, which would tie it to one of the router's runs. Safe to repeat."""
    await start_workflow(client, task_queue, start.type, start.id, start.input, start.summary, once=start.once)


async def start_workflow(
    client: Client,
    task_queue: str,
    runbook: str,
    workflow_id: str,
    request: object,
    summary: str,
    *,
    once: bool = True,
    within: timedelta = _TIMEOUT,
) -> None:
    """Does nothing while one runs under that id; and with `once`, if one ever has."""
    reuse = WorkflowIDReusePolicy.REJECT_DUPLICATE if once else WorkflowIDReusePolicy.ALLOW_DUPLICATE
    with translate_rpc_errors(client), suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            runbook,
            request,
            id=workflow_id,
            task_queue=task_queue,
            task_timeout=TASK_TIMEOUT,
            id_reuse_policy=reuse,
            static_summary=as_summary(summary),
            rpc_timeout=within,
        )
