"""The steps of taking whole groups to zero, for the runbooks that delete and hibernate."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from temporalio import workflow

from activities.scaling.lifecycle import GroupsFinding
from activities.scaling.scale_to_zero import Vacating
from drover.model.common.errors import DroverError
from drover.model.common.requests import OperationRequest, as_note
from drover.model.common.results import MOST_NAMED
from drover.model.common.text import count, some
from drover.model.drain.plan import Blocker
from drover.model.scaling.lifecycle_payloads import Errand, GroupsLookup, Vacated, VacatingOrder
from drover.model.scaling.lifecycle_requests import VacatingRequest
from drover.model.scaling.lifecycle_results import Vacancy, VacatingPlan
from drover.model.scaling.payloads import Shrunk
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScalePlan
from workflows.common.calls import step, stop_if_cancelled
from workflows.common.continue_as_new import history_is_long
from workflows.common.runbook import Runbook, require_revision, this_operation
from workflows.scaling.release_batch import Shrinking
from workflows.scaling.scale_up import SizingTurn

Planned = TypeVar("Planned", bound=VacatingPlan)


async def find_groups(request: OperationRequest, names: list[str]) -> Errand:
    lookup = GroupsLookup(groups=names, operation=this_operation(), asks=request.asks)
    errand = await step(GroupsFinding.find_groups, lookup, f"Find {request.subject}")
    require_revision(request, errand)
    return errand.model_copy(update={"reason": request.reason, "by": request.by})


async def side_by_side(work: Iterable[Awaitable[object]]) -> list[DroverError]:
    """Each to its end, whatever becomes of the others. Returns their failures."""
    ends = await asyncio.gather(*work, return_exceptions=True)
    stop_if_cancelled()
    for end in ends:
        if isinstance(end, BaseException) and not isinstance(end, DroverError):
            raise end
    return [end for end in ends if isinstance(end, DroverError)]


class GroupEmptying:
    """`doing` is the reason that each release gives."""

    def __init__(self, runbook: Runbook, request: VacatingRequest, done: Vacated, doing: str) -> None:
        self._runbook = runbook
        self._request = request
        self._doing = doing
        self.done = done

    @property
    def order(self) -> VacatingOrder:
        request, shrunk = self._request, self.done.shrunk.values()
        return VacatingOrder(
            errand=self.done.errand,
            policy=request.policy,
            allow=request.permissions,
            urgent=request.urgent,
            failed=[machine for each in shrunk for machine in each.failed],
            ending=[machine for each in shrunk for machine in each.ending],
        )

    @property
    def released(self) -> list[str]:
        return [name for each in self.done.shrunk.values() for name in each.released][:MOST_NAMED]

    @property
    def words(self) -> str:
        return Shrunk(count=sum(each.count for each in self.done.shrunk.values()), released=self.released).words

    def why_left(self, vacancy: Vacancy) -> list[Blocker]:
        shrunk = self.done.shrunk.get(vacancy.group)
        return [*(shrunk.refusals if shrunk else ()), *vacancy.blockers] if vacancy.blocked else []

    async def first_plan(self, make_plan: Callable[[], Awaitable[Planned]]) -> Planned | None:
        """Once a window is open: nothing is marked, cordoned or suspended before. None in a run that continues one."""
        if self.done.begun:
            return None
        self._runbook.say("Planning")
        plan = await make_plan()
        while opens := plan.window_opens:
            await self._runbook.await_window(opens)
            plan = await make_plan()
            if workflow.now() >= opens:
                break
        self.done.begun, self.done.warnings = True, plan.warnings
        return plan

    async def empty(
        self, first: VacatingPlan | None, before_releasing: Callable[[VacatingPlan], Awaitable[None]]
    ) -> VacatingPlan:
        """Releases all that can go, in rounds. Returns what is left."""
        runbook, request = self._runbook, self._request
        async with AsyncExitStack() as stack:
            turns: dict[str, SizingTurn] = {}

            async def take_turns(plan: VacatingPlan) -> bool:
                """Whether there was one to take, in which case an earlier operation may have changed the pool."""
                new = [each for each in plan.groups if each.has_pool and each.group not in turns]
                for each in new:
                    runbook.say("Planning", [f"whatever else is resizing {each.group} stops"])
                    target, size = self.done.errand.target(each.group), each.size - each.going
                    turn = SizingTurn(runbook, target, size, request.timeout, self._doing, replaces=True)
                    turns[each.group] = await stack.enter_async_context(turn)
                return bool(new)

            await take_turns(first or VacatingPlan())
            while True:
                runbook.say("Seeing what is left" if self.done.shrunk else "Cordoning the nodes that are to go")
                plan = await runbook.unless_halted(self.done.errand, self._prepare)
                if await take_turns(plan):
                    continue
                for each in plan.groups:
                    if each.unfilled:
                        await turns[each.group].withdraw()
                await before_releasing(plan)
                if not plan.going:
                    return plan
                runbook.say(f"Releasing {count(plan.going, 'machine')}")
                if failures := await side_by_side(self._release(each) for each in plan.groups if each.release):
                    failures[0].cause = some([each.cause for each in failures], 3, " ")
                    raise failures[0]
                if history_is_long():
                    workflow.continue_as_new(args=[request.approved(), self.done], memo=workflow.memo())

    async def _prepare(self) -> VacatingPlan:
        return await step(Vacating.prepare_round, self.order, "Choose the machines that go, and hold their nodes")

    async def _release(self, vacancy: Vacancy) -> None:
        request, name = self._request, vacancy.group
        batch = ScalePlan(group=name, size=vacancy.going, count=0, release=vacancy.release)
        scale = ScaleRequest(
            group=name, count=0, allow=request.permissions, timeout=request.timeout, urgent=request.urgent
        )
        reason = as_note(self._doing, request.reason)
        # Its other nodes are held, so a drain need not be told of them, nor wait for their slots.
        terms: dict[str, Any] = {"policy": request.policy, "down_to": None, "alongside": [], "reason": reason}
        shrunk = self.done.shrunk.setdefault(name, Shrunk())
        await Shrinking(self._runbook, self.done.errand.target(name), scale, shrunk, terms).release(batch)
