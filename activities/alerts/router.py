"""The alert router's steps."""

import asyncio
import time

from temporalio import activity

from activities.alerts.route_batch import BatchRouting
from activities.common.context import Tools
from drover.model.alerts.payloads import Batch, Errands, Routed, Start
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import RECALL_NODE
from drover.model.nodes.record import HoldKind, NodeRecord
from drover.temporal.starting import start_operation

_QUIET_SECONDS, _QUIET_SECONDS_A_NODE = 0.25, 0.005  # the larger the batch, the longer until the next gets going
_LONGEST_YIELD_SECONDS = 20
_AT_ONCE = 8


class Alerting:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._routings: set[BatchRouting] = set()
        self._quiet_from = 0.0

    @activity.defn(name="route_alerts")
    async def route_alerts(self, batch: Batch) -> Routed:
        self._routings.add(routing := BatchRouting(self._tools, batch))
        try:
            routed = await routing.run()
            await asyncio.gather(*map(self._start, routing.at_once))
        finally:
            self._routings.remove(routing)
            if routing.holding:
                self._quiet_from = time.monotonic() + _QUIET_SECONDS + _QUIET_SECONDS_A_NODE * routing.holding
        return routed

    @activity.defn(name="run_errands")
    async def run_errands(self, errands: Errands) -> None:
        """In a storm, holding the next node comes before starting the last one's drain."""
        patience = time.monotonic() + _LONGEST_YIELD_SECONDS
        for message in errands.messages:
            await self._tools.teller.tell(message)
        for first in range(0, len(errands.starts), _AT_ONCE):
            while time.monotonic() < patience and self._is_holding():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.gather(*map(self._start, errands.starts[first : first + _AT_ONCE]))

    def _is_holding(self) -> bool:
        """Alerts that hold no node, however many, delay no repair."""
        return time.monotonic() < self._quiet_from or any(routing.holding for routing in self._routings)

    async def _start(self, start: Start) -> None:
        tools = self._tools
        if not start.once:
            try:
                record = (await tools.nodes.read(start.node)).record
            except DroverError as error:
                if error.transient:
                    raise
                return
            if not is_still_needed(start, record):
                return
        await start_operation(tools.temporal, tools.settings.task_queue, start)


def is_still_needed(start: Start, record: NodeRecord) -> bool:
    """The id of a recall, or of a notice's drain, is used again, so only the Node can tell a repeated start."""
    if start.type == RECALL_NODE:
        return record.recall is not None and record.recall.operation.is_unstarted
    notice = record.hold(HoldKind.NOTICE)
    drains = (entry for entry in record.history if (entry.workflow_id, entry.action) == (start.id, "drained"))
    return notice is not None and all(drain.at < notice.since for drain in drains)
