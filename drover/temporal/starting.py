"""Starts the workflows that Drover runs by itself, without a person's request."""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from drover.model.alerts.payloads import OperationStart
from drover.model.common.text import as_summary
from drover.temporal.connection import translate_rpc_errors

_TIMEOUT = timedelta(seconds=10)
TASK_TIMEOUT = timedelta(seconds=5)  # A worker that is killed during a workflow task delays its operation this long.


async def start_operation(client: Client, task_queue: str, start: OperationStart) -> None:
    """Start the operation on its own, since a child would be tied to one of the router's runs. Safe to repeat."""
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
    """Start the workflow, unless one with this id is running or, with `once`, has ever run."""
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
