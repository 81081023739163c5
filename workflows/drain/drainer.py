"""The steps of a drain, shared by every runbook that drains a node."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import workflow

from activities.drain.admit import DrainAdmissionActivities
from activities.drain.move_pods import MovePodsActivities
from drover.metrics.outages import count_cutovers, count_outages
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.common.results import NodeResult
from drover.model.common.text import pluralise
from drover.model.cutover.results import CutoverResult
from drover.model.drain.payloads import DrainInput, DrainMode, MoveRoundInput, MoveRoundResult
from drover.model.drain.plan import Move, Plan
from drover.model.drain.requests import BaseDrainRequest
from drover.model.drain.results import DrainResult
from drover.model.jobs.job import Job, Outage
from drover.model.nodes.requests import ReleaseRequest
from drover.plan.drain.summary import cutover_results, summarise_drain
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.admission import DrainAdmission
from workflows.drain.surge import release_surge_node

_MAX_REPLANS = 10


class NodeDrainer:
    """One attempt to drain a node. With `only`, it moves just those pods, and leaves the node schedulable.

    The other keyword arguments are for a recall, which may be granted more permissions.
    """

    def __init__(
        self,
        runbook: Runbook,
        target: NodeTarget,
        request: BaseDrainRequest,
        mode: DrainMode,
        *,
        only: list[str] | None = None,
        allow: list[Allow] | None = None,
        returning: Sequence[str] = (),
        failed_gpu_pods: Sequence[str] = (),
    ) -> None:
        self._runbook = runbook
        self._target = target
        self._node = target.node.name
        self.timeout = request.timeout
        self._warnings: list[str] = []
        self._moved: list[Move] = []
        self._jobs: dict[str, Job] = {}
        self._outages: list[Outage] = []
        self._cutovers: list[CutoverResult] = []
        self._extra_time = timedelta(0)  # which workloads have asked for, to finish or to checkpoint
        self._is_past_drain = False
        self.moves: list[Move] = []
        self.drained = False  # stays False if the plan moves no pods, as for a dead node
        release = request if isinstance(request, ReleaseRequest) else None
        self.input = DrainInput(
            target=target,
            mode=mode,
            attempt=workflow.uuid4().hex[:8],
            policy=Policy.EVICT if request.policy is Policy.EVICT else Policy.GRACEFUL,
            allow=request.allow if allow is None else allow,
            alongside=request.alongside,
            only=only,
            returning=list(returning),
            stricken=list(failed_gpu_pods),
            deadline=workflow.now() + request.timeout,
            surge=request.surge,
            urgent=request.is_urgent,
            automatic=request.automatic,
            force="force" in request.permissions_used,
            **(release.model_dump(include={"down_to", "idle_only", "but_for"}) if release else {}),
        )
        self.admission = DrainAdmission(runbook, self.input, request.timeout, self._roll_back)

    async def preview(self) -> Plan:
        return await run_activity(DrainAdmissionActivities.preview_drain, self.input, f"Plan the drain of {self._node}")

    async def preview_result(self) -> DrainResult:
        return DrainResult.preview(await self.preview())

    async def run(self) -> DrainResult:
        """Drain the node and leave it held, for a recall. If that fails, roll back and raise."""
        async with self.drained_node():
            return await self.finish()

    @asynccontextmanager
    async def drained_node(self) -> AsyncIterator[None]:
        """Take the same steps as `DrainNode` up to the move. The body must free the claim and the slot, or raise."""
        async with self.roll_back_on_failure():
            await self.admission.admit()
            await self.admission.queue_for_slot()
            await self.move_pods()
            yield

    @asynccontextmanager
    async def roll_back_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except DroverError as error:
            action = self._undo_action("cancelled" if error.code is Code.CANCELLED else "failed")
            leftovers = [f"{line}." for line in await self._roll_back(f"{error.code}: {error.cause}", action)]
            error.cause = " ".join([error.cause, *leftovers, await self._release_surge_node()]).strip()
            raise_if_cancelled()
            raise
        except asyncio.CancelledError:
            await self._roll_back("Cancelled", self._undo_action("cancelled"))
            await self._release_surge_node()
            raise

    async def move_pods(self) -> None:
        self._accept_plan_or_raise(self.admission.plan)
        if self.admission.plan.drains:
            self._moved, self.drained = await self._run_rounds(), True
        self._is_past_drain = True
        raise_if_cancelled()

    async def finish(self) -> DrainResult:
        """Record on the node that it is drained, free the claim and the slot, and return the result."""
        end = self.input.end_input(self.summary)
        node = await run_shielded(MovePodsActivities.finish_drain, end, f"Mark {self._node} drained")
        return self.build_result(f"{self._node} is drained: {self.summary}.", node)

    async def _roll_back(self, reason: str, history_action: str = "drain-undone") -> list[str]:
        """Undo the drain's changes, and describe whatever is left to the workers' periodic clean-up."""
        self._runbook.set_status("Undoing", ["each pod that has already stopped gets its replacement first"])
        end = self.input.end_input(reason)
        end.timed_out, end.undo_action = workflow.now() >= self.input.deadline, history_action
        try:
            return await run_shielded(MovePodsActivities.undo_drain, end, "Undo the drain")
        except DroverError as error:
            return [f"The undo failed too, and a worker will keep trying it: {error.cause.rstrip('.')}"]

    @property
    def summary(self) -> str:
        return summarise_drain(self._moved, self._cutovers)

    def restart_timeout(self) -> None:
        """Give the step that follows the drain the whole timeout again."""
        self.admission.deadline, self._extra_time = self._runbook.start_deadline(self.timeout), timedelta(0)

    def input_with_deadline(self) -> DrainInput:
        """Bring the input's deadline up to date, since a halt postpones it, and return the input."""
        self.input.deadline = self.admission.deadline() + self._extra_time
        return self.input

    def build_result(self, message: str, node: NodeResult | None = None) -> DrainResult:
        notes = [f"{outage.workload}: {outage.note}" for outage in self._outages if outage.note]
        fields = {"node": self._node, **dict(node or ()), "message": message, "warnings": [*self._warnings, *notes]}
        return DrainResult(**fields, moved=self._moved, outages=self._outages, cutovers=self._cutovers)

    async def _run_rounds(self) -> list[Move]:
        round = MoveRoundInput(target=self._target, order=self.input, moves=self.moves, started=workflow.now())
        verb = "Evicting" if self.input.policy is Policy.EVICT else "Moving"
        replans = 0
        while True:
            so_far = f", {round.done} done" if round.done else ""
            doing = f"{verb} {pluralise(len(self.moves), 'pod')} off {self._node}{so_far}"
            self._runbook.set_status(doing if self.moves else f"Checking that {self._node} is empty", round.waiting_for)
            result = await self._run_round(round, f"Wait: {round.waiting_for[0]}" if round.waiting_for else doing)
            self._warnings += [note for note in result.notes if note not in self._warnings]
            if result.moved is not None:
                self._outages, self._cutovers = result.outages, cutover_results(result.moved, result.cutovers)
                if not workflow.unsafe.is_replaying():
                    count_outages(result.outages)
                    count_cutovers(self._cutovers)
                return result.moved
            if result.latecomers:
                if (replans := replans + 1) > _MAX_REPLANS and not self.input.is_assist:
                    cause = f"New pods keep arriving on {self._node}, in spite of the cordon."
                    raise DroverError(Code.POD_RETURNED, cause, "Stop whatever creates them, then drain again.")
                self._accept_plan_or_raise(result.latecomers)
            round = round.model_copy(update=result.progress_fields())
            round.moves, round.number = self.moves, round.number + 1

    async def _run_round(self, round: MoveRoundInput, summary: str) -> MoveRoundResult:
        halted_for = self._runbook.halted_for

        async def attempt() -> MoveRoundResult:
            if self._runbook.halted_for != halted_for:  # time spent halted does not count against a blocked pod
                round.troubled_since, round.overtime_until = {}, None
            round.order, round.jobs = self.input_with_deadline(), list(self._jobs.values())
            return await run_activity(MovePodsActivities.move_pods, round, summary)

        return await self._runbook.run_when_not_halted(self._target, attempt)

    def _accept_plan_or_raise(self, plan: Plan) -> None:
        if plan.blockers:
            raise plan.to_error()
        self.moves = [*self.moves, *plan.moves]
        self._jobs |= {job.name: job for job in plan.jobs}
        self._extra_time = max(self._extra_time, timedelta(seconds=plan.extra_seconds))
        self._warnings += [warning.description for warning in plan.warnings]

    def _undo_action(self, outcome: str) -> str:
        """Name the rollback in the node's history. After the drain, what went wrong is the reboot or the release."""
        return f"{self.input.mode}-{outcome}" if self._is_past_drain and self.input.stops_machine else "drain-undone"

    async def _release_surge_node(self) -> str:
        """Release the node that this drain bought, unless it is for a recall, which keeps it until it ends."""
        return "" if self.input.is_recall else await release_surge_node(self._target, self.admission.surge_node)
