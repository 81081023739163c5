"""Takes over the marks of a lost Temporal namespace. The workers' periodic clean-up then settles each of them."""

import asyncio
import time
from collections import Counter

from temporalio import activity

from activities.common.context import Tools, giving_up
from drover.kube.installation import install, missing_objects
from drover.kube.recovery.all_marks import read_marks
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MOST_NAMED
from drover.model.common.text import some
from drover.model.jobs.moves import Phase
from drover.model.recovery.payloads import (
    Awaiting,
    FoundMark,
    OtherNamespace,
    RecoverRequest,
    RecoverResult,
    another_drover,
)
from drover.plan.recovery.takeover import cautions, in_words, unsettled

_LOOK_SECONDS = 1.0
_SPEAK_AFTER_SECONDS = 5.0
_LINES = 10


class Recovering:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="plan_recovery")
    async def plan_recovery(self, request: RecoverRequest) -> RecoverResult:
        """Changes nothing but the roll call, unless it is no dry run: then it first creates what was deleted."""
        tools, client = self._tools, self._tools.cache.client
        await tools.liveness.require_same_namespace()
        with giving_up(after=tools.settings.give_up_after):
            created = await missing_objects(client, tools.settings.namespace)
            if created:
                await install(client, tools.settings.namespace, dry_run=request.dry_run)
            found = await self._others_marks()
            counts = Counter(mark.operation.temporal for mark in found)
            ids = {mark.operation.temporal for mark in unsettled(found)}
            if taker := (await tools.roll_calls.read(tools.liveness.namespace_id)).taken_over_by:
                ids.add(taker)
            namespaces = await asyncio.gather(*(self._judge(id, counts[id], request) for id in sorted(ids)))
        if unknown := [id for id in request.forced if id not in ids]:
            way_out = "`drover recover --dry-run` shows the ids; or leave `take_from` out."
            raise DroverError(Code.BAD_INPUT, f"Temporal namespace {some(unknown)} has no mark in use here.", way_out)
        taken = {namespace.id for namespace in namespaces if namespace.taken}
        found = [mark for mark in found if mark.operation.temporal in taken]
        result = RecoverResult(
            message=in_words(namespaces, found, created, dry_run=request.dry_run),
            dry_run=request.dry_run,
            namespaces=namespaces,
            marks=found[:MOST_NAMED],
            created=created,
            warnings=cautions(tools.fleet.nodes, namespaces),
        )
        if refusal := result.refusal():
            result.message = str(refusal)
        elif alive := [namespace for namespace in namespaces if not namespace.taken]:
            result.warnings.append(str(another_drover(alive)))
        return result

    @activity.defn(name="take_over")
    async def take_over(self, namespaces: list[str]) -> None:
        tools, own = self._tools, self._tools.liveness.namespace_id
        await tools.liveness.require_same_namespace()
        for namespace_id in namespaces:
            await tools.roll_calls.hand_over(namespace_id, own)
        if (await tools.roll_calls.read(own)).taken_over_by in filter(None, namespaces):
            await tools.roll_calls.hand_over(own, "")
            tools.liveness.ownership.taken_over_by = ""
        await tools.roll_calls.remove_oldest()

    @activity.defn(name="await_clean_up")
    async def await_clean_up(self, awaiting: Awaiting) -> list[str]:
        """Returns what is still left, when that is nothing or news, or at the deadline."""
        tools, speak_after = self._tools, time.time() + _SPEAK_AFTER_SECONDS
        with giving_up(awaiting.deadline):
            while True:
                tools.clean_up_due.set()
                await asyncio.sleep(_LOOK_SECONDS)
                # A job that waits for room may wait for hours, and does so with no operation in any case.
                moves = (record.move for record in tools.fleet.job_records)
                parked = {move.mark for move in moves if move and move.phase is Phase.PARKED}
                left = [
                    str(mark)
                    for mark in unsettled(await self._others_marks())
                    if mark.operation.temporal in awaiting.namespaces and mark.operation not in parked
                ][:_LINES]
                has_news = left != awaiting.known and time.time() >= speak_after
                if not left or has_news or time.time() >= awaiting.deadline.timestamp():
                    return left

    async def _others_marks(self) -> list[FoundMark]:
        """An operation that began just as the namespace was replaced has the old id, and is running all the same."""
        tools = self._tools
        found = await read_marks(tools.cache.client, tools.settings.namespace, tools.fleet.owners)
        others = [mark for mark in found if mark.operation.temporal != tools.liveness.namespace_id]
        operations = {mark.operation for mark in unsettled(others)}
        running = {operation for operation in operations if await tools.liveness.runs_here(operation)}
        return [mark for mark in others if mark.operation not in running]

    async def _judge(self, namespace_id: str, marks: int, request: RecoverRequest) -> OtherNamespace:
        ownership = self._tools.liveness.ownership
        alive_at = "" if await ownership.covers(namespace_id) else await ownership.roll_call(namespace_id)
        taken = not alive_at or namespace_id in request.forced
        return OtherNamespace(id=namespace_id, marks=marks, alive_at=alive_at, taken=taken)
