"""The alert router's steps."""

import asyncio
import time

from temporalio import activity

from activities.alerts.route_batch import BatchRouter
from activities.common.dependencies import Activities, Dependencies
from drover.model.alerts.payloads import AlertBatch, FollowUps, OperationStart, RoutingResult
from drover.model.common.errors import DroverError
from drover.plan.alerts.follow_ups import is_start_still_needed
from drover.temporal.starting import start_operation

_QUIET_SECONDS, _QUIET_SECONDS_A_NODE = 0.25, 0.005  # the larger the batch, the longer until the next gets going
_LONGEST_YIELD_SECONDS = 20
_AT_ONCE = 8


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
                self._quiet_from = time.monotonic() + _QUIET_SECONDS + _QUIET_SECONDS_A_NODE * routing.held_node_count
        return routed

    @activity.defn(name="run_errands")
    async def run_errands(self, errands: FollowUps) -> None:
        """In a storm, holding the next node comes before starting the last one's drain."""
        patience = time.monotonic() + _LONGEST_YIELD_SECONDS
        for message in errands.messages:
            await self._deps.notifier.notify(message)
        for first in range(0, len(errands.starts), _AT_ONCE):
            while time.monotonic() < patience and self._is_holding():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.gather(*map(self._start, errands.starts[first : first + _AT_ONCE]))

    def _is_holding(self) -> bool:
        """Alerts that hold no node, however many, delay no repair."""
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
