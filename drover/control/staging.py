"""The changes that talk to a node's `RecallNode`, whatever id it was started under."""

from typing import Any

from temporalio.client import WithStartWorkflowOperation, WorkflowUpdateStage
from temporalio.common import WorkflowIDConflictPolicy

from drover.control.changes import Change
from drover.control.session import Run, Session, terms_of
from drover.control.shares import Outcome, Share
from drover.model.common.enums import Policy, Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import NodeResult, Result
from drover.model.common.revisions import require_as_shown
from drover.model.common.status import Status
from drover.model.common.temporal_names import RECALL_NODE, RECALL_UPDATE
from drover.model.drain.plan import blocked
from drover.model.drain.results import DrainResult
from drover.model.nodes.record import HoldKind
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.model.views.find import FoundNode
from drover.plan.repair.escalation import way_on
from drover.plan.repair.stages import NEXT_STAGE, open_moves
from drover.temporal.starting import TASK_TIMEOUT

_RECALL = "recall"
_IN_WORDS = {
    StageMove.REPAIR: "begin the repair of",
    StageMove.PRODUCTION: "end the repair of",
    StageMove.UNDO: "undo the recall of",
}


class Recall(Change[RecallRequest]):
    """Returns at Ready to Repair, or when the drain is blocked; with `auto`, at its end or when it needs a person."""

    needs_lookup = True

    def goes_ahead(self, plan: Outcome) -> bool:
        """It holds the node even when its drain is blocked."""
        return not plan.error

    async def is_under_way(self, session: Session, subject: str) -> bool:
        return await session.run_of(_RECALL, subject).terms() == terms_of(self._request)

    async def perform(self, share: Share) -> Result:
        session, request = share.session, share.own(self._request)
        _require_not_lost(share.found)
        if share.found.running_recall and not share.dry_run:
            require_as_shown(share.subject, request.revision, share.found.revision)
            run = Run(session, share.found.running_recall.workflow_id)
            share.announce(run)
            await share.attend(run, run.handle.execute_update(RECALL_UPDATE, request))
        else:
            run = await session.start(RECALL_NODE, _RECALL, request)
            share.announce(run)
        answer = await share.attend(run, run.result(), lambda status: _has_settled(status) or share.may_leave(status))
        if not isinstance(answer, Status):
            result = DrainResult.model_validate(answer)
            if share.dry_run or request.auto:
                return result
            raise DroverError(Code.CANCELLED, f"The recall was called off. {result.message}")
        if answer.blockers:
            cause = f"{share.subject} is recalled and held, but its drain is blocked."
            way_out = "The recall goes on by itself once that clears, or when this command is run again with --allow."
            raise blocked(Code.DRAIN_BLOCKED, cause, answer.blockers, way_out)
        if answer.needs_person:
            raise DroverError(
                Code.NEEDS_PERSON, answer.needs_person, way_on(share.subject, answer.stage or Stage.RECALLED)
            )
        if answer.to_approve or answer.repairs_itself:
            return share.under_way(answer)
        if answer.stage is None or answer.stage is Stage.RECALLED:
            return share.under_way().model_copy(update={"stage": Stage.RECALLED, "cordoned": True})
        emptied = answer.emptied or DrainResult(node=share.subject, message="", cordoned=True, holds=[HoldKind.RECALL])
        message = f"{share.subject} is in stage {answer.stage.words}. {open_moves(share.subject, answer.stage)}"
        return emptied.model_copy(update={"stage": answer.stage, "message": message})


def _require_not_lost(found: FoundNode) -> None:
    if found.refusal and found.refusal.code is Code.OPERATION_LOST:
        raise found.refusal.error()


def _has_settled(status: Status) -> bool:
    emptied = status.stage in (Stage.READY_TO_REPAIR, Stage.REPAIRING)
    return bool(status.blockers or status.needs_person) or (emptied and not status.repairs_itself)


class MoveStage(Change[StageRequest]):
    needs_lookup = True
    move: StageMove

    def __init__(self, verb: str, workflow_type: str, request: StageRequest, result: type[Result]) -> None:
        self.move = StageMove(verb)
        super().__init__(_IN_WORDS[self.move], workflow_type, request, result)

    async def perform(self, share: Share) -> Result:
        found, refusal = share.found, share.found.refusal
        _require_not_lost(found)
        require_as_shown(share.subject, share.revision, found.revision)
        if refusal and refusal.code is Code.NODE_UNHEALTHY and self._request.override:
            refusal = None
        if refusal and (share.dry_run or share.no_wait or found.stage is Stage.PRODUCTION):
            raise refusal.error()
        if share.dry_run:
            message = (
                f"{share.subject} would go from {found.stage.words} to {NEXT_STAGE[found.stage, self.move].words}."
            )
            planned = NodeResult(node=share.subject, message=message, dry_run=True, stage=found.stage, cordoned=True)
            return planned.model_copy(update={"revision": found.revision})
        running = found.running_recall
        run = Run(share.session, running.workflow_id) if running else share.session.run_of(_RECALL, share.subject)
        run.fresh = not running
        share.announce(run)
        if answer := await share.attend(run, self._ask(share, run)):
            return NodeResult.model_validate(answer)
        return share.under_way().model_copy(update={"stage": found.stage})

    async def _ask(self, share: Share, run: Run) -> Any:
        stage = WorkflowUpdateStage.ACCEPTED if share.no_wait else WorkflowUpdateStage.COMPLETED
        if share.found.running_recall:
            update = await run.handle.start_update(self.move.value, self._request, wait_for_stage=stage)
        else:
            # Its run is missing. The new one only waits: a drain that someone cancelled must not start again.
            restart: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
                RECALL_NODE,
                RecallRequest(node=share.subject, policy=Policy.WAIT, adopt_only=True),
                id=run.id,
                task_queue=share.session.settings.task_queue,
                task_timeout=TASK_TIMEOUT,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                static_summary=f"Recall {share.subject}",
            )
            update = await share.session.client.start_update_with_start_workflow(
                self.move.value, self._request, start_workflow_operation=restart, wait_for_stage=stage
            )
        return None if share.no_wait else await update.result()
