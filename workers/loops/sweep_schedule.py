"""Keeps the Temporal Schedule of the health sweep as the settings say."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import temporalio.client as sdk
from temporalio.service import RPCError, RPCStatusCode

from drover.model.common.temporal_names import HEALTH_SWEEP
from drover.settings import Settings

_SHORTEST_CATCH_UP = timedelta(seconds=10)  # the server's


async def sync_sweep_schedule(client: sdk.Client, settings: Settings) -> None:
    """One that a person has paused stays paused."""
    health, name = settings.health, f"{settings.task_queue}-health-sweep"
    handle, interval = client.get_schedule_handle(name), health.sweep_interval
    if not (health.sweep and any(map(settings.has_agent, ["", *health.groups]))):
        try:
            await handle.delete()
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED):
                raise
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
