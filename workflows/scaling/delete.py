"""Drains and releases a group's nodes and removes its pool; or refuses, before anything is changed."""

from typing import Any

from temporalio import workflow

from activities.scaling.delete import Deleting
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DELETE_GROUP
from drover.model.common.text import some
from drover.model.drain.plan import blocked
from drover.model.scaling.lifecycle_payloads import DeleteOrder, PhaseEnd, Removal, Vacated
from drover.model.scaling.lifecycle_requests import DeleteRequest
from drover.model.scaling.lifecycle_results import MOST_BLOCKERS, DeletePlan, DeleteResult, VacatingPlan
from workflows.common.calls import closing_step, step, stop_if_cancelled
from workflows.common.continue_as_new import read_input
from workflows.common.rollback import undoing
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import GroupEmptying, find_groups


@workflow.defn(name=DELETE_GROUP)
class DeleteGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DeleteResult:
        with self.reporting_failure():
            request, done = read_input(DeleteRequest, Vacated, arguments)
            self._request = request
            self.describe_groups(request, f"Delete group {request.group}")
            done = done or Vacated(errand=await find_groups(request, [request.group]))
            self._emptying = GroupEmptying(self, request, done, "Deleting its group")
            return await self.conduct(request, done.errand, self._preview, self._delete)

    @property
    def _order(self) -> DeleteOrder:
        flags = self._request.model_dump(include={"forget", "delete_adopted_pool"})
        return DeleteOrder(**dict(self._emptying.order), **flags)

    async def _plan(self) -> DeletePlan:
        return await step(Deleting.plan_deletion, self._order, "See whether every node can go")

    async def _preview(self) -> DeleteResult:
        return DeleteResult.preview(self._request.group, await self._plan())

    async def _unrefused_plan(self) -> DeletePlan:
        plan = await self._plan()
        if refusal := DeleteResult.preview(self._request.group, plan).refusal():
            raise refusal
        return plan

    async def _delete(self) -> DeleteResult:
        emptying, group = self._emptying, self._request.group
        plan = await emptying.first_plan(self._unrefused_plan) or DeletePlan()
        if plan.done:
            return DeleteResult(group=group, size=0, message=f"Group {group} has been deleted already.")
        async with undoing(self._undo):
            stop_if_cancelled()
            emptying.done.errand = await closing_step(Deleting.begin_deletion, self._order, "Mark the group deleting")
            removed = [] if plan.forgets else await self._remove(plan)
        await closing_step(Deleting.end_deletion, PhaseEnd(errand=emptying.done.errand), "Mark the group deleted")
        pools = f" Its cloud no longer has pool {some(removed)}." if removed else ""
        what = "forgotten. No node and no machine was touched." if plan.forgets else f"deleted. {emptying.words}{pools}"
        return DeleteResult(
            group=group,
            size=0,
            released=emptying.released,
            removed_pools=removed,
            warnings=emptying.done.warnings,
            message=f"Group {group} is {what}",
        )

    async def _remove(self, plan: DeletePlan) -> list[str]:
        await self._emptying.empty(plan, self._require_unblocked)
        self.say("Removing the pool", ["the cloud confirms that it is gone, usually within minutes"])
        deadline = self.deadline(self._request.timeout)

        async def remove() -> list[str]:
            stop_if_cancelled()
            removal = Removal(order=self._emptying.order, deadline=deadline())
            removal.delete_adopted_pool = self._request.delete_adopted_pool
            return await closing_step(Deleting.remove_pools, removal, "Remove the empty pool")

        return await self.unless_halted(self._emptying.done.errand, remove)

    async def _require_unblocked(self, plan: VacatingPlan) -> None:
        emptying = self._emptying
        if any(each.blocked for each in plan.groups):
            cause = f"Group {self._request.group} is not deleted, as not all its nodes can go. {emptying.words}"
            reasons = [why for each in plan.groups for why in emptying.why_left(each)]
            error = blocked(Code.DELETE_BLOCKED, cause, reasons[:MOST_BLOCKERS])
            error.details["released"] = emptying.released
            raise error

    async def _undo(self, why: str) -> str:
        self.say("Undoing")
        end = PhaseEnd(errand=self._emptying.done.errand, failure=why)
        try:
            return await closing_step(Deleting.end_deletion, end, "Return the group, with the nodes that it still has")
        except DroverError as error:
            return f"The undo failed too, and a worker will keep trying it: {error.cause}"
