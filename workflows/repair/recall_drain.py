"""Drains a recalled node with the permissions granted so far, and works out when to retry a drain that fails."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from temporalio import workflow

from drover.model.common.errors import Code, DroverError
from drover.model.drain.payloads import DrainMode
from drover.model.drain.plan import Blocker, Move, blockers_of
from drover.model.repair.payloads import RecallProgress, RecallSnapshot, RecallWatchInput
from drover.model.repair.requests import RecallRequest
from drover.plan.drain.blockers import PERMISSION_FOR_CODE
from drover.plan.repair.escalation import granted_permissions
from workflows.common.runbook import Runbook
from workflows.drain.drainer import NodeDrainer

_FIRST_RETRY = timedelta(minutes=1)
_LONGEST_RETRY = timedelta(hours=1)
_JUST_AFTER = timedelta(milliseconds=200)


class DrainRetry(NamedTuple):
    watch: RecallWatchInput  # The drain is tried again when this watch ends.
    status: str
    waiting_for: list[str]


class RecallDrain:
    def __init__(self, runbook: Runbook, progress: RecallProgress) -> None:
        self._runbook = runbook
        self.progress = progress  # What one attempt passes to the next. Only this class changes it.

    async def attempt(
        self, request: RecallRequest, snapshot: RecallSnapshot, watch: RecallWatchInput
    ) -> DrainRetry | None:
        """Run one drain. If the next one must wait, return a copy of `watch` that says for what."""
        drainer = self._drainer(request, snapshot, DrainMode.RECALL)
        try:
            self.progress.emptied = await drainer.run()
        except DroverError as error:
            if error.code is Code.NODE_GONE:
                raise
            if error.code is Code.DRAIN_BLOCKED and not set(snapshot.stricken) <= set(self.progress.evicted):
                await self._evict_from_failed_gpus(request, snapshot)
                return None
            return self._schedule_retry(error, drainer, snapshot, watch)
        self._note_returning(move for move in drainer.moves if move.may_return)
        return None

    def reset_back_off(self) -> None:
        self.progress.failed_drains = 0

    def _drainer(self, request: RecallRequest, snapshot: RecallSnapshot, mode: DrainMode) -> NodeDrainer:
        target, returning, allow, pods = self.progress.target, self.progress.returning, request.allow, snapshot.stricken
        if snapshot.recall and snapshot.rules:
            allow = sorted({*allow, *granted_permissions(snapshot.recall, snapshot.rules, workflow.now())})
        return NodeDrainer(self._runbook, target, request, mode, allow=allow, returning=returning, failed_gpu_pods=pods)

    async def _evict_from_failed_gpus(self, request: RecallRequest, snapshot: RecallSnapshot) -> None:
        """Try once to evict the pods on failed GPUs, which should not wait for whatever blocks the other pods."""
        self.progress.evicted, drainer = snapshot.stricken, self._drainer(request, snapshot, DrainMode.FAILED_GPUS)
        with suppress(DroverError):  # The full drain that follows reports the same error.
            if (await drainer.preview()).moves:
                await drainer.run()

    def _note_returning(self, moves: Iterable[Move]) -> None:
        """Remember these workloads, so that a pod of theirs that comes back to the node is not evicted again."""
        workloads = (move.headcount.workload_uid for move in moves if move.headcount)
        self.progress.returning = sorted({*self.progress.returning, *workloads})

    def _schedule_retry(
        self, error: DroverError, drainer: NodeDrainer, snapshot: RecallSnapshot, base: RecallWatchInput
    ) -> DrainRetry:
        recall, rules, progress = snapshot.recall, snapshot.rules, self.progress
        watch = base.model_copy(update={"rules": rules})
        if error.code is Code.POD_RETURNED:
            self._note_returning(move for move in drainer.moves if move.workload == error.details.get("workload"))
        if error.code is Code.DRAIN_BLOCKED:
            watch.order, watch.blockers = drainer.input, blockers_of(error)
            status = "Cordoned, but the drain is blocked. It continues by itself when the blockers clear"
        else:
            delay = min(min(_FIRST_RETRY, drainer.timeout) * 2 ** min(progress.failed_drains, 16), _LONGEST_RETRY)
            progress.failed_drains += 1
            watch.until, watch.blockers = workflow.now() + delay, [Blocker.from_error(error)]
            watch.quiet = error.code is Code.CANCELLED
            status = f"Cordoned, but the drain failed. It is retried at {watch.until:%H:%M:%S} UTC"
        if not (recall and rules and (coming := sorted(set(rules.allow) - set(drainer.input.allow)))):
            return DrainRetry(watch, status, [])
        # The group grants more permissions later. Retry then, and notify nobody of blockers that those will override.
        due = recall.since + rules.allow_after
        watch.until = min(watch.until, max(due, workflow.now()) + _JUST_AFTER)
        watch.quiet |= all(PERMISSION_FOR_CODE.get(blocker.code) in coming for blocker in watch.blockers)
        return DrainRetry(watch, status, [f"its group allows {', '.join(coming)} from {due:%H:%M:%S} UTC"])
