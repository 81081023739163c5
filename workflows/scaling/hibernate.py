"""Takes groups to zero for a while, and remembers what it takes to bring them back."""

from typing import Any

from temporalio import workflow

from activities.scaling.hibernate import Hibernating
from activities.scaling.hibernation_jobs import Suspending
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import HIBERNATE_GROUPS
from drover.model.common.text import count, some
from drover.model.drain.plan import blocked
from drover.model.scaling.lifecycle_payloads import PhaseEnd, Vacated
from drover.model.scaling.lifecycle_requests import HibernateRequest
from drover.model.scaling.lifecycle_results import MOST_BLOCKERS, Fate, HibernateResult, VacatingPlan
from workflows.common.calls import closing_step, step, stop_if_cancelled, watch
from workflows.common.continue_as_new import read_input
from workflows.common.rollback import undoing
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import GroupEmptying, find_groups

_WARNINGS = 200


@workflow.defn(name=HIBERNATE_GROUPS)
class HibernateGroups(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> HibernateResult:
        with self.reporting_failure():
            request, done = read_input(HibernateRequest, Vacated, arguments)
            self._request = request
            self.describe_groups(request, f"Hibernate {request.subject}")
            done = done or Vacated(errand=await find_groups(request, request.names))
            self._emptying = GroupEmptying(self, request, done, "Hibernating its group")
            return await self.conduct(request, done.errand, self._preview, self._hibernate)

    async def _plan(self) -> VacatingPlan:
        return await step(Hibernating.plan_hibernation, self._emptying.order, "See what it would interrupt")

    async def _preview(self) -> HibernateResult:
        return HibernateResult.preview(await self._plan())

    async def _hibernate(self) -> HibernateResult:
        emptying, done = self._emptying, self._emptying.done
        plan = await emptying.first_plan(self._plan)
        async with undoing(self._undo):
            stop_if_cancelled()
            done.errand = await closing_step(Hibernating.begin_hibernation, done.errand, "Remember the groups' sizes")
            left = await emptying.empty(plan, self._suspend_jobs)
        result = await closing_step(Hibernating.end_hibernation, PhaseEnd(errand=done.errand), "Mark them hibernated")
        return self._report(result, left)

    async def _suspend_jobs(self, plan: VacatingPlan) -> None:
        """Takes the nodes of a job that is left to finish out of this round. With no others to release, it waits."""
        if not plan.suspends:
            return
        done, jobs = self._emptying.done, [each.workload for each in plan.interrupted if each.fate is Fate.SUSPENDED]
        waits = f"checkpoints, where they are asked for, each until its own deadline: {some(jobs, total=plan.suspends)}"
        self.say(f"Suspending {count(plan.suspends, 'job')}", [waits])
        suspension = await self.unless_halted(
            done.errand, lambda: step(Suspending.suspend_jobs, self._emptying.order, "Ask for checkpoints, and suspend")
        )
        done.warnings = [*done.warnings, *suspension.warnings][:_WARNINGS]
        staying = set(suspension.their_nodes)
        for each in plan.groups:
            each.release = [victim for victim in each.release if not (victim.node and victim.node.name in staying)]
        if staying and not any(each.release for each in plan.groups):
            self.say("Leaving jobs to finish", suspension.finishing)
            await watch(Suspending.await_finishing, self._emptying.order, f"Wait: {suspension.finishing[0]}")

    def _report(self, result: HibernateResult, left: VacatingPlan) -> HibernateResult:
        emptying, vacancies = self._emptying, {each.group: each for each in left.groups}
        for each in result.groups:
            vacancy, shrunk = vacancies[each.group], emptying.done.shrunk.get(each.group)
            each.size, each.released = vacancy.size, shrunk.released if shrunk else []
            each.kept = [*vacancy.spared, *emptying.why_left(vacancy)]
        staying = sum(each.size for each in left.groups)
        result.warnings = emptying.done.warnings
        result.message = " ".join(
            [
                f"Hibernated {some([each.group for each in result.groups])}.",
                emptying.words,
                *[f"Suspended {count(len(result.suspended), 'job')}."] * bool(result.suspended),
                *[f"{count(staying, 'node')} stayed."] * bool(staying),
            ]
        )
        if stuck := sum(each.blocked for each in left.groups):
            why = [blocker for each in left.groups for blocker in emptying.why_left(each)]
            error = blocked(
                Code.SCALE_BLOCKED, f"{result.message} Of those, {stuck} should have gone.", why[:MOST_BLOCKERS]
            )
            error.details |= result.model_dump(mode="json", include={"groups", "suspended"})
            raise error
        return result

    async def _undo(self, why: str) -> str:
        self.say("Undoing")
        end = PhaseEnd(errand=self._emptying.done.errand, failure=why)
        try:
            result = await closing_step(Hibernating.end_hibernation, end, "Return the groups that lost no machine")
        except DroverError as error:
            return f"The undo failed too, and a worker will keep trying it: {error.cause}"
        if asleep := [each.group for each in result.groups]:
            return f"Hibernated in part: {some(asleep)}. Run this again to go on, or `drover group wake` to go back."
        return "No group is hibernated."
