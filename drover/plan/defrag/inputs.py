"""Everything that a defragmentation's plan depends on, apart from the cluster."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from drover.model.defrag.plan import MAX_MOVES, DefragPlan, Goal, Permission
from drover.plan.drain.plan_inputs import PlanInputs


@dataclass(frozen=True, kw_only=True)
class DefragInputs:
    goal: Goal = Goal.PENDING
    groups: Collection[str] = ()  # Pods leave, and room is made, only on these groups' nodes. Empty means every node.
    free: int = 0  # for `Goal.FREE`, how many nodes must end free, including those that already are
    candidates: Collection[str] = ()  # for `Goal.EMPTY`, the nodes that may be emptied
    at_most: int | None = None  # for `Goal.EMPTY`, the most nodes to empty
    pending: Collection[str] | None = None  # for `Goal.PENDING`, the UIDs of the only pods to make room for
    allow: Collection[Permission] = ()
    pinned: Collection[str] = ()  # the UIDs of pods that must not move, such as those that have just been moved
    untouched: Collection[str] = ()  # nodes that neither lose nor receive pods
    closed: Collection[str] = ()  # nodes that must not receive a moved pod
    previous: DefragPlan | None = None  # the plan that is being carried out, which is kept as far as it still works
    max_moves: int = MAX_MOVES
    slots: Mapping[str, int] = field(default_factory=dict)  # by group, how many nodes may drain at once; 1 if absent
    # What the drains would be told, such as `ahead`, `jobs`, `no_surge`, `own_pod` and `now`. Its `node` and `allow`
    # are ignored.
    drain: PlanInputs = field(default_factory=lambda: PlanInputs(node=""))
