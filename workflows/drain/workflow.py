"""Drains a node, and leaves it cordoned until `drover resume`."""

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
            title = f"{request.node} could not be drained"
            async with self.notify_on_failure(request, NotificationTopic.DRAIN_BLOCKED, title):
                return await self._drain(request)

    async def _drain(self, request: DrainNodeRequest) -> DrainResult:
        target = await self.find_node(request, "Drain")  # 1. Find the node, and wait for approval.
        drainer = NodeDrainer(self, target, request, DrainMode.NOTICE if request.notice else DrainMode.PLAIN)
        if request.dry_run:
            return self.conclude(request, target, await drainer.preview_result())
        await self.await_approval_if_required(request, target, drainer.preview_result)
        result = await drainer.run()  # Steps 2 to 6.
        result.message += f" It stays cordoned until `drover resume {request.node}`."
        return self.conclude(request, target, result)
