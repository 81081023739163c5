"""The protect and unprotect runbooks. Nothing in Drover releases a node while it is protected."""

from typing import Any

from temporalio import workflow

from activities.nodes.protect import ProtectionActivities
from drover.model.common.requests import NodeRequest
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import PROTECT_NODE, UNPROTECT_NODE
from workflows.common.runbook import Runbook


@workflow.defn(name=PROTECT_NODE)
class ProtectNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.report_failures():
            request = NodeRequest.parse(*arguments)
            target = await self.find_node(request, "Protect")
            return await self.run_node_change(request, target, ProtectionActivities.protect, f"Protect {request.node}")


@workflow.defn(name=UNPROTECT_NODE)
class UnprotectNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.report_failures():
            request = NodeRequest.parse(*arguments)
            target = await self.find_node(request, "Unprotect")
            summary = f"Unprotect {request.node}"
            return await self.run_node_change(request, target, ProtectionActivities.unprotect, summary)
