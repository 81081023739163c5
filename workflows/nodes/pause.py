"""No new work lands on the node; running work stays."""

from typing import Any

from temporalio import workflow

from activities.nodes.pause import Holding
from drover.model.common.requests import NodeRequest
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import PAUSE_NODE
from workflows.common.runbook import Runbook


@workflow.defn(name=PAUSE_NODE)
class PauseNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.reporting_failure():
            request = NodeRequest.parse(*arguments)
            target = await self.find(request, "Pause")
            return await self.change_node(request, target, Holding.pause, f"Hold {request.node}")
