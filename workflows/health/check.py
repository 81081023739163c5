"""Runs a node's health checks now."""

from typing import Any

from temporalio import workflow

from activities.health.checks import HealthCheckActivities
from drover.model.common.temporal_names import CHECK_NODE
from drover.model.health.payloads import CheckRequest, HealthCheckInput, NodeHealth
from workflows.common.calls import run_activity
from workflows.common.runbook import Runbook


@workflow.defn(name=CHECK_NODE)
class CheckNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeHealth:
        with self.report_failures():
            request = CheckRequest.parse(*arguments)
            target = await self.find_node(request, "Check")

            async def check(*, dry_run: bool) -> NodeHealth:
                self.set_status("Checking", [f"the agent of {request.node} answers"])
                checks = HealthCheckInput(target=target, only=request.only, dry_run=dry_run)
                return await run_activity(HealthCheckActivities.check_node, checks, f"Run the checks of {request.node}")

            return await self.preview_or_run(request, target, lambda: check(dry_run=True), lambda: check(dry_run=False))
