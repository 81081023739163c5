"""The work on a recall's present stage. It runs beside the loop that answers people, which may interrupt it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from enum import Enum, auto

from temporalio import workflow

from activities.repair.recall import Recalling
from drover.model.alerts.payloads import Next
from drover.model.common.enums import Policy, Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import as_note
from drover.model.health.payloads import GateVerdict
from drover.model.repair.payloads import Vigil
from drover.model.repair.requests import StageRequest
from drover.plan.repair.stages import open_moves
from workflows.common.calls import HEARTBEAT, stop_tasks, watch
from workflows.repair.recall_drain import RecallDrain
from workflows.repair.remediate import AutoRepair
from workflows.repair.state import RecallCase

_CLOCK_SKEW = timedelta(minutes=1)  # a worker whose clock is ahead must not end vigil after vigil at once
_QUIET_HEARTBEAT = timedelta(seconds=30)
_AFTER_A_HICCUP = timedelta(minutes=1)


class Work(Enum):
    WAITING = auto()  # which alone a new run may interrupt
    DRAINING = auto()
    REPAIRING = auto()


class Tending:
    def __init__(self, case: RecallCase) -> None:
        self._case = case
        self._say = case.runbook.say
        self._task: asyncio.Task[None] | None = None
        self.work = Work.WAITING

    def keep_going(self, until: datetime) -> None:
        self._task = self._task or asyncio.create_task(self._tend(until))

    def is_done(self) -> bool:
        """The node needs another look."""
        return self._task is not None and self._task.done()

    def collect(self) -> None:
        """Raises what the work raised."""
        assert self._task
        task, self._task = self._task, None
        task.result()

    async def interrupt(self) -> bool:
        """Stops the work, and waits for its undo. False if there was none."""
        task, self._task = self._task, None
        if task is None:
            return False
        await stop_tasks(task)  # whatever it met, the next look at the node meets too
        return True

    async def _tend(self, until: datetime) -> None:
        case, found = self._case, self._case.found
        until = max(until, workflow.now() + _CLOCK_SKEW)
        vigil = Vigil(target=case.target, stage=case.stage, until=until, gist=found.gist)
        if found.hindrance:
            self._say("Its repair waits", [found.hindrance])
            await watch(Recalling.keep_vigil, vigil, f"Wait: {found.hindrance}", HEARTBEAT)
        elif found.rules and (found.dead or case.stage is not Stage.RECALLED):
            with self._doing(Work.REPAIRING):
                await self._repair()
        elif case.stage is not Stage.RECALLED or (found.recall and found.recall.needs_person):
            why = [found.recall.needs_person] if found.recall and found.recall.needs_person else []
            self._say(f"Waiting for a person. {open_moves(case.node, case.stage)}", why)
            await watch(Recalling.keep_vigil, vigil, f"{case.stage.words}: waiting for a person", _QUIET_HEARTBEAT)
        elif case.request.policy is Policy.WAIT:
            self._say("Waiting for the node to empty", [f"{each} is still there" for each in found.occupied_by])
            vigil.occupied_by = found.occupied_by
            await watch(Recalling.keep_vigil, vigil, "Wait for the node to empty", HEARTBEAT)
        else:
            with self._doing(Work.DRAINING):
                is_blocked = await RecallDrain(case.runbook, case.request, case.carried, found).is_blocked(vigil)
            if is_blocked:
                await watch(Recalling.keep_vigil, vigil, f"Blocked: {case.runbook.state.blockers[0].cause}", HEARTBEAT)

    async def _repair(self) -> None:
        case = self._case
        repair = AutoRepair(case.runbook, case.target, case.found, case.request.allow)
        try:
            if case.stage is Stage.READY_TO_REPAIR:
                await self._move(StageMove.REPAIR, "", None)
                return
            advice = await repair.run()
            if repair.replaced_by:
                case.end_as_replaced(repair.replaced_by, advice.why)
            elif advice.next is Next.RETURN:
                await self._move(StageMove.PRODUCTION, advice.why, repair.gate)
        except DroverError as error:
            if error.code is Code.NODE_GONE:
                raise
            if error.code is not Code.NODE_UNHEALTHY:  # as when a fault has just joined, which is treated next
                self._say("Its repair was held up, and tries again in a minute", [error.cause])
                await workflow.sleep(_AFTER_A_HICCUP)

    async def _move(self, move: StageMove, why: str, gate: GateVerdict | None) -> None:
        request = StageRequest(reason=as_note(why), by=as_note(self._case.target.by), automatic=True)
        await self._case.move(move, request, gate)

    @contextmanager
    def _doing(self, work: Work) -> Iterator[None]:
        self.work = work
        try:
            yield
        finally:
            self.work = Work.WAITING
