"""Buys and checks the successors of one wave. If the cloud sells none, it asks whether to release first."""

import asyncio
from contextlib import suppress

from temporalio import workflow

from activities.rollout.replace import RolloutActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import join_some, pluralise
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import Arrival, MachineView
from drover.model.rollout.replace_payloads import ReleaseFirstInput, ReplacementsInput, RolloutProgress, RolloutWave
from drover.model.scaling.payloads import ScaleUpProgress
from drover.model.scaling.results import Victim
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.rollout.release_old_nodes import WaveReleaser
from workflows.scaling.scale_up import ResizeSession

_SHORTAGES = (Code.OUT_OF_STOCK, Code.OUT_OF_QUOTA)


class ReplacementProvisioner:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: RolloutProgress) -> None:
        self._runbook = runbook
        self._request = request
        self._progress = progress
        self._target = progress.target

    async def provision(self, wave: RolloutWave) -> bool:
        """False if the cloud sold only some, with which the next wave is to make do."""
        why = f"Successors for {pluralise(len(wave.buy_for), 'machine')}"
        self._runbook.set_status(
            self._progress.status_line(wave),
            [f"{pluralise(len(wave.buy_for) + len(wave.awaited), 'successor')} to be bought and checked"],
        )
        going = [victim.node.name for victim in wave.outgoing if victim.node and victim.machine in wave.buy_for]
        turn = ResizeSession(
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
                await turn.provision_replacements(wave.awaited, waits_for_stock=wave.fills_vacancies)
                if workflow.patched("successors-are-recorded-within-their-turn"):  # as a surge is
                    await self._note(wave, turn.progress)
                    return True
        except asyncio.CancelledError:
            await self._note(wave, turn.progress)
            raise
        except DroverError as error:
            if error.code is Code.SUPERSEDED:  # what was bought counts toward the newer target
                self._progress.setbacks += 1
                return True
            unfit = _unfit(turn.progress) if error.code in (*_SHORTAGES, Code.MACHINES_NOT_READY) else []
            await self._note(wave, turn.progress, unfit)
            if unfit:
                raise _not_ready(unfit) from None
            if error.code not in _SHORTAGES:
                raise
            return await self._without_stock(wave, turn.progress, error)
        await self._note(wave, turn.progress)
        return True

    async def _note(self, wave: RolloutWave, growth: ScaleUpProgress, unfit: list[MachineView] | None = None) -> None:
        progress, failed = self._progress, [each.id for each in unfit or ()]
        new = [each for each in growth.bought if each.id not in wave.awaited]
        progress.bought, progress.bought_count = (
            [*progress.bought, *new][:MAX_LISTED_IN_RESULT],
            progress.bought_count + len(new),
        )
        bought = ReplacementsInput(
            target=self._target, buy_for=wave.buy_for, awaited=wave.awaited, machines=growth.bought, failed=failed
        )
        with suppress(DroverError):  # the group has gone
            await run_shielded(RolloutActivities.note_successors, bought, "Record the successors")

    async def _without_stock(self, wave: RolloutWave, growth: ScaleUpProgress, error: DroverError) -> bool:
        progress, why = self._progress, growth.shortage.cause if growth.shortage else error.cause
        if wave.fills_vacancies:
            lack = pluralise(len(wave.buy_for) - growth.bought_count, "node")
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
        vacancies = ReleaseFirstInput(target=self._target, machines=[each.machine for each in going])
        await run_activity(RolloutActivities.note_vacancies, vacancies, "Record that they go first")
        await WaveReleaser(self._runbook, self._request, progress).release(wave, going)
        return True

    async def _ask_to_release_first(self, going: list[Victim], shortage: DroverError) -> None:
        plan = [
            shortage.cause,
            f"If approved, old nodes are released first, beginning with {join_some([each.name for each in going])}.",
            "That frees their quota; but the cloud may still sell nothing, and may not sell their like again.",
            "The group is never more than one wave short: if that wave cannot be bought, the change stops.",
        ]
        asking = self._request.model_copy(update={"require_approval": True, "approve_within": self._request.timeout})
        try:
            verdict = await self._runbook.await_approval(asking, plan)
        except DroverError as error:
            shortage.cause += f" Releasing first was not approved. {error.cause}"
            raise shortage from None
        if verdict.by:
            self._target.by = f"{self._target.by or 'someone'}, releasing first approved by {verdict.by}"


def _unfit(growth: ScaleUpProgress) -> list[MachineView]:
    """Where one has failed, those that were still booting beside it are not to blame."""
    late = [each for each in growth.bought if each.state not in (Arrival.READY, Arrival.LEAVING)]
    return [each for each in late if each.node in growth.failed] or late


def _not_ready(unfit: list[MachineView]) -> DroverError:
    why = {Arrival.BOOTING: "it never joined the cluster", Arrival.JOINED: "it is not Ready with all its GPUs"}
    faults = [
        f"{each.node or each.id} ({each.why or why.get(each.state, 'its checks have not passed')})" for each in unfit
    ]
    cause = f"The change stopped at a new node that failed: {join_some(faults, 3, '; ')}."
    way_out = "It is kept for you to look at, and still billed; the next `apply` releases it."
    return DroverError(
        Code.MACHINES_NOT_READY, cause, way_out, {"late": [each.model_dump(mode="json") for each in unfit]}
    )
