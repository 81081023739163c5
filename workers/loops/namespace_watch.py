"""Joins a Temporal namespace, notices when that namespace is lost, and joins the one that replaces it."""

import asyncio

import structlog
from temporalio.client import Client

from activities.common.dependencies import Dependencies
from drover.kube.client import KubeClient
from drover.kube.recovery.roll_calls import RollCalls
from drover.model.common.errors import Code, DroverError
from drover.model.recovery.payloads import LOST_NAMESPACE_FIX
from drover.settings import Settings
from drover.temporal.connection import read_namespace_id, translate_rpc_errors
from drover.temporal.liveness import OperationTracker
from drover.temporal.ownership import ROLL_CALL_POLL_SECONDS
from drover.temporal.router import RouterClient
from workers.loops.sweep_schedule import sync_sweep_schedule

_NAMESPACE_CACHE_SECONDS = 3  # Temporal refreshes its namespace cache every 2 seconds by default.
log = structlog.get_logger()


async def until_namespace_is_lost(deps: Dependencies) -> None:
    """Return when Temporal says that the namespace is gone or has been replaced. An outage does not count."""
    while True:
        await asyncio.sleep(ROLL_CALL_POLL_SECONDS)
        try:
            if await read_namespace_id(deps.temporal) != deps.liveness.namespace_id:
                break
        except DroverError as error:
            if error.code is Code.BAD_SETTINGS:  # Temporal no longer has a namespace of that name.
                break
    log.error("Temporal's namespace was lost", namespace_id=deps.liveness.namespace_id, way_out=LOST_NAMESPACE_FIX)


async def join_namespace(client: Client, kube: KubeClient, settings: Settings) -> OperationTracker:
    """Create the sweep's Schedule and the alert router. The id is read first, so that a loss meanwhile is noticed."""
    liveness = await OperationTracker.create(client, RollCalls(kube))
    with translate_rpc_errors(client):
        await sync_sweep_schedule(client, settings)
    await RouterClient(client, settings.task_queue).ensure_running()
    return liveness


async def rejoin_namespace(client: Client, kube: KubeClient, settings: Settings) -> OperationTracker:
    """Wait for as long as it takes someone to create the namespace again, and then join it."""
    last_cause = ""
    while True:
        try:
            await read_namespace_id(client)
            # Until its cache is refreshed, Temporal resolves the name to the old namespace. The Schedule would be
            # created there, and a poll would wait there for a minute.
            await asyncio.sleep(_NAMESPACE_CACHE_SECONDS)
            return await join_namespace(client, kube, settings)
        except DroverError as error:
            if error.cause != last_cause:
                log.warning("waiting for Temporal's namespace", cause=error.cause, way_out=error.way_out)
                last_cause = error.cause
        await asyncio.sleep(ROLL_CALL_POLL_SECONDS)
