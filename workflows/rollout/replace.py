"""Replaces a group's nodes in waves, each as large as the budget: buy, check, migrate, release."""

from collections.abc import Callable
from datetime import datetime, timedelta

from temporalio import workflow

from activities.groups.update_in_place import UpdateInPlaceActivities
from activities.rollout.replace import RolloutActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import pluralise
from drover.model.drain.plan import blocked_error
from drover.model.groups.payloads import ApplyPlanInput, PoolChangeInput
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import ApplyAction, ApplyResult, GroupPlan
from drover.model.rollout.replace_payloads import (
    EndRolloutInput,
    PlanWaveInput,
    RolloutProgress,
    RolloutWave,
    SwitchPoolInput,
)
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.continue_as_new import history_is_long
from workflows.common.rollback import rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.rollout.provision_replacements import ReplacementProvisioner
from workflows.rollout.release_old_nodes import WaveReleaser

_MOST_SETBACKS = 20  # waves in a row that release nothing
_LOOK_AGAIN = timedelta(seconds=5)
_RAREST_LOOK = timedelta(hours=1)
_ON_OR_BACK = "Apply this manifest again to go on, or the old one to roll back."


class Rollout:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: RolloutProgress) -> None:
        self._runbook = runbook
        self._request = request
        self._progress = progress
        self._target = progress.target
        runbook.state.changes = [each.description for each in progress.changes]

    async def run(self, plan: GroupPlan | None = None) -> ApplyResult:
        """With no plan, it goes on from an earlier run."""
        if plan:
            raise_if_cancelled()
            application = ApplyPlanInput(target=self._target, spec=self._request.spec, plan=plan)
            self._target.group = await run_shielded(
                RolloutActivities.begin_replacement, application, "Record the change"
            )
        async with rollback_on_failure(self._stop, _ON_OR_BACK):
            if plan:
                await self._switch(plan)
            last = await self._roll()
            if last.left > last.protected:
                raise self._blocked(last)
        self._runbook.set_status("Deleting the old pool")
        await run_shielded(RolloutActivities.end_replacement, self._ending(""), "Delete the pools that are empty")
        return self._result(last)

    async def _switch(self, plan: GroupPlan) -> None:
        assert plan.pool
        assert plan.roll
        runbook, target, deadline = self._runbook, self._target, self._deadline()

        def switch() -> SwitchPoolInput:
            return SwitchPoolInput(target=target, spec=self._request.spec, plan=plan, deadline=deadline())

        if plan.roll.new_pool:
            self._progress.back_to = plan.roll.old_pools[0]
            runbook.set_status(
                f"Creating pool {plan.pool.name}", ["the cloud reports it ready, usually within minutes"]
            )
            await runbook.run_when_not_halted(
                target, lambda: run_activity(RolloutActivities.prepare_pool, switch(), "Create the new pool")
            )
        runbook.set_status(f"Switching to pool {plan.pool.name}", ["any purchase in the old pool has ended"])
        await run_activity(RolloutActivities.switch_pool, switch(), f"Have the group buy in {plan.pool.name}")
        if plan.pool.outdated:
            await run_activity(
                UpdateInPlaceActivities.update_in_place,
                PoolChangeInput(target=target, deadline=deadline()),
                "Change it in place",
            )

    async def _roll(self) -> RolloutWave:
        """Returns when nothing more can be replaced."""
        progress, request, buys, pause = self._progress, self._request, True, _LOOK_AGAIN
        while True:
            if history_is_long():
                workflow.continue_as_new(args=[request.as_approved(), progress], memo=workflow.memo())
            order = PlanWaveInput(
                target=self._target, allow=request.allow, urgent=request.urgent, skip=progress.skip, buys=buys
            )
            wave = await run_activity(RolloutActivities.plan_next_wave, order, "Choose the next nodes")
            short, buys = not buys, True
            if wave.window_opens:
                await self._runbook.await_maintenance_window(wave.window_opens)
            elif progress.setbacks > _MOST_SETBACKS:
                return wave
            elif wave.release:
                await WaveReleaser(self._runbook, request, progress).release(wave, wave.release)
            elif wave.buy_for or wave.awaited:
                buys = await ReplacementProvisioner(self._runbook, request, progress).provision(wave)
            elif short:
                continue
            elif progress.skip and progress.worth_retrying:  # the room that one lacked may have been bought since
                progress.skip, progress.refusals, progress.worth_retrying = [], [], False
            elif wave.waiting_for:
                self._runbook.set_status(self._progress.status_line(wave), wave.waiting_for)
                await self._runbook.await_wake_signal(pause := min(pause * 1.5, _RAREST_LOOK))
            else:
                return wave

    async def _stop(self, why: str) -> str:
        self._runbook.set_status("Stopping")
        try:
            left = await run_shielded(
                RolloutActivities.end_replacement, self._ending(why), "Delete any pool that is empty"
            )
        except DroverError as error:
            left = f"Tidying up failed too, and a worker will keep trying: {error.cause}"
        return f"{self._deeds} {left}"

    def _ending(self, trouble: str) -> EndRolloutInput:
        return EndRolloutInput(
            target=self._target, deadline=self._deadline()(), trouble=trouble, back_to=self._progress.back_to
        )

    def _deadline(self) -> Callable[[], datetime]:
        return self._runbook.start_deadline(self._request.timeout)

    @property
    def _deeds(self) -> str:
        return (
            f"Bought {pluralise(self._progress.bought_count, 'machine')} and released {self._progress.released_count}."
        )

    def _blocked(self, last: RolloutWave) -> DroverError:
        cause = f"In group {self._request.group}, {pluralise(last.left, 'node')} could not be replaced."
        return blocked_error(Code.CHANGE_BLOCKED, cause, [*self._progress.refusals, *last.kept])

    def _result(self, last: RolloutWave) -> ApplyResult:
        progress, group = self._progress, self._request.group
        stay = f" Protected, and so still as before: {pluralise(last.left, 'node')}." * bool(last.left)
        return ApplyResult(
            group=group,
            action=ApplyAction.REPLACE,
            message=f"Group {group} is changed. {self._deeds}{stay}",
            size=last.size,
            changes=progress.changes,
            bought=progress.bought,
            released=progress.released,
            kept=last.kept,
        )
