"""Buys and checks the successors of one wave. If the cloud sells none, it asks whether to release first."""

import asyncio
from contextlib import suppress

from temporalio import workflow

from activities.rollout.replace import Replacing
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MOST_NAMED
from drover.model.common.text import count, some
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import Arrival, MachineView
from drover.model.rollout.replace_payloads import Bought, Progress, Vacancies, Wave
from drover.model.scaling.payloads import Growth
from drover.model.scaling.results import Victim
from workflows.common.calls import closing_step, step
from workflows.common.runbook import Runbook
from workflows.rollout.release_old_nodes import Releases
from workflows.scaling.scale_up import SizingTurn

_SHORTAGES = (Code.OUT_OF_STOCK, Code.OUT_OF_QUOTA)


class Successors:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: Progress) -> None:
        self._runbook = runbook
        self._request = request
        self._progress = progress
        self._target = progress.target

    async def buy(self, wave: Wave) -> bool:
        """False if the cloud sold only some, with which the next wave is to make do."""
        why = f"Successors for {count(len(wave.buy_for), 'machine')}"
        self._runbook.say(
            self._progress.step(wave),
            [f"{count(len(wave.buy_for) + len(wave.awaited), 'successor')} to be bought and checked"],
        )
        going = [victim.node.name for victim in wave.outgoing if victim.node and victim.machine in wave.buy_for]
        turn = SizingTurn(
            self._runbook,
            self._target,
            None,
            self._request.timeout,
            why,
            more=len(wave.buy_for),
            successors=True,
            stands_in_for=going,
        )
        try:
            async with turn:
                await turn.buy_successors(wave.awaited, waits_for_stock=wave.fills_vacancies)
                if workflow.patched("successors-are-recorded-within-their-turn"):  # as a surge is
                    await self._note(wave, turn.growth)
                    return True
        except asyncio.CancelledError:
            await self._note(wave, turn.growth)
            raise
        except DroverError as error:
            if error.code is Code.SUPERSEDED:  # what was bought counts toward the newer target
                self._progress.setbacks += 1
                return True
            unfit = _unfit(turn.growth) if error.code in (*_SHORTAGES, Code.MACHINES_NOT_READY) else []
            await self._note(wave, turn.growth, unfit)
            if unfit:
                raise _not_ready(unfit) from None
            if error.code not in _SHORTAGES:
                raise
            return await self._without_stock(wave, turn.growth, error)
        await self._note(wave, turn.growth)
        return True

    async def _note(self, wave: Wave, growth: Growth, unfit: list[MachineView] | None = None) -> None:
        progress, failed = self._progress, [each.id for each in unfit or ()]
        new = [each for each in growth.bought if each.id not in wave.awaited]
        progress.bought, progress.bought_count = [*progress.bought, *new][:MOST_NAMED], progress.bought_count + len(new)
        bought = Bought(
            target=self._target, buy_for=wave.buy_for, awaited=wave.awaited, machines=growth.bought, failed=failed
        )
        with suppress(DroverError):  # the group has gone
            await closing_step(Replacing.note_successors, bought, "Record the successors")

    async def _without_stock(self, wave: Wave, growth: Growth, error: DroverError) -> bool:
        progress, why = self._progress, growth.shortage.cause if growth.shortage else error.cause
        if wave.fills_vacancies:
            lack = count(len(wave.buy_for) - growth.bought_count, "node")
            raise DroverError(
                error.code, f"Group {self._request.group} is {lack} short, which the cloud did not sell. {why}"
            )
        if growth.bought_count or wave.spares:
            return False
        going = [each for each in wave.outgoing if each.machine in wave.buy_for]
        if not progress.releases_first:
            await self._ask_to_release_first(
                going, DroverError(error.code, f"No successor could be bought. {why}", error.way_out)
            )
            progress.releases_first = True
            return True
        progress.back_to = ""
        vacancies = Vacancies(target=self._target, machines=[each.machine for each in going])
        await step(Replacing.note_vacancies, vacancies, "Record that they go first")
        await Releases(self._runbook, self._request, progress).release(wave, going)
        return True

    async def _ask_to_release_first(self, going: list[Victim], shortage: DroverError) -> None:
        plan = [
            shortage.cause,
            f"If approved, old nodes are released first, beginning with {some([each.name for each in going])}.",
            "That frees their quota; but the cloud may still sell nothing, and may not sell their like again.",
            "The group is never more than one wave short: if that wave cannot be bought, the change stops.",
        ]
        asking = self._request.model_copy(update={"require_approval": True, "approve_within": self._request.timeout})
        try:
            verdict = await self._runbook.approval(asking, plan)
        except DroverError as error:
            shortage.cause += f" Releasing first was not approved. {error.cause}"
            raise shortage from None
        if verdict.by:
            self._target.by = f"{self._target.by or 'someone'}, releasing first approved by {verdict.by}"


def _unfit(growth: Growth) -> list[MachineView]:
    """Where one has failed, those that were still booting beside it are not to blame."""
    late = [each for each in growth.bought if each.state not in (Arrival.READY, Arrival.LEAVING)]
    return [each for each in late if each.node in growth.failed] or late


def _not_ready(unfit: list[MachineView]) -> DroverError:
    why = {Arrival.BOOTING: "it never joined the cluster", Arrival.JOINED: "it is not Ready with all its GPUs"}
    faults = [
        f"{each.node or each.id} ({each.why or why.get(each.state, 'its checks have not passed')})" for each in unfit
    ]
    cause = f"The change stopped at a new node that failed: {some(faults, 3, '; ')}."
    way_out = "It is kept for you to look at, and still billed; the next `apply` releases it."
    return DroverError(
        Code.MACHINES_NOT_READY, cause, way_out, {"late": [each.model_dump(mode="json") for each in unfit]}
    )
