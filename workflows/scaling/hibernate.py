"""The hibernate runbook. It scales groups to zero, and records what a wake needs to restore them."""

from functools import partial
from typing import Any

from temporalio import workflow

from activities.scaling.hibernate import HibernationActivities
from activities.scaling.hibernation_jobs import JobSuspensionActivities
from drover.model.common.errors import Code
from drover.model.common.temporal_names import HIBERNATE_GROUPS
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import blocked_error
from drover.model.scaling.lifecycle_payloads import EndPhaseInput, ScaleToZeroProgress, Transition
from drover.model.scaling.lifecycle_requests import HibernateRequest
from drover.model.scaling.lifecycle_results import MAX_BLOCKERS, Fate, HibernateResult, VacatingPlan
from workflows.common.calls import raise_if_cancelled, run_abandonable, run_activity, run_shielded
from workflows.common.continue_as_new import parse_run_input
from workflows.common.rollback import best_effort, rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import ScaleToZero, find_groups

_MAX_WARNINGS = 200


@workflow.defn(name=HIBERNATE_GROUPS)
class HibernateGroups(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> HibernateResult:
        with self.report_failures():
            request, progress = parse_run_input(HibernateRequest, ScaleToZeroProgress, arguments)
            self.set_group_summary(request, f"Hibernate {request.subject}")
            if progress is None:
                progress = ScaleToZeroProgress(errand=await find_groups(request, request.names, Transition.HIBERNATE))
            self._progress, self._to_zero = progress, ScaleToZero(self, request, progress, Transition.HIBERNATE)
            return await self.preview_or_run(request, progress.errand, self._preview, self._hibernate)

    async def _hibernate(self) -> HibernateResult:
        progress = self._progress
        # 1. Plan, and wait for the maintenance window.
        plan = await self._to_zero.await_window_and_plan(self._plan)
        async with rollback_on_failure(best_effort(self._undo)):
            # 2. Record each group's size and zones.
            raise_if_cancelled()
            begin = HibernationActivities.begin_hibernation
            progress.errand = await run_shielded(begin, progress.errand, "Record the groups' sizes")
            # 3 to 5. Cordon the nodes, suspend their jobs and release them, in rounds.
            last_plan = await self._to_zero.release_all(plan, before_releasing=self._suspend_jobs)
        return self._report(await self._end("Mark the groups hibernated"), last_plan)

    async def _plan(self) -> VacatingPlan:
        to_zero = self._to_zero.activity_input
        return await run_activity(HibernationActivities.plan_hibernation, to_zero, "Find the work that it interrupts")

    async def _preview(self) -> HibernateResult:
        return HibernateResult.preview(await self._plan())

    async def _suspend_jobs(self, plan: VacatingPlan) -> None:
        """Suspend the jobs, and take the nodes of those left to finish out of `plan`. Wait if no others remain."""
        if not plan.suspends:
            return
        progress, to_zero = self._progress, self._to_zero.activity_input
        jobs = join_some([job.workload for job in plan.interrupted if job.fate is Fate.SUSPENDED], total=plan.suspends)
        waiting_for = f"checkpoints, where they are asked for, each until its own deadline: {jobs}"
        self.set_status(f"Suspending {pluralise(plan.suspends, 'job')}", [waiting_for])
        suspend = partial(run_activity, JobSuspensionActivities.suspend_jobs, to_zero, "Suspend the jobs")
        result = await self.run_when_not_halted(progress.errand, suspend)
        progress.warnings = [*progress.warnings, *result.warnings][:_MAX_WARNINGS]
        busy = set(result.their_nodes)
        for group in plan.groups:
            group.release = [machine for machine in group.release if not (machine.node and machine.name in busy)]
        if busy and not any(group.release for group in plan.groups):
            self.set_status("Leaving jobs to finish", result.finishing)
            await run_abandonable(JobSuspensionActivities.await_finished_job, to_zero, f"Wait: {result.finishing[0]}")

    async def _end(self, summary: str, failure: str = "") -> HibernateResult:
        end = EndPhaseInput(errand=self._progress.errand, failure=failure)
        return await run_shielded(HibernationActivities.end_hibernation, end, summary)

    def _report(self, result: HibernateResult, last_plan: VacatingPlan) -> HibernateResult:
        progress, group_plans = self._progress, {group_plan.group: group_plan for group_plan in last_plan.groups}
        for hibernated in result.groups:
            group_plan = group_plans[hibernated.group]
            hibernated.size, hibernated.released = group_plan.size, progress.of(hibernated.group).released
            hibernated.kept = [*group_plan.spared, *progress.blockers(group_plan)]
        result.warnings = progress.warnings
        result.message = f"Hibernated {join_some([group.group for group in result.groups])}. {progress.total.summary}"
        if result.suspended:
            result.message += f" Suspended {pluralise(len(result.suspended), 'job')}."
        if remaining := sum(group_plan.size for group_plan in last_plan.groups):
            result.message += f" {pluralise(remaining, 'node')} stayed."
        if last_plan.blocked_count:
            cause = f"{result.message} Of those, {last_plan.blocked_count} should have gone."
            error = blocked_error(Code.SCALE_BLOCKED, cause, progress.blockers(*last_plan.groups)[:MAX_BLOCKERS])
            error.details |= result.model_dump(mode="json", include={"groups", "suspended"})
            raise error
        return result

    async def _undo(self, why: str) -> str:
        self.set_status("Undoing")
        result = await self._end("Restore the groups that lost no machine", why)
        if names := join_some([group.group for group in result.groups]):
            return f"Hibernated in part: {names}. Run this again to finish, or `drover group wake` to go back."
        return "No group is hibernated."
