"""Scales whole groups to zero for a delete or a hibernation, and holds the helpers that a wake shares with those."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

from temporalio import workflow

from activities.scaling.lifecycle import GroupLifecycleActivities
from activities.scaling.scale_to_zero import ScaleToZeroActivities
from drover.model.common.requests import OperationRequest
from drover.model.common.text import join_some, pluralise
from drover.model.scaling import lifecycle_payloads as payloads
from drover.model.scaling.lifecycle_payloads import ScaleToZeroProgress, Transition
from drover.model.scaling.lifecycle_requests import ScaleToZeroRequest
from drover.model.scaling.lifecycle_results import Vacancy, VacatingPlan
from drover.model.scaling.payloads import ScaleDownProgress
from workflows.common.calls import gather_failures, run_activity
from workflows.common.continue_as_new import history_is_long
from workflows.common.runbook import Runbook, current_operation, require_revision
from workflows.scaling.release_batch import BatchReleaser, MachineReleaser
from workflows.scaling.resize_lock import ResizeSession

Plan = TypeVar("Plan", bound=VacatingPlan)
_WHY = {Transition.DELETE: "Deleting its group", Transition.HIBERNATE: "Hibernating its group"}


async def find_groups(request: OperationRequest, names: list[str], transition: Transition) -> payloads.TargetGroups:
    operation, asks = current_operation(), request.permissions_used
    lookup = payloads.FindGroupsInput(groups=names, operation=operation, asks=asks, transition=transition)
    targets = await run_activity(GroupLifecycleActivities.find_groups, lookup, f"Find {request.subject}")
    require_revision(request, targets)
    return targets.model_copy(update={"reason": request.reason, "by": request.by})


class ScaleToZero:
    def __init__(
        self, runbook: Runbook, request: ScaleToZeroRequest, progress: ScaleToZeroProgress, transition: Transition
    ) -> None:
        self._runbook, self._request, self.progress = runbook, request, progress
        self._transition, self._why = transition, _WHY[transition]
        self._sessions: dict[str, ResizeSession] = {}  # by group

    @property
    def activity_input(self) -> payloads.ScaleToZeroInput:
        request, scale_downs = self._request, self.progress.shrunk.values()
        return payloads.ScaleToZeroInput(
            errand=self.progress.errand,
            transition=self._transition,
            policy=request.policy,
            allow=request.drain_permissions,
            urgent=request.urgent,
            failed=[machine for scale_down in scale_downs for machine in scale_down.failed],
            ending=[machine for scale_down in scale_downs for machine in scale_down.ending],
        )

    async def await_window_and_plan(self, make_plan: Callable[[], Awaitable[Plan]]) -> Plan | None:
        """Return the plan once a maintenance window is open, or None if an earlier run has already begun."""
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
        self, first_plan: VacatingPlan | None, before_releasing: Callable[[VacatingPlan], Awaitable[None]]
    ) -> VacatingPlan:
        """Cordon and release, in rounds, every node that can go. Return the last plan, which shows what is left."""
        runbook, progress = self._runbook, self.progress
        async with AsyncExitStack() as locks:
            await self._lock_groups(locks, first_plan or VacatingPlan())
            while True:
                runbook.set_status("Seeing what is left" if progress.shrunk else "Cordoning the nodes to release")
                plan = await runbook.run_when_not_halted(progress.errand, self._plan_and_cordon)
                if await self._lock_groups(locks, plan):  # The previous holder of a lock may have changed the pool.
                    continue
                for group_plan in plan.groups:
                    if group_plan.unfilled:
                        await self._sessions[group_plan.group].withdraw()
                await before_releasing(plan)
                if not plan.release_count:
                    return plan
                runbook.set_status(f"Releasing {pluralise(plan.release_count, 'machine')}")
                if failures := await gather_failures(self._release(group) for group in plan.groups if group.release):
                    failures[0].cause = join_some([failure.cause for failure in failures], 3, " ")
                    raise failures[0]
                if history_is_long():
                    workflow.continue_as_new(args=[self._request.as_approved(), progress], memo=workflow.memo())

    async def _lock_groups(self, locks: AsyncExitStack, plan: VacatingPlan) -> bool:
        """Take the resize locks that the operation does not hold yet, and return whether there were any."""
        unlocked = [group for group in plan.groups if group.has_pool and group.group not in self._sessions]
        for group_plan in unlocked:
            name, size = group_plan.group, group_plan.size - group_plan.going
            self._runbook.set_status("Planning", [f"whatever else is resizing {name} stops"])
            target = self.progress.errand.target_for(name)
            session = ResizeSession(self._runbook, target, size, self._request.timeout, self._why, supersedes=True)
            self._sessions[name] = await locks.enter_async_context(session)
        return bool(unlocked)

    async def _plan_and_cordon(self) -> VacatingPlan:
        summary = "Choose the machines to release, and cordon their nodes"
        return await run_activity(ScaleToZeroActivities.plan_and_hold, self.activity_input, summary)

    async def _release(self, group_plan: Vacancy) -> None:
        request, target = self._request, self.progress.errand.target_for(group_plan.group)
        allow, policy = request.drain_permissions, request.policy
        releaser = MachineReleaser(self._runbook, target, request, self._why, allow, down_to=None, policy=policy)
        scale_down = self.progress.shrunk.setdefault(group_plan.group, ScaleDownProgress())
        # The group's other nodes are held, so a drain need not be told about them or wait for their slots.
        await BatchReleaser(releaser, scale_down, group_plan.going).release(group_plan.release, alongside=[])
