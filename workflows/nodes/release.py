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
            try:
                return await self._release(request)
            except DroverError as error:
                failed = error.code.exit is ExitCode.FAILED and error.code not in (Code.NODE_GONE, Code.CANCELLED)
                if failed and request.idle_only and request.is_unattended:
                    title, group = f"{request.node} is idle, and could not be released", target.node.group
                    await self.notify(NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out, group)
                raise

    async def _release(self, request: ReleaseRequest) -> DrainResult:
        target = self._target
        self._drainer = drainer = NodeDrainer(self, target, request, DrainMode.RELEASE)
        # 1. Find
        self._machine = machine = await run_activity(ReleaseActivities.check_release, drainer.input, "Find the machine")
        if request.dry_run:
            return self.conclude(request, target, await self._preview())
        await self.await_approval_if_required(request, target, self._preview)
        # 2. Drain. A later failure undoes the drain, unless the cloud has accepted the release.
        async with drainer.drained_node():
            self.set_status(f"Releasing machine {machine.id}", ["the cloud confirms that it is gone"])
            drainer.restart_timeout()
            # 3. Commit, 4. Terminate and 5. Delete
            await self.run_when_not_halted(target, self._commit_terminate_and_delete)
        moved = f" Before that, {drainer.summary}." if drainer.moves else ""
        message = f"{target.node.name} is released: the cloud confirms that {machine.id} is gone.{moved}"
        return self.conclude(request, target, drainer.build_result(message))

    async def _commit_terminate_and_delete(self) -> None:
        """Take steps 3 to 5, which are numbered in `release_machine`. As one activity, no cancel can separate them."""
        raise_if_cancelled()
        release = MachineInput(order=self._drainer.input_with_deadline(), machine=self._machine)
        await run_shielded(ReleaseActivities.release_machine, release, f"Release {self._machine.id} and its Node")

    async def _preview(self) -> DrainResult:
        outcome = f"Machine {self._machine.id} would be released, for good."
        return DrainResult.preview(await self._drainer.preview(), outcome)
