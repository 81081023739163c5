"""The steps of taking whole groups to zero, for the runbooks that delete and hibernate."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from temporalio import workflow

from activities.scaling.lifecycle import GroupLifecycleActivities
from activities.scaling.scale_to_zero import ScaleToZeroActivities
from drover.model.common.errors import DroverError
from drover.model.common.requests import OperationRequest, as_note
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.scaling.lifecycle_payloads import FindGroupsInput, ScaleToZeroInput, ScaleToZeroProgress, TargetGroups
from drover.model.scaling.lifecycle_requests import ScaleToZeroRequest
from drover.model.scaling.lifecycle_results import Vacancy, VacatingPlan
from drover.model.scaling.payloads import ScaleDownProgress
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScalePlan
from workflows.common.calls import raise_if_cancelled, run_activity
from workflows.common.continue_as_new import history_is_long
from workflows.common.runbook import Runbook, current_operation, require_revision
from workflows.scaling.release_batch import BatchReleaser
from workflows.scaling.scale_up import ResizeSession

Planned = TypeVar("Planned", bound=VacatingPlan)


async def find_groups(request: OperationRequest, names: list[str]) -> TargetGroups:
    lookup = FindGroupsInput(groups=names, operation=current_operation(), asks=request.permissions_used)
    errand = await run_activity(GroupLifecycleActivities.find_groups, lookup, f"Find {request.subject}")
    require_revision(request, errand)
    return errand.model_copy(update={"reason": request.reason, "by": request.by})


async def gather_failures(work: Iterable[Awaitable[object]]) -> list[DroverError]:
    """Each to its end, whatever becomes of the others. Returns their failures."""
    ends = await asyncio.gather(*work, return_exceptions=True)
    raise_if_cancelled()
    for end in ends:
        if isinstance(end, BaseException) and not isinstance(end, DroverError):
            raise end
    return [end for end in ends if isinstance(end, DroverError)]


class ScaleToZero:
    """`doing` is the reason that each release gives."""

    def __init__(self, runbook: Runbook, request: ScaleToZeroRequest, done: ScaleToZeroProgress, doing: str) -> None:
        self._runbook = runbook
        self._request = request
        self._doing = doing
        self.progress = done

    @property
    def activity_input(self) -> ScaleToZeroInput:
        request, shrunk = self._request, self.progress.shrunk.values()
        return ScaleToZeroInput(
            errand=self.progress.errand,
            policy=request.policy,
            allow=request.drain_permissions,
            urgent=request.urgent,
            failed=[machine for each in shrunk for machine in each.failed],
            ending=[machine for each in shrunk for machine in each.ending],
        )

    @property
    def released(self) -> list[str]:
        return [name for each in self.progress.shrunk.values() for name in each.released][:MAX_LISTED_IN_RESULT]

    @property
    def summary(self) -> str:
        return ScaleDownProgress(
            count=sum(each.count for each in self.progress.shrunk.values()), released=self.released
        ).summary

    def remaining_blockers(self, vacancy: Vacancy) -> list[Blocker]:
        shrunk = self.progress.shrunk.get(vacancy.group)
        return [*(shrunk.refusals if shrunk else ()), *vacancy.blockers] if vacancy.blocked else []

    async def plan_within_window(self, make_plan: Callable[[], Awaitable[Planned]]) -> Planned | None:
        """Once a window is open: nothing is marked, cordoned or suspended before. None in a run that continues one."""
        if self.progress.begun:
            return None
        self._runbook.set_status("Planning")
        plan = await make_plan()
        while opens := plan.window_opens:
            await self._runbook.await_maintenance_window(opens)
            plan = await make_plan()
            if workflow.now() >= opens:
                break
        self.progress.begun, self.progress.warnings = True, plan.warnings
        return plan

    async def release_all(
        self, first: VacatingPlan | None, before_releasing: Callable[[VacatingPlan], Awaitable[None]]
    ) -> VacatingPlan:
        """Releases all that can go, in rounds. Returns what is left."""
        runbook, request = self._runbook, self._request
        async with AsyncExitStack() as stack:
            turns: dict[str, ResizeSession] = {}

            async def take_turns(plan: VacatingPlan) -> bool:
                """Whether there was one to take, in which case an earlier operation may have changed the pool."""
                new = [each for each in plan.groups if each.has_pool and each.group not in turns]
                for each in new:
                    runbook.set_status("Planning", [f"whatever else is resizing {each.group} stops"])
                    target, size = self.progress.errand.target_for(each.group), each.size - each.going
                    turn = ResizeSession(runbook, target, size, request.timeout, self._doing, replaces=True)
                    turns[each.group] = await stack.enter_async_context(turn)
                return bool(new)

            await take_turns(first or VacatingPlan())
            while True:
                runbook.set_status(
                    "Seeing what is left" if self.progress.shrunk else "Cordoning the nodes that are to go"
                )
                plan = await runbook.run_when_not_halted(self.progress.errand, self._prepare)
                if await take_turns(plan):
                    continue
                for each in plan.groups:
                    if each.unfilled:
                        await turns[each.group].withdraw()
                await before_releasing(plan)
                if not plan.release_count:
                    return plan
                runbook.set_status(f"Releasing {pluralise(plan.release_count, 'machine')}")
                if failures := await gather_failures(self._release(each) for each in plan.groups if each.release):
                    failures[0].cause = join_some([each.cause for each in failures], 3, " ")
                    raise failures[0]
                if history_is_long():
                    workflow.continue_as_new(args=[request.as_approved(), self.progress], memo=workflow.memo())

    async def _prepare(self) -> VacatingPlan:
        return await run_activity(
            ScaleToZeroActivities.prepare_round,
            self.activity_input,
            "Choose the machines that go, and hold their nodes",
        )

    async def _release(self, vacancy: Vacancy) -> None:
        request, name = self._request, vacancy.group
        batch = ScalePlan(group=name, size=vacancy.going, count=0, release=vacancy.release)
        scale = ScaleRequest(
            group=name, count=0, allow=request.drain_permissions, timeout=request.timeout, urgent=request.urgent
        )
        reason = as_note(self._doing, request.reason)
        # Its other nodes are held, so a drain need not be told of them, nor wait for their slots.
        terms: dict[str, Any] = {"policy": request.policy, "down_to": None, "alongside": [], "reason": reason}
        shrunk = self.progress.shrunk.setdefault(name, ScaleDownProgress())
        await BatchReleaser(self._runbook, self.progress.errand.target_for(name), scale, shrunk, terms).release(batch)
