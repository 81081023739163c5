"""The steps of a drain, for every runbook that empties a node."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import workflow

from activities.drain.admit import DrainAdmissionActivities
from activities.drain.move_pods import MovePodsActivities
from drover.metrics.outages import count_cutovers, count_outages
from drover.model.common.enums import Policy
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.common.results import NodeResult
from drover.model.common.text import pluralise
from drover.model.cutover.results import CutoverResult
from drover.model.drain.payloads import DrainInput, EndDrainInput, MoveRoundInput, MoveRoundResult
from drover.model.drain.plan import Move, Plan
from drover.model.drain.requests import BaseDrainRequest
from drover.model.drain.results import DrainResult
from drover.model.jobs.job import Job, Outage
from drover.plan.drain.summary import cutover_results, summarise_drain
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.admission import DrainAdmission
from workflows.drain.surge import release_surge_node

_CARRIED = (
    "waiting_for",
    "done",
    "troubled_since",
    "overtime_until",
    "gauges",
    "cutovers",
    "cutover_seconds",
    "cutover_seen_at",
)
_MOST_REPLANS = 10


class NodeDrainer:
    def __init__(
        self,
        runbook: Runbook,
        target: NodeTarget,
        request: BaseDrainRequest,
        *,
        takes_hold: bool = True,
        returning: list[str] | None = None,
    ) -> None:
        self._runbook = runbook
        self._target = target
        self._node = target.node.name
        self._timeout = request.timeout
        self._warnings: list[str] = []
        self._moved: list[Move] = []
        self._jobs: dict[str, Job] = {}
        self._outages: list[Outage] = []
        self._cutovers: list[CutoverResult] = []
        self._extra = timedelta(0)  # that workloads have asked for
        self.moves: list[Move] = []
        self.drained = False
        self.input = DrainInput(
            target=target,
            attempt=workflow.uuid4().hex[:8],
            policy=Policy.EVICT if request.policy is Policy.EVICT else Policy.GRACEFUL,
            allow=request.allow,
            alongside=request.alongside,
            returning=returning or [],
            takes_hold=takes_hold,
            deadline=workflow.now() + request.timeout,
            surge=request.surge,
            urgent=request.is_urgent,
            automatic=request.automatic,
            force="force" in request.permissions_used,
        )

    async def preview(self) -> Plan:
        return await run_activity(DrainAdmissionActivities.preview_drain, self.input, f"Plan the drain of {self._node}")

    async def run(self) -> DrainResult:
        """Leaves the node empty and held; or raises, having undone what can be undone."""
        async with self.drained_node():
            node = await run_shielded(
                MovePodsActivities.finish_drain, self._end(self.summary), f"Mark {self._node} drained"
            )
        return self.build_result(node, f"{self._node} is drained: {self.summary}.")

    @asynccontextmanager
    async def drained_node(self) -> AsyncIterator[None]:
        """Enters with the node claimed, a slot taken and the pods gone. The body frees both, unless it raises."""
        admitting = DrainAdmission(self._runbook, self.input, self._timeout, self._undo)
        try:
            plan = await admitting.run()
            self._adopt(plan)
            self._deadline = admitting.deadline
            if plan.drains:
                self._moved, self.drained = await self._move_pods(), True
            raise_if_cancelled()
            yield
        except DroverError as error:
            left = [f"{line}." for line in await self._undo(f"{error.code}: {error.cause}")]
            error.cause = " ".join([error.cause, *left, await self._give_back(admitting)]).strip()
            raise_if_cancelled()
            raise
        except asyncio.CancelledError:
            await self._undo("Cancelled")
            await self._give_back(admitting)
            raise

    @property
    def summary(self) -> str:
        return summarise_drain(self._moved, self._cutovers)

    def restart_timeout(self) -> None:
        """What follows the drain gets the whole timeout again."""
        self._deadline, self._extra = self._runbook.start_deadline(self._timeout), timedelta(0)

    def input_with_deadline(self) -> DrainInput:
        self.input.deadline = self._deadline() + self._extra
        return self.input

    def build_result(self, node: NodeResult, message: str) -> DrainResult:
        notes = [f"{each.workload}: {each.note}" for each in self._outages if each.note]
        said = {"message": message, "warnings": [*self._warnings, *notes]}
        return DrainResult(**{**dict(node), **said}, moved=self._moved, outages=self._outages, cutovers=self._cutovers)

    async def _move_pods(self) -> list[Move]:
        round = MoveRoundInput(target=self._target, order=self.input, moves=self.moves, started=workflow.now())
        verb = "Evicting" if self.input.policy is Policy.EVICT else "Moving"
        replans = 0
        while True:
            so_far = f", {round.done} done" if round.done else ""
            doing = f"{verb} {pluralise(len(self.moves), 'pod')} off {self._node}{so_far}"
            self._runbook.set_status(doing if self.moves else f"Checking that {self._node} is empty", round.waiting_for)
            report = await self._take_round(round, f"Wait: {round.waiting_for[0]}" if round.waiting_for else doing)
            self._warnings += [note for note in report.notes if note not in self._warnings]
            if report.moved is not None:
                self._outages, self._cutovers = report.outages, cutover_results(report.moved, report.cutovers)
                if not workflow.unsafe.is_replaying():
                    count_outages(report.outages)
                    count_cutovers(self._cutovers)
                return report.moved
            if report.latecomers:
                if (replans := replans + 1) > _MOST_REPLANS:
                    cause = f"New pods keep arriving on {self._node}, in spite of the cordon."
                    raise DroverError(Code.POD_RETURNED, cause, "Stop whatever makes them.")
                self._adopt(report.latecomers)
            carried = {name: getattr(report, name) for name in _CARRIED}
            round = round.model_copy(update={**carried, "moves": self.moves, "number": round.number + 1})

    async def _take_round(self, round: MoveRoundInput, summary: str) -> MoveRoundResult:
        halted_for = self._runbook.halted_for

        async def take() -> MoveRoundResult:
            if self._runbook.halted_for != halted_for:  # no trouble has had its chance meanwhile
                round.troubled_since, round.overtime_until = {}, None
            round.order, round.jobs = self.input_with_deadline(), list(self._jobs.values())
            return await run_activity(MovePodsActivities.move_pods, round, summary)

        return await self._runbook.run_when_not_halted(self._target, take)

    def _adopt(self, plan: Plan) -> None:
        if plan.blockers:
            raise plan.to_error()
        self.moves = [*self.moves, *plan.moves]
        self._jobs |= {job.name: job for job in plan.jobs}
        self._extra = max(self._extra, timedelta(seconds=plan.extra_seconds))
        self._warnings += [warning.description for warning in plan.warnings]

    async def _undo(self, why: str) -> list[str]:
        self._runbook.set_status("Undoing", ["each pod that has already stopped gets its successor first"])
        end = self._end(why, timed_out=workflow.now() >= self.input.deadline)
        try:
            return await run_shielded(MovePodsActivities.undo_drain, end, "Undo the drain")
        except DroverError as error:
            return [f"The undo failed too, and a worker will keep trying it: {error.cause.rstrip('.')}"]

    async def _give_back(self, admitting: DrainAdmission) -> str:
        """A recall keeps what it bought until it ends."""
        return await release_surge_node(self._target, admitting.surge_node) if self.input.takes_hold else ""

    def _end(self, detail: str, *, timed_out: bool = False) -> EndDrainInput:
        return EndDrainInput(
            target=self._target,
            attempt=self.input.attempt,
            detail=detail,
            timed_out=timed_out,
            emptied=not self.input.stricken_only,
        )
