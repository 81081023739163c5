"""Empties a node, and keeps it held until `resume`."""

from typing import Any

from temporalio import workflow

from drover.model.common.notifications import NotificationTopic
from drover.model.common.temporal_names import DRAIN_NODE
from drover.model.drain.payloads import DrainMode
from drover.model.drain.requests import DrainNodeRequest
from drover.model.drain.results import DrainResult
from workflows.common.runbook import Runbook
from workflows.drain.drainer import NodeDrainer


@workflow.defn(name=DRAIN_NODE)
class DrainNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.report_failures():
            request = DrainNodeRequest.parse(*arguments)
            async with self.notify_on_failure(
                request, NotificationTopic.DRAIN_BLOCKED, f"{request.node} could not be drained"
            ):
                return await self._drain(request)

    async def _drain(self, request: DrainNodeRequest) -> DrainResult:
        target = await self.find_node(request, "Drain")
        emptying = NodeDrainer(self, target, request, DrainMode.NOTICE if request.notice else DrainMode.PLAIN)

        async def preview() -> DrainResult:
            return DrainResult.preview(await emptying.preview())

        async def drain() -> DrainResult:
            result = await emptying.run()
            result.message += f" It stays cordoned until `drover resume {request.node}`."
            return result

        return await self.preview_or_run(request, target, preview, drain)
