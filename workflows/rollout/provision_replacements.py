"""Provisions and checks the replacements for one wave. If the cloud sells none, it asks to release old nodes first."""

import asyncio
from collections.abc import Sequence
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
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.rollout.release_old_nodes import release_wave
from workflows.scaling.resize_lock import ResizeSession

_SHORTAGES = (Code.OUT_OF_STOCK, Code.OUT_OF_QUOTA)


class ReplacementProvisioner:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: RolloutProgress, wave: RolloutWave) -> None:
        self._runbook, self._request, self._progress, self._wave = runbook, request, progress, wave
        self._target = progress.target
        self._old = [candidate for candidate in wave.outgoing if candidate.machine in wave.buy_for]

    async def provision(self) -> bool:
        """Return whether the next wave may buy too. If the cloud sold only some, that wave must use those first."""
        runbook, wave, more = self._runbook, self._wave, len(self._wave.buy_for)
        waiting_for = f"{pluralise(more + len(wave.awaited), 'replacement')} to be bought and checked"
        runbook.set_status(self._progress.status_line(wave), [waiting_for])
        why, nodes = f"Replacements for {pluralise(more, 'machine')}", [old.name for old in self._old if old.node]
        session = ResizeSession(
            runbook, self._target, None, self._request.timeout, why, more=more, successors=True, stands_in_for=nodes
        )
        try:
            async with session:
                await session.provision_replacements(wave.awaited, waits_for_stock=wave.fills_vacancies)
                if workflow.patched("successors-are-recorded-within-their-turn"):  # So a termination finds a record.
                    await self._record(session.progress)
                    return True
        except asyncio.CancelledError:
            await self._record(session.progress)
            raise
        except DroverError as error:
            if error.code is Code.SUPERSEDED:  # The new machines count towards the newer target.
                self._progress.setbacks += 1
                return True
            failed = _failed_machines(session.progress) if error.code in (*_SHORTAGES, Code.MACHINES_NOT_READY) else []
            await self._record(session.progress, [machine.id for machine in failed])
            if failed:
                raise _not_ready_error(failed) from None
            if error.code not in _SHORTAGES:
                raise
            return await self._handle_shortage(session.progress, error)
        await self._record(session.progress)
        return True

    async def _record(self, scale_up: ScaleUpProgress, failed: Sequence[str] = ()) -> None:
        progress, wave, machines = self._progress, self._wave, scale_up.bought
        new = [machine for machine in machines if machine.id not in wave.awaited]
        progress.bought = [*progress.bought, *new][:MAX_LISTED_IN_RESULT]
        progress.bought_count += len(new)
        replacements = ReplacementsInput(
            target=self._target, buy_for=wave.buy_for, awaited=wave.awaited, machines=machines, failed=list(failed)
        )
        with suppress(DroverError):  # The group has been deleted.
            await run_shielded(RolloutActivities.record_replacements, replacements, "Record the replacements")

    async def _handle_shortage(self, scale_up: ScaleUpProgress, error: DroverError) -> bool:
        """Use the replacements that exist, or else release old nodes first once that is approved."""
        progress, wave, why = self._progress, self._wave, (scale_up.shortage or error).cause
        if wave.fills_vacancies:
            missing = pluralise(len(wave.buy_for) - scale_up.bought_count, "node")
            cause = f"Group {self._request.group} is {missing} short, which the cloud did not sell. {why}"
            raise DroverError(error.code, cause)
        if scale_up.bought_count or wave.spares:
            return False
        if progress.releases_first:
            progress.back_to = ""
            first = ReleaseFirstInput(target=self._target, machines=[old.machine for old in self._old])
            await run_activity(RolloutActivities.record_unreplaced, first, "Record the nodes that are released first")
            await release_wave(self._runbook, self._request, progress, wave, self._old)
        else:
            shortage = DroverError(error.code, f"No replacement could be bought. {why}", error.way_out)
            await self._ask_to_release_first(shortage)
            progress.releases_first = True
        return True

    async def _ask_to_release_first(self, shortage: DroverError) -> None:
        plan = [
            shortage.cause,
            f"If approved, old nodes are released first, beginning with {join_some([old.name for old in self._old])}.",
            "That frees their quota, but the cloud may still sell nothing, and may not sell the old type again.",
            "The group is never more than one wave short: if that wave cannot be bought, the change stops.",
        ]
        request = self._request.model_copy(update={"require_approval": True, "approve_within": self._request.timeout})
        try:
            decision = await self._runbook.await_approval(request, plan)
        except DroverError as error:
            shortage.cause += f" Releasing first was not approved. {error.cause}"
            raise shortage from None
        if decision.by:
            self._target.by = f"{self._target.by or 'someone'}, releasing first approved by {decision.by}"


def _failed_machines(scale_up: ScaleUpProgress) -> list[MachineView]:
    """Return the new machines that failed their checks or, if none did, those that never became ready."""
    late = [machine for machine in scale_up.bought if machine.state not in (Arrival.READY, Arrival.LEAVING)]
    return [machine for machine in late if machine.node in scale_up.failed] or late


def _not_ready_error(failed: list[MachineView]) -> DroverError:
    why = {Arrival.BOOTING: "it never joined the cluster", Arrival.JOINED: "it is not Ready with all its GPUs"}
    faults = [f"{new.node or new.id} ({new.why or why.get(new.state, 'its checks have not passed')})" for new in failed]
    cause = f"The change stopped at a new node that failed: {join_some(faults, 3, '; ')}."
    way_out = "The node is kept for you to inspect, and is still billed. The next `drover apply` releases it."
    details = {"late": [machine.model_dump(mode="json") for machine in failed]}
    return DroverError(Code.MACHINES_NOT_READY, cause, way_out, details)
