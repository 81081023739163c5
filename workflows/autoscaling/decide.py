"""Decides which nodes the autoscaled groups need, and starts a request for each. It runs only when some are needed.

For groups that consolidate, it first starts the defragmentations that save a purchase or release underused nodes.
"""

from contextlib import suppress
from typing import Any

from temporalio import workflow

from activities.autoscaling.consolidate import ConsolidationActivities
from activities.autoscaling.decide import AutoscaleActivities
from drover.model.autoscaling.payloads import CONSOLIDATE_FIRST
from drover.model.common.errors import DroverError
from drover.model.common.results import Result
from drover.model.common.temporal_names import AUTOSCALE, BUY_NODES, DEFRAG_GROUP
from drover.model.common.text import pluralise
from drover.temporal.starting import TASK_TIMEOUT
from workflows.common.calls import run_shielded, start_and_leave
from workflows.common.runbook import current_operation
from workflows.common.status import StatusWorkflow


@workflow.defn(name=AUTOSCALE)
class Autoscale(StatusWorkflow):
    @workflow.run
    async def run(self, *arguments: Any) -> Result:
        with self.report_failures():
            # During an upgrade, an older worker may have begun a run with this input, and ignored it.
            if CONSOLIDATE_FIRST in arguments and workflow.patched("autoscale-consolidates"):
                await self._consolidate()
            decide = AutoscaleActivities.decide_and_record
            requests = await run_shielded(decide, current_operation(), "Decide what to buy")
            for request in requests:
                await start_and_leave(BUY_NODES, request, request.id, request.summary, TASK_TIMEOUT)
            self.set_status(message := f"Started {pluralise(len(requests), 'purchase')}.")
            return Result(message=message)

    async def _consolidate(self) -> None:
        """Start any defragmentations. A failure to decide must not keep nodes from being bought."""
        with suppress(DroverError):
            decide = ConsolidationActivities.decide_consolidation
            for start in await run_shielded(decide, current_operation(), "Decide which pods to move"):
                await start_and_leave(DEFRAG_GROUP, start.request, start.id, start.summary, TASK_TIMEOUT)
