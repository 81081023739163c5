"""Empties a node, gives its machine back to the cloud, and removes the Node."""

from typing import Any

from temporalio import workflow

from activities.nodes.release import ReleaseActivities
from drover.model.common.errors import Code, DroverError, ExitCode
from drover.model.common.notifications import NotificationTopic
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.drain.payloads import DrainMode
from drover.model.drain.results import DrainResult
from drover.model.nodes.payloads import MachineInput
from drover.model.nodes.requests import ReleaseRequest
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.drainer import NodeDrainer


@workflow.defn(name=RELEASE_NODE)
class ReleaseNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.report_failures():
            self._request = request = ReleaseRequest.parse(*arguments)
            self._target = target = await self.find_node(request, "Release")
            self._emptying = NodeDrainer(self, target, request, DrainMode.RELEASE)
            try:
                self._machine = await run_activity(
                    ReleaseActivities.check_release, self._emptying.input, "Find its machine"
                )
                return await self.preview_or_run(request, target, self._preview, self._release)
            except DroverError as error:
                broke = error.code.exit is ExitCode.FAILED and error.code not in (Code.NODE_GONE, Code.CANCELLED)
                if broke and request.idle_only and request.is_unattended:
                    title = f"{request.node} is idle, and could not be released"
                    await self.notify(
                        NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out, target.node.group
                    )
                raise

    async def _preview(self) -> DrainResult:
        ending = f"Machine {self._machine.id} would be released, for good."
        return DrainResult.preview(await self._emptying.preview(), ending)

    async def _release(self) -> DrainResult:
        emptying, node, machine = self._emptying, self._request.node, self._machine

        async def release() -> None:
            raise_if_cancelled()
            order = MachineInput(order=emptying.input_with_deadline(), machine=machine)
            await run_shielded(ReleaseActivities.release_machine, order, f"Release {machine.id}, and remove {node}")

        async with emptying.drained_node():
            self.set_status(f"Releasing machine {machine.id}", ["the cloud confirms that it is gone"])
            emptying.restart_timeout()
            await self.run_when_not_halted(self._target, release)
        moved = f" Before that, {emptying.summary}." if emptying.moves else ""
        message = f"{node} is released: the cloud confirms that {machine.id} is gone.{moved}"
        return emptying.build_result(NodeResult(node=node, message=""), message)
