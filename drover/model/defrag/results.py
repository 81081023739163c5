"""The result of a defragmentation."""

from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.defrag.plan import DefragMove, DefragPlan, NodePacking, Placement
from drover.model.defrag.requests import ALL_GROUPS
from drover.model.drain.plan import blocked_error
from drover.model.groups.results import GroupResult


class DefragResult(GroupResult):
    """Apart from `plan`, `moves_planned` and `not_helped`, every field was observed. Each list has at most 200."""

    plan: DefragPlan | None = None  # of a dry run
    blocked: bool = False  # in a dry run, the real run would be refused
    goal_met: bool = False  # A real run that misses its goal fails, and does not return a result.
    moves_planned: int = 0
    moves_made: int = 0
    moved: list[DefragMove] = []  # `destination` is where each pod's replacement went
    placed: list[Placement] = []  # the Pending pods that got a node
    still_pending: list[str] = []  # the pods for which room was to be made, and which have no node
    not_helped: int = 0  # how many Pending GPU pods the plan found no room for; `warnings` says why
    free_nodes: list[str] = []
    released: list[str] = []
    packing: list[NodePacking] = []  # `after` is what each node runs now

    def refusal(self) -> DroverError | None:
        if not (self.plan and self.blocked):
            return None
        way_out = f"--free {self.plan.achieved} can be met. " if self.plan.moves else ""
        way_out += f"`drover scale {'GROUP' if self.group == ALL_GROUPS else self.group} N` adds nodes."
        return blocked_error(Code.DEFRAG_BLOCKED, self.message, self.plan.unmet, way_out)

    def approval_lines(self) -> list[str]:
        moves = self.plan.moves[:MAX_LISTED_IN_RESULT] if self.plan else []
        return [*super().approval_lines(), *(f"{move.pod}: {move.method}, off {move.source}" for move in moves)]
