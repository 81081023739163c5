"""No new work lands on the node; running work stays."""

from typing import Any

from temporalio import workflow

from activities.nodes.pause import PauseActivities
from drover.model.common.requests import NodeRequest
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import PAUSE_NODE
from workflows.common.runbook import Runbook


@workflow.defn(name=PAUSE_NODE)
class PauseNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.report_failures():
            request = NodeRequest.parse(*arguments)
            target = await self.find_node(request, "Pause")
            return await self.run_node_change(request, target, PauseActivities.pause, f"Hold {request.node}")
