"""Tries a goal's alternatives in the order of the moves that each may need."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from drover.plan.defrag.effort import Effort
from drover.plan.defrag.layout import IMPOSSIBLE, Layout, Rank
from drover.plan.defrag.search import Search

# A plan of up to this many pods is searched for again as a whole, which finds what one node at a time misses.
MAX_PODS_AT_ONCE = 40
EFFORT_FOR_ONE_NODE, EFFORT_FOR_WHOLE_PLAN = 6_000, 250_000
MAX_EXTRA_MOVES = 4  # to make room for the pods that leave one node
MAX_EXTRA_MOVES_IN_PLAN = 24
_STRIDE = 4


@dataclass(frozen=True)
class Outcome:
    layout: Layout
    cut_short: bool = False  # A limit of the planner's, and not the cluster, kept it from achieving more.


def next_bound(search: Search, bound: int, below: int) -> int:
    """Return the bound to try after a failure. Where the search is hard, a plan with more moves is quicker to find."""
    if search.gave_up:
        return bound + max(1, min(_STRIDE, (below - bound) // 2))
    return bound + search.needs_slack


def cheapest_first(
    queue: list[Rank], attempt: Callable[[int, int], Layout | int], effort: Effort, until: int
) -> Layout | None:
    """Return the first success, or None once `effort.spent` reaches `until`.

    `queue` is a heap of ranks that start with a bound and end with an alternative. `attempt(alternative, bound)`
    returns a layout, or else the next bound at which the alternative is worth another attempt.
    """
    while queue and queue[0][0] < IMPOSSIBLE and not effort.has_reached(until):
        effort.spent += 4
        rank = heappop(queue)
        outcome = attempt(rank[-1], rank[0])
        if isinstance(outcome, Layout):
            return outcome
        if outcome < IMPOSSIBLE:
            heappush(queue, (outcome, *rank[1:]))
    return None
