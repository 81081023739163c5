"""Takes over and cleans up the marks that operations left behind when Temporal's database or namespace was lost."""

from typing import Any

from temporalio import workflow

from activities.recovery.takeover import RecoveryActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import OperationContext
from drover.model.common.temporal_names import RECOVER
from drover.model.common.text import fingerprint, join_some
from drover.model.recovery.payloads import CleanUpWaitInput, RecoverRequest, RecoverResult
from workflows.common.calls import raise_if_cancelled, run_abandonable, run_activity, run_shielded
from workflows.common.runbook import Runbook, current_operation, record_request_memo, require_revision


@workflow.defn(name=RECOVER)
class Recover(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> RecoverResult:
        with self.report_failures():
            self._request = request = RecoverRequest.parse(*arguments)
            self.state.summary, self.state.reason = "Recover the cluster", request.reason
            record_request_memo(request, {})
            self._context = OperationContext(operation=current_operation(), reason=request.reason, by=request.by)
            return await self.preview_or_run(request, self._context, lambda: self._plan(dry_run=True), self._recover)

    async def _plan(self, *, dry_run: bool) -> RecoverResult:
        self.set_status("Planning", ["an answer from any other Drover whose marks are on the cluster"])
        request = self._request.model_copy(update={"dry_run": dry_run})
        summary = "Find the marks of other Temporal namespaces, and check whether their workers are running"
        result = await run_activity(RecoveryActivities.prepare_recovery, request, summary)
        self._context.revision = fingerprint(" ".join(result.taken_namespace_ids))
        return result

    async def _recover(self) -> RecoverResult:
        result = await self._plan(dry_run=False)
        if refusal := result.refusal():
            raise refusal
        if taken := result.taken_namespace_ids:
            require_revision(self._request, self._context)
            raise_if_cancelled()
            await run_shielded(RecoveryActivities.take_over, taken, "Take the marks over")
            await self._await_clean_up(taken)
        return result

    async def _await_clean_up(self, taken: list[str]) -> None:
        wait = CleanUpWaitInput(namespaces=taken, known=[], deadline=workflow.now() + self._request.timeout)
        self.set_status("Cleaning up")
        while left := await run_abandonable(RecoveryActivities.await_clean_up, wait, "Wait for the clean-up"):
            if workflow.now() >= wait.deadline:
                cause = f"The marks are taken over, but these were still there at the deadline: {join_some(left)}."
                way_out = "The workers keep trying, and their logs say what fails. Run `drover recover` to wait again."
                raise DroverError(Code.RECOVERY_UNFINISHED, cause, way_out)
            wait.known = left
            self.set_status("Cleaning up", left)
