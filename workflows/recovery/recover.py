"""After Temporal's database or namespace is lost: takes over the marks that its operations left, and settles them."""

from typing import Any

from temporalio import workflow

from activities.recovery.takeover import Recovering
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import Mandate
from drover.model.common.temporal_names import RECOVER
from drover.model.common.text import fingerprint, some
from drover.model.recovery.payloads import Awaiting, RecoverRequest, RecoverResult
from workflows.common.calls import closing_step, step, stop_if_cancelled, watch
from workflows.common.runbook import Runbook, note_request, require_revision, this_operation


@workflow.defn(name=RECOVER)
class Recover(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> RecoverResult:
        with self.reporting_failure():
            self._request = request = RecoverRequest.parse(*arguments)
            self.state.summary, self.state.reason = "Recover the cluster", request.reason
            note_request(request, {})
            self._mandate = mandate = Mandate(operation=this_operation(), reason=request.reason, by=request.by)
            return await self.conduct(request, mandate, lambda: self._plan(dry_run=True), self._recover)

    async def _plan(self, *, dry_run: bool) -> RecoverResult:
        self.say("Planning", ["an answer from any other Drover whose marks are on the cluster"])
        request = self._request.model_copy(update={"dry_run": dry_run})
        result = await step(Recovering.plan_recovery, request, "Find other namespaces' marks, and ask who is running")
        self._mandate.revision = fingerprint(" ".join(result.taken))
        return result

    async def _recover(self) -> RecoverResult:
        result = await self._plan(dry_run=False)
        if refusal := result.refusal():
            raise refusal
        if taken := result.taken:
            require_revision(self._request, self._mandate)
            stop_if_cancelled()
            await closing_step(Recovering.take_over, taken, "Take the marks over")
            await self._await_clean_up(taken)
        return result

    async def _await_clean_up(self, taken: list[str]) -> None:
        awaiting = Awaiting(namespaces=taken, known=[], deadline=workflow.now() + self._request.timeout)
        self.say("Cleaning up")
        while left := await watch(Recovering.await_clean_up, awaiting, "Wait for the clean-up"):
            if workflow.now() >= awaiting.deadline:
                cause = f"The marks are taken over, but these were still there at the deadline: {some(left)}."
                way_out = "The workers keep trying, and their logs say what stops them. `drover recover` waits again."
                raise DroverError(Code.RECOVERY_UNFINISHED, cause, way_out)
            awaiting.known = left
            self.say("Cleaning up", left)
