"""Drains and releases a group's nodes and removes its pool; or refuses, before anything is changed."""

from typing import Any

from temporalio import workflow

from activities.scaling.delete import DeleteGroupActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DELETE_GROUP
from drover.model.common.text import join_some
from drover.model.drain.plan import blocked_error
from drover.model.scaling.lifecycle_payloads import DeleteInput, EndPhaseInput, RemovePoolsInput, ScaleToZeroProgress
from drover.model.scaling.lifecycle_requests import DeleteRequest
from drover.model.scaling.lifecycle_results import MAX_BLOCKERS, DeletePlan, DeleteResult, VacatingPlan
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.continue_as_new import parse_run_input
from workflows.common.rollback import rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import ScaleToZero, find_groups


@workflow.defn(name=DELETE_GROUP)
class DeleteGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DeleteResult:
        with self.report_failures():
            request, done = parse_run_input(DeleteRequest, ScaleToZeroProgress, arguments)
            self._request = request
            self.set_group_summary(request, f"Delete group {request.group}")
            done = done or ScaleToZeroProgress(errand=await find_groups(request, [request.group]))
            self._emptying = ScaleToZero(self, request, done, "Deleting its group")
            return await self.preview_or_run(request, done.errand, self._preview, self._delete)

    @property
    def _order(self) -> DeleteInput:
        flags = self._request.model_dump(include={"forget", "delete_adopted_pool"})
        return DeleteInput(**dict(self._emptying.activity_input), **flags)

    async def _plan(self) -> DeletePlan:
        return await run_activity(DeleteGroupActivities.plan_deletion, self._order, "See whether every node can go")

    async def _preview(self) -> DeleteResult:
        return DeleteResult.preview(self._request.group, await self._plan())

    async def _unrefused_plan(self) -> DeletePlan:
        plan = await self._plan()
        if refusal := DeleteResult.preview(self._request.group, plan).refusal():
            raise refusal
        return plan

    async def _delete(self) -> DeleteResult:
        emptying, group = self._emptying, self._request.group
        plan = await emptying.plan_within_window(self._unrefused_plan) or DeletePlan()
        if plan.done:
            return DeleteResult(group=group, size=0, message=f"Group {group} has been deleted already.")
        async with rollback_on_failure(self._undo):
            raise_if_cancelled()
            emptying.progress.errand = await run_shielded(
                DeleteGroupActivities.begin_deletion, self._order, "Mark the group deleting"
            )
            removed = [] if plan.forgets else await self._remove(plan)
        await run_shielded(
            DeleteGroupActivities.end_deletion, EndPhaseInput(errand=emptying.progress.errand), "Mark the group deleted"
        )
        pools = f" Its cloud no longer has pool {join_some(removed)}." if removed else ""
        what = (
            "forgotten. No node and no machine was touched." if plan.forgets else f"deleted. {emptying.summary}{pools}"
        )
        return DeleteResult(
            group=group,
            size=0,
            released=emptying.released,
            removed_pools=removed,
            warnings=emptying.progress.warnings,
            message=f"Group {group} is {what}",
        )

    async def _remove(self, plan: DeletePlan) -> list[str]:
        await self._emptying.release_all(plan, self._require_unblocked)
        self.set_status("Removing the pool", ["the cloud confirms that it is gone, usually within minutes"])
        deadline = self.start_deadline(self._request.timeout)

        async def remove() -> list[str]:
            raise_if_cancelled()
            removal = RemovePoolsInput(order=self._emptying.activity_input, deadline=deadline())
            removal.delete_adopted_pool = self._request.delete_adopted_pool
            return await run_shielded(DeleteGroupActivities.remove_pools, removal, "Remove the empty pool")

        return await self.run_when_not_halted(self._emptying.progress.errand, remove)

    async def _require_unblocked(self, plan: VacatingPlan) -> None:
        emptying = self._emptying
        if any(each.blocked for each in plan.groups):
            cause = f"Group {self._request.group} is not deleted, as not all its nodes can go. {emptying.summary}"
            reasons = [why for each in plan.groups for why in emptying.remaining_blockers(each)]
            error = blocked_error(Code.DELETE_BLOCKED, cause, reasons[:MAX_BLOCKERS])
            error.details["released"] = emptying.released
            raise error

    async def _undo(self, why: str) -> str:
        self.set_status("Undoing")
        end = EndPhaseInput(errand=self._emptying.progress.errand, failure=why)
        try:
            return await run_shielded(
                DeleteGroupActivities.end_deletion, end, "Return the group, with the nodes that it still has"
            )
        except DroverError as error:
            return f"The undo failed too, and a worker will keep trying it: {error.cause}"
