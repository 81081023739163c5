"""What a recall's run knows of its node, and the steps that change the stage or the record."""

from temporalio import workflow

from activities.repair.recall import Recalling
from activities.repair.stages import Staging
from drover.model.common.enums import Policy, Stage, StageMove
from drover.model.common.payloads import Step
from drover.model.common.results import NodeResult
from drover.model.health.payloads import GateVerdict
from drover.model.repair.payloads import Carried, OpenRecall, RecallState, StageChange
from drover.model.repair.requests import RecallRequest, StageRequest
from workflows.common.calls import closing_step, step, stop_if_cancelled
from workflows.common.runbook import Runbook
from workflows.drain.surge import give_back


class RecallCase:
    def __init__(self, runbook: Runbook, request: RecallRequest, carried: Carried) -> None:
        self.runbook = runbook
        self.request = request  # its present terms
        self.carried = carried
        self.node = request.node
        self.target = carried.target
        self.stage = Stage.RECALLED
        self.found = RecallState(stage=Stage.RECALLED)
        self.outcome: NodeResult | None = None  # of the last move
        self.how_it_ended = ""

    def has_ended(self) -> bool:
        return self.stage is Stage.PRODUCTION

    def where_it_is(self, note: str = "") -> NodeResult:
        message = f"{self.node} is in stage {self.stage.words}. {note}".strip()
        return NodeResult(node=self.node, message=message, stage=self.stage, cordoned=True)

    async def open(self) -> None:
        """The router's run goes on as the router decided. Any other is a person's."""
        request = self.request
        by_router = request.adopt_only and request.policy is not Policy.WAIT
        opening = OpenRecall(
            target=self.target, adopt_only=request.adopt_only, auto=None if by_router else request.auto
        )
        self._learn(await step(Recalling.open_recall, opening, f"Recall and hold {self.node}"))

    async def review(self) -> None:
        self._learn(await step(Recalling.review_recall, Step(target=self.target), "Look at the node"))

    async def hand_over(self, by: str, reason: str, *, auto: bool) -> None:
        target = self.target.model_copy(update={"by": by, "reason": reason})
        await step(Recalling.open_recall, OpenRecall(target=target, adopt_only=True, auto=auto), "Take the recall over")

    async def move(self, move: StageMove, request: StageRequest, gate: GateVerdict | None, key: str = "") -> NodeResult:
        stop_if_cancelled()
        key = key or workflow.uuid4().hex[:8]
        change = StageChange(target=self.target, key=key, move=move, request=request, gate=gate)
        stage = Stage.REPAIRING if move is StageMove.REPAIR else Stage.PRODUCTION
        result = await closing_step(Staging.change_stage, change, f"To stage {stage.words}")
        self.stage = self.runbook.state.stage = result.stage
        result.message = f"{result.message} {await give_back(self.target, result.surge)}".strip()
        self.outcome, self.how_it_ended = result, request.reason
        return result

    def end_as_replaced(self, successor: str, why: str) -> None:
        self.stage, self.how_it_ended = Stage.PRODUCTION, why
        self.outcome = NodeResult(node=self.node, message=f"{self.node} is replaced by {successor}.")

    def _learn(self, found: RecallState) -> None:
        state, recall = self.runbook.state, found.recall
        self.stage = state.stage = found.stage
        self.found = found
        self.carried.announced |= bool(recall and (recall.auto or recall.unattended))
        state.repairs_itself = bool(recall and recall.repairs_itself)
        state.needs_person = recall.needs_person if recall else ""
        if found.stage is not Stage.RECALLED:
            state.blockers = []
        if recall:
            state.reason, state.since = recall.reason, recall.since
