"""Notices that the worker's Temporal namespace has been lost, and answers another Drover's roll call."""

import asyncio
import gc
from contextlib import suppress

import structlog
from temporalio.bridge.proto.workflow_activation import RemoveFromCache, WorkflowActivation, WorkflowActivationJob
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from activities.common.dependencies import Dependencies
from drover.kube.client import KubeClient
from drover.kube.recovery.roll_calls import RollCalls
from drover.model.common.errors import Code, DroverError
from drover.model.recovery.payloads import LOST_NAMESPACE_FIX
from drover.settings import Settings
from drover.temporal.connection import read_namespace_id, temporal_error
from drover.temporal.liveness import OperationTracker
from drover.temporal.ownership import ROLL_CALL_POLL_SECONDS
from drover.temporal.router import RouterClient
from workers.loops.sweep_schedule import sync_sweep_schedule

_NAMESPACE_CACHE_SECONDS = 3  # Temporal refreshes it every 2 seconds by default
log = structlog.get_logger()


async def until_namespace_is_lost(deps: Dependencies) -> None:
    """An outage is no loss: only Temporal's own answer shows one."""
    while True:
        await asyncio.sleep(ROLL_CALL_POLL_SECONDS)
        try:
            if await read_namespace_id(deps.temporal) != deps.liveness.namespace_id:
                break
        except DroverError as error:
            if error.code is Code.BAD_SETTINGS:  # Temporal has no namespace of that name any more
                break
    log.error("Temporal's namespace was lost", namespace_id=deps.liveness.namespace_id, way_out=LOST_NAMESPACE_FIX)


async def join_namespace(client: Client, kube: KubeClient, settings: Settings) -> OperationTracker:
    """Makes what the workers keep in Temporal. The id is read first, so that a loss meanwhile is noticed."""
    liveness = await OperationTracker.create(client, RollCalls(kube))
    try:
        await sync_sweep_schedule(client, settings)
    except RPCError as error:
        raise temporal_error(client.service_client.config.target_host, error) from error
    await RouterClient(client, settings.task_queue).ensure_running()
    return liveness


async def evict_cached_workflows(worker: Worker) -> None:
    """End the workflows that a worker which has shut down still has in its cache.

    The SDK expects the process to exit, and has no call for this. They would keep their memory, and when they were
    collected at last, their `finally` blocks could run in the thread of a live workflow.
    """
    cached = worker._workflow_worker._running_workflows if worker._workflow_worker else {}
    while cached:
        run_id, running = cached.popitem()
        eviction = WorkflowActivation(run_id=run_id, jobs=[WorkflowActivationJob(remove_from_cache=RemoveFromCache())])
        with suppress(RuntimeError):  # some of its tasks did not end
            await asyncio.to_thread(running.activate, eviction)
    gc.collect()


async def rejoin_namespace(client: Client, kube: KubeClient, settings: Settings) -> OperationTracker:
    """Waits for as long as it takes someone to create the namespace again."""
    said = ""
    while True:
        try:
            await read_namespace_id(client)
            # Until its cache is refreshed, Temporal takes the name for the old namespace. The Schedule would be made
            # there, and a poll would wait there for a minute.
            await asyncio.sleep(_NAMESPACE_CACHE_SECONDS)
            return await join_namespace(client, kube, settings)
        except DroverError as error:
            if said != (said := error.cause):
                log.warning("waiting for Temporal's namespace", cause=error.cause, way_out=error.way_out)
        await asyncio.sleep(ROLL_CALL_POLL_SECONDS)


async def answer_roll_call(deps: Dependencies) -> None:
    client, own = deps.temporal, deps.liveness.namespace_id
    call = await deps.roll_calls.read(own)
    deps.liveness.ownership.taken_over_by = call.taken_over_by
    if call.asked_at and not call.answered_by:
        with suppress(DroverError):  # a Drover whose Temporal is only out of reach is still alive
            if await read_namespace_id(client) != own:
                return
        await deps.roll_calls.answer(own, f"namespace {client.namespace} at {client.service_client.config.target_host}")


async def keep_answering_roll_calls(deps: Dependencies) -> None:
    said = ""
    while True:
        try:
            await answer_roll_call(deps)
        except DroverError as error:
            if not error.transient and said != (said := error.cause):
                log.warning("another Drover could not tell that this one is running", cause=error.cause)
        await asyncio.sleep(ROLL_CALL_POLL_SECONDS)
