"""The changes that talk to a node's `RecallNode`, whatever id it was started under."""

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
from drover.plan.repair.stages import NEXT_STAGE, describe_stage_moves
from drover.temporal.starting import TASK_TIMEOUT

_RECALL = "recall"
_IN_WORDS = {
    StageMove.REPAIR: "begin the repair of",
    StageMove.PRODUCTION: "end the repair of",
    StageMove.UNDO: "undo the recall of",
}


class RecallChange(Change[RecallRequest]):
    """Returns at Ready to Repair, or when the drain is blocked; with `auto`, at its end or when it needs a person."""

    needs_lookup = True

    def can_proceed(self, plan: ChangeOutcome) -> bool:
        """It holds the node even when its drain is blocked."""
        return not plan.error

    async def is_running(self, session: TemporalSession, subject: str) -> bool:
        return await session.run_for(_RECALL, subject).running_options() == request_options(self._request)

    async def perform(self, share: SubjectChange) -> Result:
        session, request = share.session, share.bind_request(self._request)
        _require_not_lost(share.found)
        if share.found.running_recall and not share.dry_run:
            require_same_revision(share.subject, request.revision, share.found.revision)
            run = WorkflowRun(session, share.found.running_recall.workflow_id)
            share.record_start(run)
            await share.wait_with_progress(run, run.handle.execute_update(RECALL_UPDATE, request))
        else:
            run = await session.start_or_attach(RECALL_NODE, _RECALL, request)
            share.record_start(run)
        answer = await share.wait_with_progress(
            run, run.result(), lambda status: _has_settled(status) or share.can_detach(status)
        )
        if not isinstance(answer, Status):
            result = DrainResult.model_validate(answer)
            if share.dry_run or request.auto:
                return result
            raise DroverError(Code.CANCELLED, f"The recall was called off. {result.message}")
        if answer.blockers:
            cause = f"{share.subject} is recalled and held, but its drain is blocked."
            way_out = "The recall goes on by itself once that clears, or when this command is run again with --allow."
            raise blocked_error(Code.DRAIN_BLOCKED, cause, answer.blockers, way_out)
        if answer.needs_person:
            raise DroverError(
                Code.NEEDS_PERSON,
                answer.needs_person,
                describe_next_steps(share.subject, answer.stage or Stage.RECALLED),
            )
        if answer.to_approve or answer.repairs_itself:
            return share.mark_under_way(answer)
        if answer.stage is None or answer.stage is Stage.RECALLED:
            return share.mark_under_way().model_copy(update={"stage": Stage.RECALLED, "cordoned": True})
        emptied = answer.emptied or DrainResult(node=share.subject, message="", cordoned=True, holds=[HoldKind.RECALL])
        moves = describe_stage_moves(share.subject, answer.stage)
        message = f"{share.subject} is in stage {answer.stage.display_name}. {moves}"
        return emptied.model_copy(update={"stage": answer.stage, "message": message})


def _require_not_lost(found: FoundNode) -> None:
    if found.refusal and found.refusal.code is Code.OPERATION_LOST:
        raise found.refusal.to_error()


def _has_settled(status: Status) -> bool:
    emptied = status.stage in (Stage.READY_TO_REPAIR, Stage.REPAIRING)
    return bool(status.blockers or status.needs_person) or (emptied and not status.repairs_itself)


class MoveStageChange(Change[StageRequest]):
    needs_lookup = True
    move: StageMove

    def __init__(self, verb: str, workflow_type: str, request: StageRequest, result: type[Result]) -> None:
        self.move = StageMove(verb)
        super().__init__(_IN_WORDS[self.move], workflow_type, request, result)

    async def perform(self, share: SubjectChange) -> Result:
        found, refusal = share.found, share.found.refusal
        _require_not_lost(found)
        require_same_revision(share.subject, share.revision, found.revision)
        if refusal and refusal.code is Code.NODE_UNHEALTHY and self._request.override:
            refusal = None
        if refusal and (share.dry_run or share.no_wait or found.stage is Stage.PRODUCTION):
            raise refusal.to_error()
        if share.dry_run:
            next_stage = NEXT_STAGE[found.stage, self.move]
            message = f"{share.subject} would go from {found.stage.display_name} to {next_stage.display_name}."
            planned = NodeResult(node=share.subject, message=message, dry_run=True, stage=found.stage, cordoned=True)
            return planned.model_copy(update={"revision": found.revision})
        running = found.running_recall
        run = (
            WorkflowRun(share.session, running.workflow_id)
            if running
            else share.session.run_for(_RECALL, share.subject)
        )
        run.started_here = not running
        share.record_start(run)
        if answer := await share.wait_with_progress(run, self._ask(share, run)):
            return NodeResult.model_validate(answer)
        return share.mark_under_way().model_copy(update={"stage": found.stage})

    async def _ask(self, share: SubjectChange, run: WorkflowRun) -> Any:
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
