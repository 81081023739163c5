"""Runs a node's health checks now."""

from typing import Any

from temporalio import workflow

from activities.health.checks import Examining
from drover.model.common.temporal_names import CHECK_NODE
from drover.model.health.payloads import CheckRequest, Examination, NodeHealth
from workflows.common.calls import step
from workflows.common.runbook import Runbook


@workflow.defn(name=CHECK_NODE)
class CheckNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeHealth:
        with self.reporting_failure():
            request = CheckRequest.parse(*arguments)
            target = await self.find(request, "Check")

            async def check(*, dry_run: bool) -> NodeHealth:
                self.say("Checking", [f"the agent of {request.node} answers"])
                examination = Examination(target=target, only=request.only, dry_run=dry_run)
                return await step(Examining.check_node, examination, f"Run the checks of {request.node}")

            return await self.conduct(request, target, lambda: check(dry_run=True), lambda: check(dry_run=False))
