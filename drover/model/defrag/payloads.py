"""The inputs and results of a defragmentation's activities. They are in histories, so a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.payloads import OperationContext
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.defrag.plan import DefragMove, DefragPlan, NodePacking, Placement
from drover.model.defrag.recent_moves import RecentMoves
from drover.model.defrag.requests import DefragRequest
from drover.model.nodes.record import NodeRef, Operation


class FindScopeInput(BaseModel):
    group: str = ""
    operation: Operation
    asks: list[str] = []  # the permissions that the request uses
    patient: bool = False


class DefragTarget(OperationContext):
    groups: list[str] = []  # the group and, for a GPU pool, its machines' groups; empty for the whole cluster


class DefragGoal(BaseModel):
    """What the first plan promised. Later plans keep to it, and ignore pods that have become Pending since."""

    count: int  # of nodes to end free or to release, or of Pending pods
    moves: int
    not_helped: int = 0  # the Pending GPU pods for which it found no room
    placements: list[Placement] = []  # each has the node that the newest plan chose
    packing: list[NodePacking] = []


class DefragProgress(BaseModel):
    """What the workflow carries from step to step, and over a continue-as-new."""

    goal: DefragGoal | None = None
    plan: DefragPlan | None = None  # the newest
    recent: RecentMoves | None = None  # identifies the replacements of the pods that have been moved
    groups: list[str] = []  # those that have a copy of `recent`
    changed_nodes: list[str] = []  # by the last step, which another worker's cache may not show yet
    fenced: list[str] = []
    moves_begun: int = 0
    moves_made: int = 0
    moved: list[DefragMove] = []  # the first 200
    unreported: list[DefragMove] = []  # of the drains that have not succeeded
    free_nodes: list[str] = []  # that were free when the newest plan was made
    released: list[str] = []
    stuck_pods: list[str] = []  # the UIDs of pods whose move failed, and of Pending pods that did not take their room
    stuck_nodes: list[str] = []  # whose release failed
    setbacks: list[str] = []
    warnings: list[str] = []

    def add_move(self, move: DefragMove) -> None:
        self.moved, self.moves_made = [*self.moved, move][:MAX_LISTED_IN_RESULT], self.moves_made + 1


class DefragInput(BaseModel):
    target: DefragTarget
    request: DefragRequest
    progress: DefragProgress = DefragProgress()


class EndDefragInput(DefragInput):
    stopped_by: str = ""  # the failure or the cancel
    pauses: bool = False  # the operation goes on when a maintenance window opens


class PartialDrain(BaseModel):
    node: NodeRef
    moves: list[DefragMove]
    waves: dict[str, int]  # by pod UID


class NodeRelease(BaseModel):
    node: NodeRef
    down_to: int


class NextStep(BaseModel):
    """At most one of the last three fields is set. If none is, there is nothing more to do."""

    progress: DefragProgress
    drains: list[PartialDrain] = []
    releases: list[NodeRelease] = []
    window_opens: datetime | None = None
