"""What each runbook returns, and what it says while it runs."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Stage
from drover.model.common.errors import DroverError, Exit
from drover.model.common.text import count
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Blocker, Move, Plan
from drover.model.jobs.job import Outage
from drover.model.nodes.record import HoldKind, Operation, Surge

MOST_NAMED = 200  # of the nodes, machines or jobs in a result
STARTING = "Starting"  # the step until the input has been checked and the node found


class Result(BaseModel):
    message: str
    dry_run: bool = False
    warnings: list[str] = []
    revision: str = ""  # of a dry run: of the node or the groups that it was planned for

    def refusal(self) -> DroverError | None:
        """Of a dry run: how the real one would end."""
        return None

    @property
    def exit(self) -> Exit:
        refusal = self.refusal()
        return refusal.code.exit if refusal else Exit.DONE

    def lines(self) -> list[str]:
        """A dry run, for whoever must approve it."""
        return [self.message, *self.warnings]


class NodeResult(Result):
    node: str
    stage: Stage = Stage.PRODUCTION
    cordoned: bool = False
    holds: list[HoldKind] = []
    protected: bool = False
    surge: Surge | None = None  # the node that was bought for its work, once it has no hold left


class DrainResult(NodeResult):
    plan: Plan | None = None  # of a dry run
    moved: list[Move] = []  # `destination` is where its work runs now
    outages: list[Outage] = []  # one for each workload
    cutovers: list[CutoverResult] = []  # one for each pod that was behind a Service

    def refusal(self) -> DroverError | None:
        return self.plan.refusal() if self.plan and self.plan.blockers else None

    def lines(self) -> list[str]:
        moves = [
            f"{move.pod}: {move.method}" + (f". Cutover: {move.cutover.description}" if move.cutover else "")
            for move in (self.plan.moves if self.plan else ())
        ]
        cautions = [each.words for each in self.plan.warnings] if self.plan else []
        return [*super().lines(), *cautions, *moves]

    @classmethod
    def preview(cls, plan: Plan, then: str = "") -> "DrainResult":
        drain = f"{plan.node} can be drained: {count(len(plan.moves), 'pod')} would leave." * plan.drains
        message = plan.refusal().cause if plan.blockers else f"{drain} {then}".strip()
        return cls(node=plan.node, message=message, dry_run=True, plan=plan)


class Status(BaseModel):
    """The answer to every runbook's `status` query."""

    summary: str
    node: str = ""
    group: str = ""
    step: str = STARTING
    waiting_for: list[str] = []
    blockers: list[Blocker] = []
    changes: list[str] = []  # that an `apply` is making
    to_approve: list[str] = []  # the plan, while it waits for `approve` or `deny`
    plan_id: str = ""  # of that plan
    approve_by: datetime | None = None  # when it expires
    approved: bool = False
    reason: str = ""
    stage: Stage | None = None
    since: datetime | None = None
    emptied: DrainResult | None = None
    repairs_itself: bool = False
    needs_person: str = ""  # why its automatic repair has stopped
    refused_requests: int = 0
    last_refusal: Blocker | None = None


class FoundNode(BaseModel):
    node: str
    stage: Stage = Stage.PRODUCTION
    running_recall: Operation | None = None
    refusal: Blocker | None = None  # of the move that was asked about
    revision: str = ""  # as its recall goes by


class FoundNodes(BaseModel):
    nodes: list[FoundNode]
