"""Takes groups to zero for a while, and remembers what it takes to bring them back."""

from typing import Any

from temporalio import workflow

from activities.scaling.hibernate import HibernationActivities
from activities.scaling.hibernation_jobs import JobSuspensionActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import HIBERNATE_GROUPS
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import blocked_error
from drover.model.scaling.lifecycle_payloads import EndPhaseInput, ScaleToZeroProgress
from drover.model.scaling.lifecycle_requests import HibernateRequest
from drover.model.scaling.lifecycle_results import MAX_BLOCKERS, Fate, HibernateResult, VacatingPlan
from workflows.common.calls import raise_if_cancelled, run_abandonable, run_activity, run_shielded
from workflows.common.continue_as_new import parse_run_input
from workflows.common.rollback import rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import ScaleToZero, find_groups

_WARNINGS = 200


@workflow.defn(name=HIBERNATE_GROUPS)
class HibernateGroups(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> HibernateResult:
        with self.report_failures():
            request, done = parse_run_input(HibernateRequest, ScaleToZeroProgress, arguments)
            self._request = request
            self.set_group_summary(request, f"Hibernate {request.subject}")
            done = done or ScaleToZeroProgress(errand=await find_groups(request, request.names))
            self._emptying = ScaleToZero(self, request, done, "Hibernating its group")
            return await self.preview_or_run(request, done.errand, self._preview, self._hibernate)

    async def _plan(self) -> VacatingPlan:
        return await run_activity(
            HibernationActivities.plan_hibernation, self._emptying.activity_input, "See what it would interrupt"
        )

    async def _preview(self) -> HibernateResult:
        return HibernateResult.preview(await self._plan())

    async def _hibernate(self) -> HibernateResult:
        emptying, done = self._emptying, self._emptying.progress
        plan = await emptying.plan_within_window(self._plan)
        async with rollback_on_failure(self._undo):
            raise_if_cancelled()
            done.errand = await run_shielded(
                HibernationActivities.begin_hibernation, done.errand, "Remember the groups' sizes"
            )
            left = await emptying.release_all(plan, self._suspend_jobs)
        result = await run_shielded(
            HibernationActivities.end_hibernation, EndPhaseInput(errand=done.errand), "Mark them hibernated"
        )
        return self._report(result, left)

    async def _suspend_jobs(self, plan: VacatingPlan) -> None:
        """Takes the nodes of a job that is left to finish out of this round. With no others to release, it waits."""
        if not plan.suspends:
            return
        done, jobs = (
            self._emptying.progress,
            [each.workload for each in plan.interrupted if each.fate is Fate.SUSPENDED],
        )
        names = join_some(jobs, total=plan.suspends)
        waits = f"checkpoints, where they are asked for, each until its own deadline: {names}"
        self.set_status(f"Suspending {pluralise(plan.suspends, 'job')}", [waits])
        suspension = await self.run_when_not_halted(
            done.errand,
            lambda: run_activity(
                JobSuspensionActivities.suspend_jobs, self._emptying.activity_input, "Ask for checkpoints, and suspend"
            ),
        )
        done.warnings = [*done.warnings, *suspension.warnings][:_WARNINGS]
        staying = set(suspension.their_nodes)
        for each in plan.groups:
            each.release = [victim for victim in each.release if not (victim.node and victim.node.name in staying)]
        if staying and not any(each.release for each in plan.groups):
            self.set_status("Leaving jobs to finish", suspension.finishing)
            await run_abandonable(
                JobSuspensionActivities.await_finishing,
                self._emptying.activity_input,
                f"Wait: {suspension.finishing[0]}",
            )

    def _report(self, result: HibernateResult, left: VacatingPlan) -> HibernateResult:
        emptying, vacancies = self._emptying, {each.group: each for each in left.groups}
        for each in result.groups:
            vacancy, shrunk = vacancies[each.group], emptying.progress.shrunk.get(each.group)
            each.size, each.released = vacancy.size, shrunk.released if shrunk else []
            each.kept = [*vacancy.spared, *emptying.remaining_blockers(vacancy)]
        staying = sum(each.size for each in left.groups)
        result.warnings = emptying.progress.warnings
        result.message = " ".join(
            [
                f"Hibernated {join_some([each.group for each in result.groups])}.",
                emptying.summary,
                *[f"Suspended {pluralise(len(result.suspended), 'job')}."] * bool(result.suspended),
                *[f"{pluralise(staying, 'node')} stayed."] * bool(staying),
            ]
        )
        if stuck := sum(each.blocked for each in left.groups):
            why = [blocker for each in left.groups for blocker in emptying.remaining_blockers(each)]
            error = blocked_error(
                Code.SCALE_BLOCKED, f"{result.message} Of those, {stuck} should have gone.", why[:MAX_BLOCKERS]
            )
            error.details |= result.model_dump(mode="json", include={"groups", "suspended"})
            raise error
        return result

    async def _undo(self, why: str) -> str:
        self.set_status("Undoing")
        end = EndPhaseInput(errand=self._emptying.progress.errand, failure=why)
        try:
            result = await run_shielded(
                HibernationActivities.end_hibernation, end, "Return the groups that lost no machine"
            )
        except DroverError as error:
            return f"The undo failed too, and a worker will keep trying it: {error.cause}"
        if asleep := [each.group for each in result.groups]:
            return (
                f"Hibernated in part: {join_some(asleep)}. Run this again to go on, or `drover group wake` to go back."
            )
        return "No group is hibernated."
