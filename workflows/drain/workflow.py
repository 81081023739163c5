"""Drains a node, and leaves it cordoned until `drover resume`. The numbers are the steps in docs/runbooks/drain.md."""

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
        target = await self.find_node(request, "Drain")  # 1. Find
        drainer = NodeDrainer(self, target, request, DrainMode.NOTICE if request.notice else DrainMode.PLAIN)
        if request.dry_run:
            return self.conclude(request, target, await drainer.preview_result())
        await self.await_approval_if_required(request, target, drainer.preview_result)
        async with drainer.roll_back_on_failure():  # `NodeDrainer.drained_node` takes steps 2 to 5 for other runbooks.
            await drainer.admission.admit()  # 2. Plan, and 3. Cordon
            await drainer.admission.queue_for_slot()  # 4. Queue
            await drainer.move_pods()  # 5. Move
            result = await drainer.finish()  # 6. Report
        result.message += f" It stays cordoned until `drover resume {request.node}`."
        return self.conclude(request, target, result)
