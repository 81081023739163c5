"""Decides which nodes the autoscaled groups need, and starts a request for each. It runs only when some are needed."""

from typing import Any

from temporalio import workflow

from activities.autoscaling.decide import AutoscaleActivities
from drover.model.common.results import Result
from drover.model.common.temporal_names import AUTOSCALE, BUY_NODES
from drover.model.common.text import as_summary, pluralise
from drover.temporal.starting import TASK_TIMEOUT
from workflows.common.calls import run_shielded
from workflows.common.runbook import current_operation
from workflows.common.status import StatusWorkflow


@workflow.defn(name=AUTOSCALE)
class Autoscale(StatusWorkflow):
    @workflow.run
    async def run(self, *_: Any) -> Result:
        with self.report_failures():
            decide = AutoscaleActivities.decide_and_record
            requests = await run_shielded(decide, current_operation(), "Decide what to buy")
            for request in requests:
                await workflow.start_child_workflow(
                    BUY_NODES,
                    request,
                    id=request.id,
                    static_summary=as_summary(request.summary),
                    task_timeout=TASK_TIMEOUT,
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
                )
            self.set_status(message := f"Started {pluralise(len(requests), 'purchase')}.")
            return Result(message=message)
