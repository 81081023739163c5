"""The delete runbook. It releases a group's nodes and removes its pool, or refuses before changing anything."""

from typing import Any

from temporalio import workflow

from activities.scaling.delete import DeleteGroupActivities
from drover.model.common.errors import Code
from drover.model.common.temporal_names import DELETE_GROUP
from drover.model.common.text import join_some
from drover.model.drain.plan import blocked_error
from drover.model.scaling import lifecycle_payloads as payloads
from drover.model.scaling.lifecycle_payloads import EndPhaseInput, ScaleToZeroProgress, Transition
from drover.model.scaling.lifecycle_requests import DeleteRequest
from drover.model.scaling.lifecycle_results import MAX_BLOCKERS, DeletePlan, DeleteResult, VacatingPlan
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.continue_as_new import parse_run_input
from workflows.common.rollback import best_effort, rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import ScaleToZero, find_groups


@workflow.defn(name=DELETE_GROUP)
class DeleteGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DeleteResult:
        with self.report_failures():
            request, progress = parse_run_input(DeleteRequest, ScaleToZeroProgress, arguments)
            self.set_group_summary(request, f"Delete group {request.group}")
            if progress is None:
                progress = ScaleToZeroProgress(errand=await find_groups(request, [request.group], Transition.DELETE))
            self._request, self._progress = request, progress
            self._to_zero = ScaleToZero(self, request, progress, Transition.DELETE)
            return await self.preview_or_run(request, progress.errand, self._preview, self._delete)

    async def _delete(self) -> DeleteResult:
        progress, group, removed = self._progress, self._request.group, []
        plan = await self._to_zero.await_window_and_plan(self._plan_or_refuse) or DeletePlan()
        if plan.done:
            return DeleteResult(group=group, size=0, message=f"Group {group} has been deleted already.")
        async with rollback_on_failure(best_effort(self._undo)):
            # 1. Mark the group deleting.
            raise_if_cancelled()
            progress.errand = await run_shielded(DeleteGroupActivities.begin_deletion, self._input, "Mark it deleting")
            if not plan.forgets:
                # 2. Release every node.
                await self._to_zero.release_all(plan, before_releasing=self._require_unblocked)
                # 3. Remove the pool.
                removed = await self._remove_pools()
        # 4. Mark the group deleted.
        await run_shielded(DeleteGroupActivities.end_deletion, EndPhaseInput(errand=progress.errand), "Mark it deleted")
        released, pools = progress.total.released, f" Its cloud no longer has pool {join_some(removed)}."
        message = f"Group {group} is deleted. {progress.total.summary}{pools if removed else ''}"
        if plan.forgets:
            message = f"Group {group} is forgotten. No node and no machine was touched."
        return DeleteResult(
            group=group, size=0, released=released, removed_pools=removed, warnings=progress.warnings, message=message
        )

    @property
    def _input(self) -> payloads.DeleteInput:
        options = self._request.model_dump(include={"forget", "delete_adopted_pool"})
        return payloads.DeleteInput(**dict(self._to_zero.activity_input), **options)

    async def _preview(self) -> DeleteResult:
        plan = await run_activity(DeleteGroupActivities.plan_deletion, self._input, "Check that every node can go")
        return DeleteResult.preview(self._request.group, plan)

    async def _plan_or_refuse(self) -> DeletePlan:
        preview = await self._preview()
        if refusal := preview.refusal():
            raise refusal
        assert preview.plan
        return preview.plan

    async def _require_unblocked(self, plan: VacatingPlan) -> None:
        if plan.blocked_count:
            total = self._progress.total
            cause = f"Group {self._request.group} is not deleted, as not all its nodes can go. {total.summary}"
            error = blocked_error(Code.DELETE_BLOCKED, cause, self._progress.blockers(*plan.groups)[:MAX_BLOCKERS])
            error.details["released"] = total.released
            raise error

    async def _remove_pools(self) -> list[str]:
        self.set_status("Removing the pool", ["the cloud confirms that it is gone, usually within minutes"])
        deadline, adopted = self.start_deadline(self._request.timeout), self._request.delete_adopted_pool

        async def remove() -> list[str]:
            raise_if_cancelled()
            to_zero = self._to_zero.activity_input
            removal = payloads.RemovePoolsInput(order=to_zero, deadline=deadline(), delete_adopted_pool=adopted)
            return await run_shielded(DeleteGroupActivities.remove_pools, removal, "Remove the empty pool")

        return await self.run_when_not_halted(self._progress.errand, remove)

    async def _undo(self, why: str) -> str:
        self.set_status("Undoing")
        end = EndPhaseInput(errand=self._progress.errand, failure=why)
        return await run_shielded(DeleteGroupActivities.end_deletion, end, "Restore the group with its remaining nodes")
