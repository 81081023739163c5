"""Lifts the holds of a pause and of a finished drain."""

from typing import Any

from temporalio import workflow

from activities.nodes.pause import Holding
from drover.model.common.requests import NodeRequest
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import RESUME_NODE
from workflows.common.runbook import Runbook
from workflows.drain.surge import give_back


@workflow.defn(name=RESUME_NODE)
class ResumeNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.reporting_failure():
            request = NodeRequest.parse(*arguments)
            target = await self.find(request, "Resume")
            result = await self.change_node(request, target, Holding.resume, f"Lift the holds on {request.node}")
            if not request.dry_run:
                result.message = f"{result.message} {await give_back(target, result.surge)}".strip()
            return result
