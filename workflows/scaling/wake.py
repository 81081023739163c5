"""The wake runbook. It scales hibernated groups back to their sizes, and resumes their suspended jobs."""

from typing import Any

from temporalio import workflow

from activities.scaling.hibernate import HibernationActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import WAKE_GROUPS
from drover.model.common.text import dollars, join_some, pluralise
from drover.model.groups.payloads import GroupInput
from drover.model.scaling.lifecycle_payloads import EndPhaseInput, Transition
from drover.model.scaling.lifecycle_requests import WakeRequest
from drover.model.scaling.lifecycle_results import Waker, WakeResult
from workflows.common.calls import gather_failures, raise_if_cancelled, run_activity, run_shielded
from workflows.common.rollback import best_effort, rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.scaling.resize_lock import ResizeSession
from workflows.scaling.scale_to_zero import find_groups

_TOO_FEW = (Code.OUT_OF_STOCK, Code.OUT_OF_QUOTA, Code.MACHINES_NOT_READY)


@workflow.defn(name=WAKE_GROUPS)
class WakeGroups(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> WakeResult:
        with self.report_failures():
            self._request = request = WakeRequest.parse(*arguments)
            self.set_group_summary(request, f"Wake {request.subject}")
            self._targets = await find_groups(request, request.names, Transition.WAKE)
            return await self.preview_or_run(request, self._targets, self._preview, self._wake_all)

    async def _wake_all(self) -> WakeResult:
        self.set_status("Planning")
        self._result = result = (await self._plan()).model_copy(update={"resumed": []})
        self._awake: list[str] = []
        async with rollback_on_failure(best_effort(self._undo)):
            raise_if_cancelled()
            await run_shielded(HibernationActivities.begin_waking, self._targets, "Mark the groups waking")
            # A GPU pool wakes after its child groups, or its autoscaler would buy for pods that they are about to run.
            parents = {plan.part_of for plan in result.groups}
            failures = await gather_failures(self._wake(plan) for plan in result.groups if plan.group not in parents)
            parents -= {plan.part_of for plan in result.groups if plan.group not in self._awake}
            failures += await gather_failures(self._wake(plan) for plan in result.groups if plan.group in parents)
            if failures:
                raise self._combine(failures)
        nodes, jobs = pluralise(sum(plan.size for plan in result.groups), "node"), pluralise(len(result.resumed), "job")
        result.message = f"Woke {join_some(sorted(self._awake))}, with {nodes}. Resumed {jobs}."
        return result

    async def _wake(self, plan: Waker) -> None:
        """Provision the group's nodes and only then resume its jobs, so that no job starts on too few nodes."""
        request, result, target = self._request, self._result, self._targets.target_for(plan.group)
        if plan.buys:
            session = ResizeSession(self, target, plan.wakes_to, request.timeout, "Waking", supersedes=True)
            try:
                async with session:
                    await session.scale_up()
            except DroverError as error:
                if not (request.accept_fewer and error.code in _TOO_FEW):
                    raise
                result.warnings.append(error.cause)
            plan.size = session.progress.size
            result.warnings += session.progress.zone_notes
        raise_if_cancelled()
        jobs = await run_shielded(HibernationActivities.finish_waking, GroupInput(target=target), f"Wake {plan.group}")
        result.resumed = sorted({*result.resumed, *jobs})[:MAX_LISTED_IN_RESULT]
        self._awake.append(plan.group)

    async def _plan(self) -> WakeResult:
        return await run_activity(HibernationActivities.plan_waking, self._targets, "Read the groups' recorded sizes")

    async def _preview(self) -> WakeResult:
        result = await self._plan()
        more = sum(max(plan.wakes_to - plan.size, 0) for plan in result.groups)
        costs = [plan.hourly_cost for plan in result.groups]
        cost = "" if None in costs or not more else f", for {dollars(sum(filter(None, costs)))} an hour more"
        actions = f"buy {pluralise(more, 'machine')}{cost}, and resume {pluralise(len(result.resumed), 'job')}"
        message = f"Waking {join_some([plan.group for plan in result.groups])} would {actions}."
        return result.model_copy(update={"message": message, "dry_run": True})

    def _combine(self, failures: list[DroverError]) -> DroverError:
        first, awake = failures[0], sorted(self._awake)
        hibernated = [plan.group for plan in self._result.groups if plan.group not in awake]
        cause = join_some([failure.cause for failure in failures], 3, " ")
        cause += f" Still hibernated, jobs included: {join_some(hibernated)}."
        cause += f" Awake: {join_some(awake)}." if awake else ""
        retry = "Run this again to continue. With --accept-fewer, a group wakes with the nodes that it gets."
        details = first.details | {"awake": awake, "hibernated": hibernated}
        return DroverError(first.code, cause, retry if first.code in _TOO_FEW else first.way_out, details)

    async def _undo(self, why: str) -> str:
        """Leave the groups that did not wake hibernated. They keep their new machines, which are hard to get."""
        end = EndPhaseInput(errand=self._targets, failure=why)
        await run_shielded(HibernationActivities.end_hibernation, end, "Leave the groups that are not awake hibernated")
        return ""
