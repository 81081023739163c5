"""What a running recall does when a person asks for another stage, or for other terms."""

from drover.model.common.enums import Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import NodeResult
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.plan.repair.stages import next_stage
from workflows.common.request_queue import QueuedRequest
from workflows.health.readiness_gate import run_readiness_gate
from workflows.repair.handlers import RecallCommand
from workflows.repair.stages import StageReconciler, StageWork
from workflows.repair.state import RecallContext


class RecallRequestHandler:
    def __init__(self, case: RecallContext, tending: StageReconciler) -> None:
        self._case = case
        self._tending = tending

    async def handle(self, letter: QueuedRequest[RecallCommand]) -> None:
        try:
            if isinstance(letter.content, RecallRequest):
                letter.response = await self._change_terms(letter.content)
            else:
                letter.response = await self._change_stage(*letter.content, letter.key)
        except DroverError as error:
            # A repair that goes on may itself have released the machine, and knows how the run should end.
            if error.code is Code.NODE_GONE and not (
                self._tending.work is StageWork.REPAIRING or self._case.has_ended()
            ):
                raise
            letter.response = error
            self._case.runbook.count_refusal(error)

    async def _change_stage(self, move: StageMove, request: StageRequest, key: str) -> NodeResult:
        case = self._case
        if not (case.snapshot.rules and (case.stage, move) == (Stage.REPAIRING, StageMove.REPAIR)):  # which takes over
            next_stage(case.node, case.stage, move)
        await self._tending.interrupt()
        if case.snapshot.rules and not case.has_ended():
            await case.set_auto_repair(request.by, request.reason, auto=False)
            await case.refresh()
            if (case.stage, move) == (Stage.REPAIRING, StageMove.REPAIR):
                return case.current_stage_result()
        gate = None
        if move is StageMove.PRODUCTION:
            gate = await run_readiness_gate(case.runbook, case.target, checks_only=request.override)
        return await case.change_stage(move, request, gate, key)

    async def _change_terms(self, request: RecallRequest) -> NodeResult:
        """`drover recall`, run again: perhaps with the permission that its blocker asked for."""
        case, work, recall = self._case, self._tending.work, self._case.snapshot.recall
        if request.node != case.node or case.has_ended():
            raise DroverError(Code.WRONG_STAGE, f"This run does not hold {request.node}.", "Ask again.")
        same_terms = request.options_text == case.request.options_text
        handed_over = bool(recall and (recall.unattended or recall.repairs_itself != request.auto))
        if request.require_approval:
            if handed_over or not same_terms:
                cause = f"{case.node} is recalled already, and new options for a recall cannot wait for approval."
                raise DroverError(Code.ALREADY_RECALLED, cause, "Leave --require-approval out.")
            return case.current_stage_result()
        lets_repair_go_on = work is StageWork.REPAIRING and request.auto  # half a reboot is of no use
        drains_anew = case.stage is Stage.RECALLED and not (work is not StageWork.WAITING and same_terms)
        interrupts = (drains_anew or handed_over) and not lets_repair_go_on
        if interrupts:
            await self._tending.interrupt()
            case.runbook.state.blockers, case.progress.failed_drains = [], 0
        case.request = request
        if handed_over and not case.has_ended():
            await case.set_auto_repair(request.by, request.reason, auto=request.auto)
        if interrupts and not case.has_ended():
            await case.refresh()
        return case.current_stage_result(
            "The new options apply from its next step." * (lets_repair_go_on and not same_terms)
        )
