"""The alert router's activities."""

import asyncio
import time

from temporalio import activity

from activities.alerts.route_batch import BatchRouter
from activities.common.dependencies import Activities, Dependencies
from drover.model.alerts.payloads import AlertBatch, FollowUps, OperationStart, RoutingResult
from drover.model.common.errors import DroverError
from drover.plan.alerts.follow_ups import is_start_still_needed
from drover.temporal.starting import start_operation

_QUIET_SECONDS, _QUIET_SECONDS_PER_NODE = 0.25, 0.005  # The next batch takes longer to arrive after a large one.
_LONGEST_YIELD_SECONDS = 20
_CONCURRENT_STARTS = 8


class AlertActivities(Activities):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._routings: set[BatchRouter] = set()
        self._quiet_from = 0.0

    @activity.defn(name="route_alerts")
    async def route_alerts(self, batch: AlertBatch) -> RoutingResult:
        self._routings.add(routing := BatchRouter(self._deps, batch))
        try:
            routed = await routing.run()
            await asyncio.gather(*map(self._start, routing.urgent_starts))
        finally:
            self._routings.remove(routing)
            if routing.held_node_count:
                self._quiet_from = time.monotonic() + _QUIET_SECONDS + _QUIET_SECONDS_PER_NODE * routing.held_node_count
        return routed

    @activity.defn(name="run_errands")
    async def run_follow_ups(self, follow_ups: FollowUps) -> None:
        """Send the notifications and start the operations. In a storm, cordoning more nodes comes first."""
        yield_until = time.monotonic() + _LONGEST_YIELD_SECONDS
        for message in follow_ups.messages:
            await self._deps.notifier.notify(message)
        for first in range(0, len(follow_ups.starts), _CONCURRENT_STARTS):
            while time.monotonic() < yield_until and self._is_holding():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.gather(*map(self._start, follow_ups.starts[first : first + _CONCURRENT_STARTS]))

    def _is_holding(self) -> bool:
        """Return whether alerts are cordoning nodes now. Other alerts, however many, delay no repair."""
        return time.monotonic() < self._quiet_from or any(routing.held_node_count for routing in self._routings)

    async def _start(self, start: OperationStart) -> None:
        deps = self._deps
        if not start.once:
            try:
                record = (await deps.nodes.read(start.node)).record
            except DroverError as error:
                if error.transient:
                    raise
                return
            if not is_start_still_needed(start, record):
                return
        await start_operation(deps.temporal, deps.settings.task_queue, start)
