"""Empties a node, gives its machine back to the cloud, and removes the Node."""

from typing import Any

from temporalio import workflow

from activities.nodes.release import Releasing
from drover.model.common.errors import Code, DroverError, Exit
from drover.model.common.notifications import Topic
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.drain.results import DrainResult
from drover.model.nodes.payloads import MachineStep
from drover.model.nodes.requests import ReleaseRequest
from workflows.common.calls import closing_step, step, stop_if_cancelled
from workflows.common.runbook import Runbook
from workflows.drain.drainer import Emptying


@workflow.defn(name=RELEASE_NODE)
class ReleaseNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.reporting_failure():
            self._request = request = ReleaseRequest.parse(*arguments)
            self._target = target = await self.find(request, "Release")
            self._emptying = Emptying(self, target, request)
            self._emptying.order.down_to = request.down_to
            self._emptying.order.idle_only, self._emptying.order.but_for = request.idle_only, request.but_for
            try:
                self._machine = await step(Releasing.check_release, self._emptying.order, "Find its machine")
                return await self.conduct(request, target, self._preview, self._release)
            except DroverError as error:
                broke = error.code.exit is Exit.FAILED and error.code not in (Code.NODE_GONE, Code.CANCELLED)
                if broke and request.idle_only and request.is_unattended:
                    title = f"{request.node} is idle, and could not be released"
                    await self.tell(Topic.NEEDS_PERSON, title, error.cause, error.way_out, target.node.group)
                raise

    async def _preview(self) -> DrainResult:
        ending = f"Machine {self._machine.id} would be released, for good."
        return DrainResult.preview(await self._emptying.preview(), ending)

    async def _release(self) -> DrainResult:
        emptying, node, machine = self._emptying, self._request.node, self._machine

        async def release() -> None:
            stop_if_cancelled()
            order = MachineStep(order=emptying.timed_order(), machine=machine)
            await closing_step(Releasing.release_machine, order, f"Release {machine.id}, and remove {node}")

        async with emptying.emptied():
            self.say(f"Releasing machine {machine.id}", ["the cloud confirms that it is gone"])
            emptying.start_clock()
            await self.unless_halted(self._target, release)
        moved = f" Before that, {emptying.summary}." if emptying.moves else ""
        message = f"{node} is released: the cloud confirms that {machine.id} is gone.{moved}"
        return emptying.result(NodeResult(node=node, message=""), message)
