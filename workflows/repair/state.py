"""What a recall's run knows of its node, and the steps that change the stage or the record."""

from temporalio import workflow

from activities.repair.recall import RecallActivities
from activities.repair.stages import RecallStageActivities
from drover.model.common.enums import Policy, Stage, StageMove
from drover.model.common.payloads import NodeInput
from drover.model.common.results import NodeResult
from drover.model.health.payloads import ReadinessResult
from drover.model.repair.payloads import OpenRecallInput, RecallProgress, RecallSnapshot, StageChangeInput
from drover.model.repair.requests import RecallRequest, StageRequest
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.surge import release_surge_node


class RecallContext:
    def __init__(self, runbook: Runbook, request: RecallRequest, carried: RecallProgress) -> None:
        self.runbook = runbook
        self.request = request  # its present terms
        self.progress = carried
        self.node = request.node
        self.target = carried.target
        self.stage = Stage.RECALLED
        self.snapshot = RecallSnapshot(stage=Stage.RECALLED)
        self.outcome: NodeResult | None = None  # of the last move
        self.end_reason = ""

    def has_ended(self) -> bool:
        return self.stage is Stage.PRODUCTION

    def current_stage_result(self, note: str = "") -> NodeResult:
        message = f"{self.node} is in stage {self.stage.display_name}. {note}".strip()
        return NodeResult(node=self.node, message=message, stage=self.stage, cordoned=True)

    async def open(self) -> None:
        """The router's run goes on as the router decided. Any other is a person's."""
        request = self.request
        by_router = request.adopt_only and request.policy is not Policy.WAIT
        opening = OpenRecallInput(
            target=self.target, adopt_only=request.adopt_only, auto=None if by_router else request.auto
        )
        self._learn(await run_activity(RecallActivities.open_recall, opening, f"Recall and hold {self.node}"))

    async def refresh(self) -> None:
        self._learn(
            await run_activity(RecallActivities.review_recall, NodeInput(target=self.target), "Look at the node")
        )

    async def set_auto_repair(self, by: str, reason: str, *, auto: bool) -> None:
        target = self.target.model_copy(update={"by": by, "reason": reason})
        await run_activity(
            RecallActivities.open_recall,
            OpenRecallInput(target=target, adopt_only=True, auto=auto),
            "Take the recall over",
        )

    async def change_stage(
        self, move: StageMove, request: StageRequest, gate: ReadinessResult | None, key: str = ""
    ) -> NodeResult:
        raise_if_cancelled()
        key = key or workflow.uuid4().hex[:8]
        change = StageChangeInput(target=self.target, key=key, move=move, request=request, gate=gate)
        stage = Stage.REPAIRING if move is StageMove.REPAIR else Stage.PRODUCTION
        result = await run_shielded(RecallStageActivities.change_stage, change, f"To stage {stage.display_name}")
        self.stage = self.runbook.state.stage = result.stage
        result.message = f"{result.message} {await release_surge_node(self.target, result.surge)}".strip()
        self.outcome, self.end_reason = result, request.reason
        return result

    def end_as_replaced(self, successor: str, why: str) -> None:
        self.stage, self.end_reason = Stage.PRODUCTION, why
        self.outcome = NodeResult(node=self.node, message=f"{self.node} is replaced by {successor}.")

    def _learn(self, found: RecallSnapshot) -> None:
        state, recall = self.runbook.state, found.recall
        self.stage = state.stage = found.stage
        self.snapshot = found
        self.progress.announced |= bool(recall and (recall.auto or recall.unattended))
        state.repairs_itself = bool(recall and recall.repairs_itself)
        state.needs_person = recall.needs_person if recall else ""
        if found.stage is not Stage.RECALLED:
            state.blockers = []
        if recall:
            state.reason, state.since = recall.reason, recall.since
