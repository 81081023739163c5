"""Recalled, then Ready to Repair once the node is empty, Repairing on `repair`, and Production on `production`.

The stage is kept on the Node. This run continues as new at each stage and daily, and another can take its place.
"""

from datetime import timedelta
from typing import Any, NoReturn

from temporalio import workflow

from drover.model.common.enums import Policy, Stage
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.common.results import NodeResult
from drover.model.common.temporal_names import BY_MEMO, NODE_MEMO, RECALL_NODE
from drover.model.common.text import as_sentence
from drover.model.drain.payloads import DrainMode
from drover.model.drain.results import DrainResult
from drover.model.repair.payloads import RecallProgress
from drover.model.repair.requests import RecallRequest
from workflows.common.calls import raise_if_cancelled
from workflows.common.continue_as_new import parse_run_input
from workflows.drain.drainer import NodeDrainer
from workflows.repair.handlers import RecallHandlers
from workflows.repair.requests import RecallRequestHandler
from workflows.repair.stages import StageReconciler, StageWork
from workflows.repair.state import RecallContext

_RUN_LENGTH = timedelta(days=1)


@workflow.defn(name=RECALL_NODE)
class RecallNode(RecallHandlers):
    @workflow.run
    async def run(self, *arguments: Any) -> NodeResult:
        with self.report_failures():
            try:
                return await self._recall(arguments)
            except DroverError as error:
                self._inbox.refuse_all(error)
                raise
            finally:
                self._inbox.refuse_all(DroverError(Code.CANCELLED, "The recall's run has ended.", "Ask again."))
                await workflow.wait_condition(workflow.all_handlers_finished)

    async def _recall(self, arguments: tuple[Any, ...]) -> NodeResult:
        request, carried = parse_run_input(RecallRequest, RecallProgress, arguments)
        if carried:
            self._case = RecallContext(self, request, carried)
            self._take_over()
        else:
            self._case = RecallContext(self, request, RecallProgress(target=await self.find_node(request, "Recall")))
            if request.dry_run:
                return (await self._preview()).model_copy(update={"revision": self._case.target.revision})
            if request.require_approval:
                await self.await_plan_approval(request, self._case.target, self._plan)
            await self._case.open()
        self.set_status("Held")
        await self._case.refresh()
        tending = StageReconciler(self._case)
        try:
            await self._attend(tending)
        finally:
            await tending.interrupt()
        return await self._end()

    async def _attend(self, tending: StageReconciler) -> None:
        """Answers each letter, and otherwise works on the stage, until the recall has ended."""
        case, letters, answering = self._case, self._inbox.pending, RecallRequestHandler(self._case, tending)
        first_stage, ends = case.stage, workflow.now() + _RUN_LENGTH

        def run_is_over() -> bool:
            is_long = workflow.now() >= ends or workflow.info().is_continue_as_new_suggested()
            return (case.stage is not first_stage or is_long) and tending.work is StageWork.WAITING

        while True:
            raise_if_cancelled()
            if letters:
                await answering.handle(letters[0])
                letters.popleft()
                if not letters:  # once for a whole flood, which must be answered within one workflow task
                    self.publish_status()
            elif tending.is_done():
                tending.finish()
                if not case.has_ended():
                    await case.refresh()
            elif not workflow.all_handlers_finished():
                await workflow.wait_condition(lambda: workflow.all_handlers_finished() or bool(letters))
            elif case.has_ended() and tending.work is StageWork.WAITING:
                return
            elif run_is_over():
                if not await tending.interrupt():
                    self._continue_as_new()
            else:
                tending.ensure_running(ends)
                await workflow.wait_condition(lambda: bool(letters) or tending.is_done() or run_is_over())

    async def _plan(self) -> list[str]:
        return (await self._preview()).approval_lines()

    async def _preview(self) -> DrainResult:
        request = self._case.request
        if request.policy is Policy.WAIT:
            message = f"{request.node} would be held, and become Ready to Repair once its pods have gone."
            return DrainResult(node=request.node, message=message, dry_run=True)
        result = DrainResult.preview(await NodeDrainer(self, self._case.target, request, DrainMode.RECALL).preview())
        result.message += " It would then be repaired, and returned once it passes." * request.auto
        result.message += " The recall would hold it either way." if result.plan and result.plan.blockers else ""
        return result

    async def _end(self) -> NodeResult:
        case = self._case
        ended = case.outcome if case.outcome and case.outcome.stage is Stage.PRODUCTION else None
        result = ended or NodeResult(node=case.node, message=f"Someone ended the recall of {case.node} by hand.")
        self.set_status(result.message)
        if ended and case.progress.announced:
            title = result.message.partition(". ")[0].rstrip(".")
            cause = " ".join(as_sentence(each) for each in (self.state.reason, case.end_reason) if each)
            await self.notify(NotificationTopic.REPAIR_ENDED, title, cause, group=case.target.node.group)
        self._inbox.refuse_all(DroverError(Code.WRONG_STAGE, result.message))
        return result

    def _continue_as_new(self) -> NoReturn:
        case = self._case
        case.progress.refused_requests, case.progress.last_refusal = (
            self.state.refused_requests,
            self.state.last_refusal,
        )
        memo = {NODE_MEMO: case.node, BY_MEMO: workflow.memo_value(BY_MEMO, "")}
        workflow.continue_as_new(args=[case.request, case.progress], memo=memo)

    def _take_over(self) -> None:
        state, carried = self.state, self._case.progress
        self.set_node_summary("Recall", self._case.node, self._case.request.reason)
        state.emptied = carried.emptied
        state.refused_requests += carried.refused_requests
        state.last_refusal = state.last_refusal or carried.last_refusal
