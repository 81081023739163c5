"""The release runbook. The numbered comments are the steps in docs/runbooks/release.md."""

from typing import Any

from temporalio import workflow

from activities.nodes.release import ReleaseActivities
from drover.model.common.errors import Code, DroverError, ExitCode
from drover.model.common.notifications import NotificationTopic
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
            request = ReleaseRequest.parse(*arguments)
            self._target = target = await self.find_node(request, "Release")
            self._drainer = drainer = NodeDrainer(self, target, request, DrainMode.RELEASE)
            try:
                # 1. Find
                self._machine = await run_activity(ReleaseActivities.check_release, drainer.input, "Find the machine")
                return await self.preview_or_run(request, target, self._preview, self._release)
            except DroverError as error:
                failed = error.code.exit is ExitCode.FAILED and error.code not in (Code.NODE_GONE, Code.CANCELLED)
                if failed and request.idle_only and request.is_unattended:
                    title, group = f"{request.node} is idle, and could not be released", target.node.group
                    await self.notify(NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out, group)
                raise

    async def _release(self) -> DrainResult:
        drainer, node, machine = self._drainer, self._target.node.name, self._machine.id
        async with drainer.drained_node():  # 2. Drain. A failure in any later step rolls the drain back.
            self.set_status(f"Releasing machine {machine}", ["the cloud confirms that it is gone"])
            drainer.restart_timeout()
            await self.run_when_not_halted(self._target, self._commit_terminate_and_delete)  # Steps 3 to 5.
        moved = f" Before that, {drainer.summary}." if drainer.moves else ""
        return drainer.build_result(f"{node} is released: the cloud confirms that {machine} is gone.{moved}")

    async def _commit_terminate_and_delete(self) -> None:
        """Take steps 3 to 5, which are numbered in `release_machine`. As one activity, no cancel can separate them."""
        raise_if_cancelled()
        release = MachineInput(order=self._drainer.input_with_deadline(), machine=self._machine)
        await run_shielded(ReleaseActivities.release_machine, release, f"Release {self._machine.id} and its Node")

    async def _preview(self) -> DrainResult:
        outcome = f"Machine {self._machine.id} would be released, for good."
        return DrainResult.preview(await self._drainer.preview(), outcome)
