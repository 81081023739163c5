"""Buys hibernated groups back to their sizes, and resumes the jobs that their hibernation suspended."""

from contextlib import suppress
from typing import Any

from temporalio import workflow

from activities.scaling.hibernate import HibernationActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import WAKE_GROUPS
from drover.model.common.text import dollars, join_some, pluralise
from drover.model.groups.payloads import GroupInput
from drover.model.scaling.lifecycle_payloads import EndPhaseInput
from drover.model.scaling.lifecycle_requests import WakeRequest
from drover.model.scaling.lifecycle_results import Waker, WakeResult
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.rollback import rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.scaling.scale_to_zero import find_groups, gather_failures
from workflows.scaling.scale_up import ResizeSession

_TOO_FEW = (Code.OUT_OF_STOCK, Code.OUT_OF_QUOTA, Code.MACHINES_NOT_READY)


@workflow.defn(name=WAKE_GROUPS)
class WakeGroups(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> WakeResult:
        with self.report_failures():
            self._request = request = WakeRequest.parse(*arguments)
            self.set_group_summary(request, f"Wake {request.subject}")
            self._errand = await find_groups(request, request.names)
            return await self.preview_or_run(request, self._errand, self._preview, self._wake_all)

    async def _plan(self) -> WakeResult:
        return await run_activity(HibernationActivities.plan_waking, self._errand, "Read what the groups remember")

    async def _preview(self) -> WakeResult:
        plan = await self._plan()
        more, costs = sum(max(it.wakes_to - it.size, 0) for it in plan.groups), [it.hourly_cost for it in plan.groups]
        cost = "" if None in costs or not more else f", for {dollars(sum(filter(None, costs)))} an hour more"
        deeds = f"buy {pluralise(more, 'machine')}{cost}, and resume {pluralise(len(plan.resumed), 'job')}"
        message = f"Waking {join_some([each.group for each in plan.groups])} would {deeds}."
        return plan.model_copy(update={"message": message, "dry_run": True})

    async def _wake_all(self) -> WakeResult:
        self.set_status("Planning")
        self._result = result = (await self._plan()).model_copy(update={"resumed": []})
        self._awake: list[str] = []
        async with rollback_on_failure(self._give_up):
            raise_if_cancelled()
            await run_shielded(HibernationActivities.begin_waking, self._errand, "Mark the groups waking")
            # A GPU pool wakes after its parts, or its autoscaler would buy for the pods that they are about to hold.
            wholes = {each.part_of for each in result.groups}
            failures = await gather_failures(self._wake(each) for each in result.groups if each.group not in wholes)
            wholes -= {each.part_of for each in result.groups if each.group not in self._awake}
            failures += await gather_failures(self._wake(each) for each in result.groups if each.group in wholes)
            if failures:
                raise self._failure(failures)
        nodes, jobs = pluralise(sum(each.size for each in result.groups), "node"), pluralise(len(result.resumed), "job")
        result.message = f"Woke {join_some(sorted(self._awake))}, with {nodes}. Resumed {jobs}."
        return result

    async def _wake(self, waker: Waker) -> None:
        """Its jobs are resumed only once its nodes serve, so that none starts on a part of what it needs."""
        request, target = self._request, self._errand.target_for(waker.group)
        if waker.buys:
            turn = ResizeSession(self, target, waker.wakes_to, request.timeout, "Waking", replaces=True)
            try:
                async with turn:
                    await turn.scale_up()
            except DroverError as error:
                if not (request.accept_fewer and error.code in _TOO_FEW):
                    raise
                self._result.warnings.append(error.cause)
            waker.size = turn.progress.size
            self._result.warnings += turn.progress.zone_notes
        raise_if_cancelled()
        resumed = await run_shielded(
            HibernationActivities.finish_waking, GroupInput(target=target), f"Wake {waker.group}"
        )
        self._result.resumed = sorted({*self._result.resumed, *resumed})[:MAX_LISTED_IN_RESULT]
        self._awake.append(waker.group)

    def _failure(self, failures: list[DroverError]) -> DroverError:
        first = failures[0]
        asleep = [each.group for each in self._result.groups if each.group not in self._awake]
        words = [
            join_some([each.cause for each in failures], 3, " "),
            f"Still hibernated, jobs included: {join_some(asleep)}.",
        ]
        words += [f"Awake: {join_some(sorted(self._awake))}."] * bool(self._awake)
        again = "Run this again to go on; with --accept-fewer, a group wakes with the nodes that it gets."
        details = first.details | {"awake": sorted(self._awake), "hibernated": asleep}
        return DroverError(first.code, " ".join(words), again if first.code in _TOO_FEW else first.way_out, details)

    async def _give_up(self, why: str) -> str:
        """The machines that it bought stay, as they are hard to come by."""
        with suppress(DroverError):  # a worker will see to it
            end = EndPhaseInput(errand=self._errand, failure=why)
            await run_shielded(
                HibernationActivities.end_hibernation, end, "Leave the groups that are not awake hibernated"
            )
        return ""
