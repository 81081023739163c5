"""Keeps the health sweep's Temporal Schedule in line with the settings."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import temporalio.client as sdk
from temporalio.service import RPCStatusCode

from drover.model.common.temporal_names import HEALTH_SWEEP
from drover.settings import Settings
from drover.temporal.connection import ignore_rpc_status

_SHORTEST_CATCH_UP = timedelta(seconds=10)  # The Temporal server allows no shorter window.


async def sync_sweep_schedule(client: sdk.Client, settings: Settings) -> None:
    """Create, update or delete the Schedule. If a person has paused it, it stays paused."""
    health, name = settings.health, f"{settings.task_queue}-health-sweep"
    handle, interval = client.get_schedule_handle(name), health.sweep_interval
    if not (health.sweep and any(map(settings.has_agent, ["", *health.groups]))):
        with ignore_rpc_status(RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED):
            await handle.delete()
        return
    # A run that outlived its interval would make the Schedule skip the next.
    action = sdk.ScheduleActionStartWorkflow(
        HEALTH_SWEEP, {}, id=name, task_queue=settings.task_queue, execution_timeout=interval * 0.9
    )
    spec = sdk.ScheduleSpec(intervals=[sdk.ScheduleIntervalSpec(every=interval)])
    wanted = sdk.Schedule(action, spec, sdk.SchedulePolicy(catchup_window=max(interval, _SHORTEST_CATCH_UP)))
    with suppress(sdk.ScheduleAlreadyRunningError):
        await client.create_schedule(name, wanted)
        return
    await handle.update(lambda found: sdk.ScheduleUpdate(replace(wanted, state=found.description.schedule.state)))
