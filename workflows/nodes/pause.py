"""The pause runbook keeps new pods off a node. The resume runbook lifts a pause, or the hold that a drain left."""

from typing import Any

from temporalio import workflow

from activities.nodes.pause import PauseActivities
from drover.model.common.requests import NodeRequest
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import PAUSE_NODE, RESUME_NODE
from workflows.common.runbook import Runbook
from workflows.drain.surge import release_surge_node


@workflow.defn(name=PAUSE_NODE)
class PauseNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.report_failures():
            request = NodeRequest.parse(*arguments)
            target = await self.find_node(request, "Pause")
            return await self.run_node_change(request, target, PauseActivities.pause, f"Hold {request.node}")


@workflow.defn(name=RESUME_NODE)
class ResumeNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.report_failures():
            request = NodeRequest.parse(*arguments)
            target = await self.find_node(request, "Resume")
            result = await self.run_node_change(request, target, PauseActivities.resume, f"Resume {request.node}")
            if not request.dry_run:
                result.message = f"{result.message} {await release_surge_node(target, result.surge)}".strip()
            return result
