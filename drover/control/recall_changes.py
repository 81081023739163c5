"""The changes that start or update a node's `RecallNode` workflow, whatever id it was started under."""

from functools import partial
from typing import Any

from temporalio.client import WithStartWorkflowOperation, WorkflowUpdateStage
from temporalio.common import WorkflowIDConflictPolicy

from drover.control.changes import Change
from drover.control.session import TemporalSession, WorkflowRun, request_options
from drover.control.subject_change import ChangeOutcome, SubjectChange
from drover.model.common.enums import Policy, Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import NodeResult, Result
from drover.model.common.revisions import require_same_revision
from drover.model.common.status import Status
from drover.model.common.temporal_names import RECALL_NODE, RECALL_UPDATE
from drover.model.drain.plan import blocked_error
from drover.model.drain.results import DrainResult
from drover.model.nodes.record import HoldKind
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.model.views.find import FoundNode
from drover.plan.repair.escalation import describe_next_steps
from drover.plan.repair.stages import REQUESTED_MOVES, describe_stage_moves
from drover.temporal.starting import TASK_TIMEOUT

_RECALL = "recall"
_MOVE_VERBS = {
    StageMove.REPAIR: "begin the repair of",
    StageMove.PRODUCTION: "end the repair of",
    StageMove.UNDO: "undo the recall of",
}


class RecallChange(Change[RecallRequest]):
    """Waits for Ready to Repair or a blocked drain. With `auto`, waits until the repair ends or needs a person."""

    needs_lookup = True

    def can_proceed(self, plan: ChangeOutcome) -> bool:
        """A recall holds the node even when its drain is blocked."""
        return not plan.error

    async def is_running(self, session: TemporalSession, subject: str) -> bool:
        return await session.run_for(_RECALL, subject).running_options() == request_options(self._request)

    async def perform(self, target: SubjectChange) -> Result:
        session, request = target.session, target.bind_request(self._request)
        _require_not_lost(target.found)
        if target.found.running_recall and not target.dry_run:
            require_same_revision(target.subject, request.revision, target.found.revision)
            run = WorkflowRun(session, target.found.running_recall.workflow_id)
            target.record_start(run)
            await target.wait_with_progress(run, run.handle.execute_update(RECALL_UPDATE, request))
        else:
            run = await session.start_or_attach(RECALL_NODE, _RECALL, request)
            target.record_start(run)
        answer = await target.wait_with_progress(run, run.result(), partial(_can_stop_waiting, target))
        if isinstance(answer, Status):
            return _result_from_status(target, answer)
        result = DrainResult.model_validate(answer)
        if target.dry_run or request.auto:
            return result
        raise DroverError(Code.CANCELLED, f"The recall was called off. {result.message}")


def _result_from_status(target: SubjectChange, status: Status) -> Result:
    """Return the command's result for a recall that is still running, or raise if the recall is stuck."""
    node, stage = target.subject, status.stage or Stage.RECALLED
    if status.blockers:
        cause = f"{node} is recalled and held, but its drain is blocked."
        way_out = "The recall goes on by itself once that clears, or when this command is run again with --allow."
        raise blocked_error(Code.DRAIN_BLOCKED, cause, status.blockers, way_out)
    if status.needs_person:
        raise DroverError(Code.NEEDS_PERSON, status.needs_person, describe_next_steps(node, stage))
    if status.to_approve or status.repairs_itself:
        return target.outcome.mark_under_way(status)
    if stage is Stage.RECALLED:
        return target.outcome.mark_under_way().model_copy(update={"stage": stage, "cordoned": True})
    drain = status.emptied or DrainResult(node=node, message="", cordoned=True, holds=[HoldKind.RECALL])
    message = f"{node} is in stage {stage.display_name}. {describe_stage_moves(node, stage)}"
    return drain.model_copy(update={"stage": stage, "message": message})


def _require_not_lost(found: FoundNode) -> None:
    if found.refusal and found.refusal.code is Code.OPERATION_LOST:
        raise found.refusal.to_error()


def _can_stop_waiting(target: SubjectChange, status: Status) -> bool:
    is_ready_for_person = status.stage in (Stage.READY_TO_REPAIR, Stage.REPAIRING) and not status.repairs_itself
    return bool(status.blockers or status.needs_person) or is_ready_for_person or target.can_detach(status)


class MoveStageChange(Change[StageRequest]):
    needs_lookup = True
    move: StageMove

    def __init__(self, verb: str, workflow_type: str, request: StageRequest, result: type[Result]) -> None:
        self.move = StageMove(verb)
        super().__init__(_MOVE_VERBS[self.move], workflow_type, request, result)

    async def perform(self, target: SubjectChange) -> Result:
        found, refusal = target.found, target.found.refusal
        _require_not_lost(found)
        require_same_revision(target.subject, target.revision, found.revision)
        if refusal and refusal.code is Code.NODE_UNHEALTHY and self._request.override:
            refusal = None
        if refusal and (target.dry_run or target.no_wait or found.stage is Stage.PRODUCTION):
            raise refusal.to_error()
        if target.dry_run:
            next_stage = REQUESTED_MOVES[found.stage, self.move]
            message = f"{target.subject} would go from {found.stage.display_name} to {next_stage.display_name}."
            planned = NodeResult(node=target.subject, message=message, dry_run=True, stage=found.stage, cordoned=True)
            return planned.model_copy(update={"revision": found.revision})
        if found.running_recall:
            run = WorkflowRun(target.session, found.running_recall.workflow_id)
        else:
            run = WorkflowRun(target.session, target.session.run_for(_RECALL, target.subject).id, started_here=True)
        target.record_start(run)
        if answer := await target.wait_with_progress(run, self._send_update(target, run)):
            return NodeResult.model_validate(answer)
        return target.outcome.mark_under_way().model_copy(update={"stage": found.stage})

    async def _send_update(self, target: SubjectChange, run: WorkflowRun) -> Any:
        stage = WorkflowUpdateStage.ACCEPTED if target.no_wait else WorkflowUpdateStage.COMPLETED
        if target.found.running_recall:
            update = await run.handle.start_update(self.move.value, self._request, wait_for_stage=stage)
        else:
            # The recall's workflow is missing. The new one only waits, so that a cancelled drain does not restart.
            restart: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
                RECALL_NODE,
                RecallRequest(node=target.subject, policy=Policy.WAIT, adopt_only=True),
                id=run.id,
                task_queue=target.session.settings.task_queue,
                task_timeout=TASK_TIMEOUT,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                static_summary=f"Recall {target.subject}",
            )
            update = await target.session.client.start_update_with_start_workflow(
                self.move.value, self._request, start_workflow_operation=restart, wait_for_stage=stage
            )
        return None if target.no_wait else await update.result()
