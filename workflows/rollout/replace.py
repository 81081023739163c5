"""Replaces a group's nodes in waves, each as large as the budget: buy, check, migrate, release."""

from collections.abc import Callable
from datetime import datetime, timedelta

from temporalio import workflow

from activities.groups.update_in_place import Updating
from activities.rollout.replace import Replacing
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import count
from drover.model.drain.plan import blocked
from drover.model.groups.payloads import Application, Building
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import ApplyAction, ApplyResult, GroupPlan
from drover.model.rollout.replace_payloads import Ending, Progress, Switch, Wave, WaveOrder
from workflows.common.calls import closing_step, step, stop_if_cancelled
from workflows.common.continue_as_new import history_is_long
from workflows.common.rollback import undoing
from workflows.common.runbook import Runbook
from workflows.rollout.provision_replacements import Successors
from workflows.rollout.release_old_nodes import Releases

_MOST_SETBACKS = 20  # waves in a row that release nothing
_LOOK_AGAIN = timedelta(seconds=5)
_RAREST_LOOK = timedelta(hours=1)
_ON_OR_BACK = "Apply this manifest again to go on, or the old one to roll back."


class Replacement:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: Progress) -> None:
        self._runbook = runbook
        self._request = request
        self._progress = progress
        self._target = progress.target
        runbook.state.changes = [each.line for each in progress.changes]

    async def run(self, plan: GroupPlan | None = None) -> ApplyResult:
        """With no plan, it goes on from an earlier run."""
        if plan:
            stop_if_cancelled()
            application = Application(target=self._target, spec=self._request.spec, plan=plan)
            self._target.group = await closing_step(Replacing.begin_replacement, application, "Record the change")
        async with undoing(self._stop, _ON_OR_BACK):
            if plan:
                await self._switch(plan)
            last = await self._roll()
            if last.left > last.protected:
                raise self._blocked(last)
        self._runbook.say("Deleting the old pool")
        await closing_step(Replacing.end_replacement, self._ending(""), "Delete the pools that are empty")
        return self._result(last)

    async def _switch(self, plan: GroupPlan) -> None:
        assert plan.pool
        assert plan.roll
        runbook, target, deadline = self._runbook, self._target, self._deadline()

        def switch() -> Switch:
            return Switch(target=target, spec=self._request.spec, plan=plan, deadline=deadline())

        if plan.roll.new_pool:
            self._progress.back_to = plan.roll.old_pools[0]
            runbook.say(f"Creating pool {plan.pool.name}", ["the cloud reports it ready, usually within minutes"])
            await runbook.unless_halted(target, lambda: step(Replacing.prepare_pool, switch(), "Create the new pool"))
        runbook.say(f"Switching to pool {plan.pool.name}", ["any purchase in the old pool has ended"])
        await step(Replacing.switch_pool, switch(), f"Have the group buy in {plan.pool.name}")
        if plan.pool.outdated:
            await step(Updating.update_in_place, Building(target=target, deadline=deadline()), "Change it in place")

    async def _roll(self) -> Wave:
        """Returns when nothing more can be replaced."""
        progress, request, buys, pause = self._progress, self._request, True, _LOOK_AGAIN
        while True:
            if history_is_long():
                workflow.continue_as_new(args=[request.approved(), progress], memo=workflow.memo())
            order = WaveOrder(
                target=self._target, allow=request.allow, urgent=request.urgent, skip=progress.skip, buys=buys
            )
            wave = await step(Replacing.plan_next_wave, order, "Choose the next nodes")
            short, buys = not buys, True
            if wave.window_opens:
                await self._runbook.await_window(wave.window_opens)
            elif progress.setbacks > _MOST_SETBACKS:
                return wave
            elif wave.release:
                await Releases(self._runbook, request, progress).release(wave, wave.release)
            elif wave.buy_for or wave.awaited:
                buys = await Successors(self._runbook, request, progress).buy(wave)
            elif short:
                continue
            elif progress.skip and progress.worth_retrying:  # the room that one lacked may have been bought since
                progress.skip, progress.refusals, progress.worth_retrying = [], [], False
            elif wave.waiting_for:
                self._runbook.say(self._progress.step(wave), wave.waiting_for)
                await self._runbook.until_woken(pause := min(pause * 1.5, _RAREST_LOOK))
            else:
                return wave

    async def _stop(self, why: str) -> str:
        self._runbook.say("Stopping")
        try:
            left = await closing_step(Replacing.end_replacement, self._ending(why), "Delete any pool that is empty")
        except DroverError as error:
            left = f"Tidying up failed too, and a worker will keep trying: {error.cause}"
        return f"{self._deeds} {left}"

    def _ending(self, trouble: str) -> Ending:
        return Ending(target=self._target, deadline=self._deadline()(), trouble=trouble, back_to=self._progress.back_to)

    def _deadline(self) -> Callable[[], datetime]:
        return self._runbook.deadline(self._request.timeout)

    @property
    def _deeds(self) -> str:
        return f"Bought {count(self._progress.bought_count, 'machine')} and released {self._progress.released_count}."

    def _blocked(self, last: Wave) -> DroverError:
        cause = f"In group {self._request.group}, {count(last.left, 'node')} could not be replaced."
        return blocked(Code.CHANGE_BLOCKED, cause, [*self._progress.refusals, *last.kept])

    def _result(self, last: Wave) -> ApplyResult:
        progress, group = self._progress, self._request.group
        stay = f" Protected, and so still as before: {count(last.left, 'node')}." * bool(last.left)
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
