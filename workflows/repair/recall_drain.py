"""A recall's drain: with the permissions that it has been granted, and a time to try again if it is blocked."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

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


class RecallDrain:
    def __init__(
        self, runbook: Runbook, request: RecallRequest, carried: RecallProgress, found: RecallSnapshot
    ) -> None:
        self._runbook = runbook
        self._state = runbook.state
        self._request = request
        self._carried = carried
        self._found = found

    async def drain_or_schedule_retry(self, vigil: RecallWatchInput) -> bool:
        """Tries it. If it is, `vigil` then says when to try again."""
        emptying, self._state.blockers = self._emptying(), []
        try:
            self._carried.emptied = self._state.emptied = await emptying.run()
        except DroverError as error:
            if error.code is Code.NODE_GONE:
                raise
            if error.code is Code.DRAIN_BLOCKED and await self._evict_stricken():
                return False
            self._plan_retry(error, emptying, vigil)
            self._await_grant(emptying, vigil)
            return True
        self._evict_no_more(move for move in emptying.moves if move.may_return)
        return False

    def _evict_no_more(self, moves: Iterable[Move]) -> None:
        """A pod of their workloads that is found on the node again has come back."""
        workloads = (move.headcount.workload_uid for move in moves if move.headcount)
        self._carried.returning = sorted({*self._carried.returning, *workloads})

    def _emptying(self, mode: DrainMode = DrainMode.RECALL) -> NodeDrainer:
        carried, found, allow, failed_gpu_pods = self._carried, self._found, self._request.allow, []
        if found.recall and found.rules:
            allow = sorted({*allow, *granted_permissions(found.recall, found.rules, workflow.now())})
            failed_gpu_pods = found.stricken
        return NodeDrainer(
            self._runbook,
            carried.target,
            self._request,
            mode,
            allow=allow,
            returning=carried.returning,
            failed_gpu_pods=failed_gpu_pods,
        )

    async def _evict_stricken(self) -> bool:
        """Work whose GPU has failed does not wait for whatever blocks its neighbours. Tried once for each pod."""
        if set(self._found.stricken) <= set(self._carried.evicted):
            return False
        self._carried.evicted, emptying = self._found.stricken, self._emptying(DrainMode.FAILED_GPUS)
        with suppress(DroverError):  # the drain that follows meets it too
            if (await emptying.preview()).moves:
                await emptying.run()
        return True

    def _plan_retry(self, error: DroverError, emptying: NodeDrainer, vigil: RecallWatchInput) -> None:
        carried = self._carried
        if error.code is Code.DRAIN_BLOCKED:
            vigil.order = emptying.input
            vigil.blockers = self._state.blockers = blockers_of(error)
            self._runbook.set_status("Held, but its drain is blocked. It goes on by itself when the blockers clear")
            return
        if error.code is Code.POD_RETURNED:
            self._evict_no_more(move for move in emptying.moves if move.workload == error.details.get("workload"))
        pause = min(min(_FIRST_RETRY, self._request.timeout) * 2 ** min(carried.failed_drains, 16), _LONGEST_RETRY)
        carried.failed_drains += 1
        vigil.until, vigil.quiet = workflow.now() + pause, error.code is Code.CANCELLED
        vigil.blockers = self._state.blockers = [Blocker.from_error(error)]
        self._runbook.set_status(f"Held, but its drain gave up. It tries again at {vigil.until:%H:%M:%S} UTC")

    def _await_grant(self, emptying: NodeDrainer, vigil: RecallWatchInput) -> None:
        recall, rules = self._found.recall, self._found.rules
        vigil.rules = rules
        if recall and rules and (coming := sorted(set(rules.allow) - set(emptying.input.allow))):
            due = recall.since + rules.allow_after
            vigil.until = min(vigil.until, max(due, workflow.now()) + _JUST_AFTER)
            vigil.quiet |= all(PERMISSION_FOR_CODE.get(each.code) in coming for each in vigil.blockers)
            self._runbook.set_status(
                self._state.step, [f"its group allows {', '.join(coming)} from {due:%H:%M:%S} UTC"]
            )
