"""The rolling replacement of a group's nodes, run by the apply runbook. Each wave is as large as the node budget."""

from datetime import timedelta

from temporalio import workflow

from activities.groups.update_in_place import UpdateInPlaceActivities
from activities.rollout.replace import RolloutActivities
from drover.model.common.errors import Code
from drover.model.common.text import pluralise
from drover.model.drain.plan import blocked_error
from drover.model.groups.payloads import ApplyPlanInput, PoolChangeInput
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import ApplyAction, ApplyResult, GroupPlan
from drover.model.rollout import replace_payloads as payloads
from drover.model.rollout.replace_payloads import RolloutProgress, RolloutWave
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.continue_as_new import history_is_long
from workflows.common.rollback import best_effort, rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.rollout.provision_replacements import ReplacementProvisioner
from workflows.rollout.release_old_nodes import release_wave

_MAX_SETBACKS = 20  # waves in a row that release nothing
_FIRST_POLL, _LONGEST_POLL = timedelta(seconds=5), timedelta(hours=1)
_CONTINUE_OR_ROLL_BACK = "Apply this manifest again to go on, or the old one to roll back."


class Rollout:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: RolloutProgress) -> None:
        self._runbook, self._request, self._progress, self._target = runbook, request, progress, progress.target
        runbook.state.changes = [change.description for change in progress.changes]

    async def run(self, plan: GroupPlan | None = None) -> ApplyResult:
        """Record the change, switch pools, replace the nodes and delete the old pool. With no plan, continue a run."""
        if plan:
            raise_if_cancelled()
            change = ApplyPlanInput(target=self._target, spec=self._request.spec, plan=plan)
            self._target.group = await run_shielded(RolloutActivities.begin_replacement, change, "Record the change")
        async with rollback_on_failure(self._stop, _CONTINUE_OR_ROLL_BACK):
            if plan:
                await self._switch_pool(plan)
            last_wave = await self._replace_in_waves()
            if last_wave.left > last_wave.protected:
                cause = f"In group {self._request.group}, {pluralise(last_wave.left, 'node')} could not be replaced."
                raise blocked_error(Code.CHANGE_BLOCKED, cause, [*self._progress.refusals, *last_wave.kept])
        self._runbook.set_status("Deleting the old pool")
        await self._end()
        return self._result(last_wave)

    async def _switch_pool(self, plan: GroupPlan) -> None:
        assert plan.pool
        assert plan.roll
        runbook, target, name = self._runbook, self._target, plan.pool.name
        deadline = runbook.start_deadline(self._request.timeout)

        def switch_input() -> payloads.SwitchPoolInput:
            return payloads.SwitchPoolInput(target=target, spec=self._request.spec, plan=plan, deadline=deadline())

        if plan.roll.new_pool:
            self._progress.back_to = plan.roll.old_pools[0]
            runbook.set_status(f"Creating pool {name}", ["the cloud reports it ready, usually within minutes"])
            await runbook.run_when_not_halted(
                target, lambda: run_activity(RolloutActivities.prepare_pool, switch_input(), "Create the new pool")
            )
        runbook.set_status(f"Switching to pool {name}", ["any scale-up of the old pool has ended"])
        await run_activity(RolloutActivities.switch_pool, switch_input(), f"Switch the group to pool {name}")
        if plan.pool.outdated:
            update = PoolChangeInput(target=target, deadline=deadline())
            await run_activity(UpdateInPlaceActivities.update_in_place, update, "Update the pool in place")

    async def _replace_in_waves(self) -> RolloutWave:
        """Provision and release in turn until nothing more can be replaced, and return the last wave."""
        runbook, request, progress = self._runbook, self._request, self._progress
        may_buy, pause = True, _FIRST_POLL
        while True:
            if history_is_long():
                workflow.continue_as_new(args=[request.as_approved(), progress], memo=workflow.memo())
            limits = payloads.PlanWaveInput(
                target=self._target, allow=request.allow, urgent=request.urgent, skip=progress.skip, buys=may_buy
            )
            wave = await run_activity(RolloutActivities.begin_next_wave, limits, "Choose the next nodes")
            may_buy = True
            if wave.window_opens:
                await runbook.await_maintenance_window(wave.window_opens)
            elif progress.setbacks > _MAX_SETBACKS:
                return wave
            elif wave.release:
                await release_wave(runbook, request, progress, wave, wave.release)
            elif wave.buy_for or wave.awaited:
                may_buy = await ReplacementProvisioner(runbook, request, progress, wave).provision()
            elif not limits.buys:
                continue
            elif progress.skip and progress.worth_retrying:  # A skipped node's pods may fit on the new nodes by now.
                progress.skip, progress.refusals, progress.worth_retrying = [], [], False
            elif wave.waiting_for:
                runbook.set_status(progress.status_line(wave), wave.waiting_for)
                await runbook.await_wake_signal(pause := min(pause * 1.5, _LONGEST_POLL))
            else:
                return wave

    async def _end(self, failure: str = "") -> str:
        deadline, back_to = workflow.now() + self._request.timeout, self._progress.back_to
        end = payloads.EndRolloutInput(target=self._target, deadline=deadline, trouble=failure, back_to=back_to)
        return await run_shielded(RolloutActivities.end_replacement, end, "Delete the pools that are empty")

    async def _stop(self, why: str) -> str:
        self._runbook.set_status("Stopping")
        return f"{self._progress.summary} {await best_effort(self._end)(why)}"

    def _result(self, last_wave: RolloutWave) -> ApplyResult:
        progress, group = self._progress, self._request.group
        kept = f" Protected, and so still as before: {pluralise(last_wave.left, 'node')}." if last_wave.left else ""
        return ApplyResult(
            group=group,
            action=ApplyAction.REPLACE,
            message=f"Group {group} is changed. {progress.summary}{kept}",
            size=last_wave.size,
            changes=progress.changes,
            bought=progress.bought,
            released=progress.released,
            kept=last_wave.kept,
        )
