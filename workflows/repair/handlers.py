"""`RecallNode`'s signals and updates. They only validate and queue a request, and the workflow's loop answers it."""

from collections.abc import Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from drover.model.common.enums import StageMove
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import RECALL_UPDATE
from drover.model.common.text import shorten
from drover.model.repair.requests import RecallRequest, StageRequest
from workflows.common.approvals import validate_update_input
from workflows.common.request_queue import RequestQueue
from workflows.common.runbook import Runbook

RecallCommand = tuple[StageMove, StageRequest] | RecallRequest


class RecallHandlers(Runbook):
    def __init__(self) -> None:
        super().__init__()
        self._inbox = RequestQueue[RecallCommand]()

    def _queue_signal(self, move: StageMove, arguments: tuple[Any, ...]) -> None:
        try:
            self._inbox.enqueue((move, StageRequest.parse(*arguments)))
        except DroverError as error:
            self.report_refusal(DroverError(error.code, f"Signal `{move}` was ignored. {error.cause}", error.way_out))

    @workflow.signal(name=StageMove.REPAIR.value)
    def signal_repair(self, *arguments: Any) -> None:
        self._queue_signal(StageMove.REPAIR, arguments)

    @workflow.signal(name=StageMove.PRODUCTION.value)
    def signal_production(self, *arguments: Any) -> None:
        self._queue_signal(StageMove.PRODUCTION, arguments)

    @workflow.signal(name=StageMove.UNDO.value)
    def signal_undo(self, *arguments: Any) -> None:
        self._queue_signal(StageMove.UNDO, arguments)

    @workflow.signal(dynamic=True)
    def signal_unknown(self, name: str, arguments: Sequence[RawValue]) -> None:
        way_out = did_you_mean(name, StageMove) or f"The signals are {', '.join(StageMove)}."
        self.report_refusal(DroverError(Code.BAD_INPUT, f"There is no signal `{shorten(name, 60)}`.", way_out))

    @workflow.update(name=StageMove.REPAIR.value)
    async def repair(self, *arguments: Any) -> NodeResult:
        return await self._inbox.enqueue_and_wait((StageMove.REPAIR, StageRequest.parse(*arguments)))

    @workflow.update(name=StageMove.PRODUCTION.value)
    async def production(self, *arguments: Any) -> NodeResult:
        return await self._inbox.enqueue_and_wait((StageMove.PRODUCTION, StageRequest.parse(*arguments)))

    @workflow.update(name=StageMove.UNDO.value)
    async def undo(self, *arguments: Any) -> NodeResult:
        return await self._inbox.enqueue_and_wait((StageMove.UNDO, StageRequest.parse(*arguments)))

    @workflow.update(name=RECALL_UPDATE)
    async def recall(self, *arguments: Any) -> NodeResult:
        return await self._inbox.enqueue_and_wait(RecallRequest.parse(*arguments))

    @repair.validator
    @production.validator
    @undo.validator
    def _check_stage_request(self, *arguments: Any) -> None:
        validate_update_input(StageRequest, arguments)

    @recall.validator
    def _check_recall_request(self, *arguments: Any) -> None:
        validate_update_input(RecallRequest, arguments)
