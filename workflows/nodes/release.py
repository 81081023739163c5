"""The release runbook. The numbered comments are the steps in docs/runbooks/release.md."""

from typing import Any

from temporalio import workflow

from activities.nodes.release import ReleaseActivities
from drover.model.common.errors import Code, DroverError, ExitCode
from drover.model.common.notifications import NotificationTopic
from drover.model.common.payloads import NodeTarget
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.drain.payloads import DrainMode
from drover.model.drain.results import DrainResult
from drover.model.nodes.payloads import MachineInput
from drover.model.nodes.record import MachineRef
from drover.model.nodes.requests import ReleaseRequest
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.drainer import NodeDrainer


@workflow.defn(name=RELEASE_NODE)
class ReleaseNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.report_failures():
            request = ReleaseRequest.parse(*arguments)
            target = await self.find_node(request, "Release")
            try:
                return await self._release(request, target)
            except DroverError as error:
                failed = error.code.exit is ExitCode.FAILED and error.code not in (Code.NODE_GONE, Code.CANCELLED)
                if failed and request.idle_only and request.is_unattended:
                    title, group = f"{request.node} is idle, and could not be released", target.node.group
                    await self.notify(NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out, group)
                raise

    async def _release(self, request: ReleaseRequest, target: NodeTarget) -> DrainResult:
        node, drainer = request.node, NodeDrainer(self, target, request, DrainMode.RELEASE)
        machine = await run_activity(ReleaseActivities.check_release, drainer.input, "Find the machine")  # 1. Find

        async def preview() -> DrainResult:
            return DrainResult.preview(await drainer.preview(), f"Machine {machine.id} would be released, for good.")

        async def drain_and_terminate() -> DrainResult:
            async with drainer.drained_node():  # 2. Drain. A failure in any later step rolls the drain back.
                self.set_status(f"Releasing machine {machine.id}", ["the cloud confirms that it is gone"])
                drainer.restart_timeout()
                # 3. Commit, 4. Terminate and 5. Delete are one activity, which a cancel does not interrupt.
                await self.run_when_not_halted(target, lambda: _release_machine(drainer, machine))
            moved = f" Before that, {drainer.summary}." if drainer.moves else ""
            message = f"{node} is released: the cloud confirms that {machine.id} is gone.{moved}"
            return drainer.build_result(NodeResult(node=node, message=""), message)

        return await self.preview_or_run(request, target, preview, drain_and_terminate)


async def _release_machine(drainer: NodeDrainer, machine: MachineRef) -> None:
    raise_if_cancelled()
    release = MachineInput(order=drainer.input_with_deadline(), machine=machine)
    await run_shielded(ReleaseActivities.release_machine, release, f"Release {machine.id}, and remove its Node")
