"""The work on a recall's present stage. It runs beside the loop that answers people, which may interrupt it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from enum import Enum, auto

from temporalio import workflow

from activities.repair.recall import RecallActivities
from drover.model.common.enums import Policy, Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import as_note
from drover.model.health.payloads import ReadinessResult
from drover.model.repair.payloads import NextAction, RecallWatchInput
from drover.model.repair.requests import StageRequest
from drover.plan.repair.stages import describe_stage_moves
from workflows.common.calls import HEARTBEAT_TIMEOUT, cancel_and_wait, run_abandonable
from workflows.repair.recall_drain import RecallDrain
from workflows.repair.remediate import RemediationRound
from workflows.repair.state import RecallContext

_CLOCK_SKEW = timedelta(minutes=1)  # a worker whose clock is ahead must not end vigil after vigil at once
_QUIET_HEARTBEAT = timedelta(seconds=30)
_AFTER_A_HICCUP = timedelta(minutes=1)


class StageWork(Enum):
    WAITING = auto()  # which alone a new run may interrupt
    DRAINING = auto()
    REPAIRING = auto()


class StageReconciler:
    def __init__(self, case: RecallContext) -> None:
        self._case = case
        self._say = case.runbook.set_status
        self._task: asyncio.Task[None] | None = None
        self.work = StageWork.WAITING

    def ensure_running(self, until: datetime) -> None:
        self._task = self._task or asyncio.create_task(self._tend(until))

    def is_done(self) -> bool:
        """The node needs another look."""
        return self._task is not None and self._task.done()

    def finish(self) -> None:
        """Raises what the work raised."""
        assert self._task
        task, self._task = self._task, None
        task.result()

    async def interrupt(self) -> bool:
        """Stops the work, and waits for its undo. False if there was none."""
        task, self._task = self._task, None
        if task is None:
            return False
        await cancel_and_wait(task)  # whatever it met, the next look at the node meets too
        return True

    async def _tend(self, until: datetime) -> None:
        case, found = self._case, self._case.snapshot
        until = max(until, workflow.now() + _CLOCK_SKEW)
        vigil = RecallWatchInput(target=case.target, stage=case.stage, until=until, gist=found.gist)
        if found.hindrance:
            self._say("Its repair waits", [found.hindrance])
            await run_abandonable(RecallActivities.keep_vigil, vigil, f"Wait: {found.hindrance}", HEARTBEAT_TIMEOUT)
        elif found.rules and (found.dead or case.stage is not Stage.RECALLED):
            with self._doing(StageWork.REPAIRING):
                await self._repair()
        elif case.stage is not Stage.RECALLED or (found.recall and found.recall.needs_person):
            why = [found.recall.needs_person] if found.recall and found.recall.needs_person else []
            self._say(f"Waiting for a person. {describe_stage_moves(case.node, case.stage)}", why)
            await run_abandonable(
                RecallActivities.keep_vigil, vigil, f"{case.stage.display_name}: waiting for a person", _QUIET_HEARTBEAT
            )
        elif case.request.policy is Policy.WAIT:
            self._say("Waiting for the node to empty", [f"{each} is still there" for each in found.occupied_by])
            vigil.occupied_by = found.occupied_by
            await run_abandonable(RecallActivities.keep_vigil, vigil, "Wait for the node to empty", HEARTBEAT_TIMEOUT)
        else:
            with self._doing(StageWork.DRAINING):
                is_blocked = await RecallDrain(
                    case.runbook, case.request, case.progress, found
                ).drain_or_schedule_retry(vigil)
            if is_blocked:
                await run_abandonable(
                    RecallActivities.keep_vigil,
                    vigil,
                    f"Blocked: {case.runbook.state.blockers[0].cause}",
                    HEARTBEAT_TIMEOUT,
                )

    async def _repair(self) -> None:
        case = self._case
        repair = RemediationRound(case.runbook, case.target, case.snapshot, case.request.allow)
        try:
            if case.stage is Stage.READY_TO_REPAIR:
                await self._move(StageMove.REPAIR, "", None)
                return
            advice = await repair.run()
            if repair.replaced_by:
                case.end_as_replaced(repair.replaced_by, advice.why)
            elif advice.next is NextAction.RETURN:
                await self._move(StageMove.PRODUCTION, advice.why, repair.readiness)
        except DroverError as error:
            if error.code is Code.NODE_GONE:
                raise
            if error.code is not Code.NODE_UNHEALTHY:  # as when a fault has just joined, which is treated next
                self._say("Its repair was held up, and tries again in a minute", [error.cause])
                await workflow.sleep(_AFTER_A_HICCUP)

    async def _move(self, move: StageMove, why: str, gate: ReadinessResult | None) -> None:
        request = StageRequest(reason=as_note(why), by=as_note(self._case.target.by), automatic=True)
        await self._case.change_stage(move, request, gate)

    @contextmanager
    def _doing(self, work: StageWork) -> Iterator[None]:
        self.work = work
        try:
            yield
        finally:
            self.work = StageWork.WAITING
