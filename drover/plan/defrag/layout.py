"""The cluster after some moves that the scheduling simulator has confirmed."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from drover.plan.defrag.ordering import Assignment
from drover.plan.defrag.problem import NOWHERE, Bundle, Item, Problem, Vector, minus, plus
from drover.plan.scheduling.topology import NodePredicate

Rank = tuple[int, ...]  # A node's sort key, which ends with the node.
IMPOSSIBLE = 10**6  # as a number of moves
TIERS = PREFERRED, AVOIDED, OTHER_GROUP = range(3)
_COPYING, _CHECKING_A_MOVE = 100, 100


@dataclass(frozen=True)
class Change:
    moves: Sequence[Assignment] = ()  # in an order that can be carried out
    placements: Sequence[Assignment] = ()  # of Pending pods, after the moves
    freed: Collection[int] = ()  # nodes that receive no more pods


class Layout:
    """A layout never changes, so the search can return to an earlier one at no cost."""

    def __init__(self, problem: Problem, closed: Iterable[int], avoided: Collection[int], favoured: Collection[int]):
        """Moved pods never go to `closed` nodes, and last to `avoided` ones. Room is made first on `favoured` ones."""
        self.problem = problem
        self.simulator = problem.simulator
        self.room = list(problem.room)
        self.closed = frozenset(closed)
        self.moves: list[Assignment] = []
        self.placements: list[Assignment] = []
        self.freed: list[int] = []
        self.cost = 0
        self.left: frozenset[Item] = frozenset()  # the pods that have moved
        self.receivers: frozenset[int] = frozenset()
        self.restarted: frozenset[str] = frozenset()  # the `together` keys of the pods that have moved
        self.job_moves: list[Assignment] = []
        self.spare_gpus = sum(room[0] for room in self.room)
        self.evictable_gpus = sum(problem.evictable_gpus)  # This stays an upper bound as pods are evicted.
        self.homeless: set[Hashable] = set()  # the shapes that are known to fit on no node as it is
        self._favoured = favoured
        self._open_gpus: int | None = None  # the free GPUs of the nodes that may receive pods
        self._tiers = [
            (AVOIDED if node in avoided else PREFERRED) if in_scope else OTHER_GROUP
            for node, in_scope in enumerate(problem.in_scope)
        ]
        self._sizes = list(problem.gpu_sizes)
        self._rules: dict[Item, list[NodePredicate]] = {}
        self._by_effort: dict[int, list[Rank]] = {}
        self.by_tightness = sorted(self.tightness(node, room) for node, room in enumerate(self.room))

    def tightness(self, node: int, room: Vector) -> Rank:
        """Rank a destination. The fullest comes first, and among equals the one that would be hardest to empty."""
        return self._tiers[node], room[0], -len(self.problem.gpu_sizes[node]), node

    def by_effort(self, gpus: int) -> list[Rank]:
        """Rank the nodes by the fewest pods that would have to leave for this many GPUs to be free, which is first."""
        if gpus not in self._by_effort:
            self.problem.effort.spent += 2 * len(self.room)
            self._by_effort[gpus] = sorted(self._effort(gpus, node) for node in range(len(self.room)))
        return self._by_effort[gpus]

    def _effort(self, gpus: int, node: int) -> Rank:
        spare, sizes = self.room[node][0], self._sizes[node] if self.problem.may_lose_pods[node] else ()
        pods, moved = _least_to_free(sizes, gpus - spare)
        return pods, node not in self._favoured, moved, spare, node

    def bundles(self, node: int) -> list[Bundle]:
        """Return the pods that can still move off the node."""
        return [bundle for bundle in self.problem.bundles(node) if bundle.items[0] not in self.left]

    def added_cost(self, items: Iterable[Item]) -> int:
        """Return how many more pods are disrupted if these move. A job restarts once, however many nodes it leaves."""
        return sum({item.together or item: item.cost for item in items if item.together not in self.restarted}.values())

    def has_gpus_to_free(self, nodes: Collection[int]) -> bool:
        """Return whether the other nodes have as many free GPUs as these nodes' pods need."""
        if self._open_gpus is None:
            self._open_gpus = self.spare_gpus - sum(self.room[node][0] for node in self.closed)
        lost = sum(self.room[node][0] for node in nodes if node not in self.closed)
        return lost + sum(sum(self._sizes[node]) for node in nodes) <= self._open_gpus + self.evictable_gpus

    def room_for_moves(self, nodes: Iterable[int]) -> dict[int, Vector]:
        """Return the nodes' free capacity, without that of pods that are still terminating."""
        room, ending = self.room, self.problem.ending
        return {at: minus(room[at], ending[at]) if at in ending else room[at] for at in nodes if at != NOWHERE}

    def obeys_rules(self, item: Item, node: int) -> bool:
        """Return whether the node meets the pod's affinity and spread rules, as the other pods now stand."""
        if item not in self._rules:
            self.problem.effort.spent += _CHECKING_A_MOVE // 2
            self._rules[item] = self.simulator.topology_rules(item.pod, surge=item.surges)
        return all(rule(self.problem.nodes[node]) for rule in self._rules[item])

    def after(self, change: Change) -> "Layout | Assignment":
        """Return the layout after the change, or else the first assignment that the simulator refuses."""
        job_moves = [*self.job_moves, *(move for move in change.moves if move[0].verdict and move[0].verdict.job)]
        if job_moves and (refused := self._splits_a_restart(change, job_moves)):
            return refused
        simulator, nodes = self.simulator.fork(), self.problem.nodes
        self.problem.effort.spent += _COPYING
        for source, step in groupby([*change.moves, *change.placements], key=lambda move: move[0].source):
            pods = []
            for item, node in step:  # The pods of one drain move at once, so none counts on another having left.
                pods.append(item.pod)
                self.problem.effort.spent += _CHECKING_A_MOVE
                if node != NOWHERE:
                    if not simulator.fits(item.pod, nodes[node], surge=item.surges):
                        return item, node
                    simulator.place(item.pod, nodes[node].name, surge=item.surges)
            if source != NOWHERE:
                simulator.remove(pods, nodes[source])
        layout = copy(self)
        layout.simulator, layout.job_moves = simulator, job_moves
        layout._apply(change, self)
        return layout

    def _splits_a_restart(self, change: Change, job_moves: list[Assignment]) -> Assignment | None:
        """Return a move that would keep a job from leaving all its nodes in one restart.

        Its ranks all move when the first of them does. That is sure to find room only on nodes that no pod leaves.
        """
        self.problem.effort.spent += 4 * len(job_moves)
        nodes = Counter(job for job, _ in {(item.together, item.source) for item, _ in job_moves})
        if not (spanning := [move for move in job_moves if nodes[move[0].together] > 1]):
            return None
        own = [move for move in change.moves if move in spanning]
        if own and self.problem.why_over_budget(item for item, _ in spanning):
            return own[-1]
        busy = {node for _, node in spanning} & {item.source for item, _ in (*self.moves, *change.moves)}
        if not busy:
            return None
        causes = (
            *(move for move in own if move[1] in busy),
            *(move for move in change.moves if move[0].source in busy),
        )
        return (*causes, *own)[0]

    def _apply(self, change: Change, before: "Layout") -> None:
        self.room, self._sizes, self.homeless, self._rules = list(self.room), list(self._sizes), set(), {}
        self._open_gpus, touched = None, set()
        for item, node in (*change.moves, *change.placements):
            if node != NOWHERE:
                self.room[node] = minus(self.room[node], item.need)
            if (source := item.source) != NOWHERE:
                self.room[source] = plus(self.room[source], item.need)
                self._sizes[source] = _without_one(self._sizes[source], item.need[0])
            touched |= {node, source} - {NOWHERE}
        moved = [item for item, _ in change.moves]
        self.moves, self.placements = [*self.moves, *change.moves], [*self.placements, *change.placements]
        self.freed, self.closed = [*self.freed, *change.freed], self.closed.union(change.freed)
        self.cost += self.added_cost(moved)
        self.left, self.receivers = self.left.union(moved), self.receivers.union(node for _, node in change.moves)
        self.restarted = self.restarted.union(item.together for item in moved if item.together)
        self.spare_gpus += sum(self.room[node][0] - before.room[node][0] for node in touched)

        def reranked(ranks: list[Rank], rank: Callable[[Layout, int], Rank]) -> list[Rank]:
            ranks = list(ranks)
            for node in touched:
                del ranks[bisect_left(ranks, rank(before, node))]
                insort(ranks, rank(self, node))
            return ranks

        self.by_tightness = reranked(self.by_tightness, lambda layout, node: layout.tightness(node, layout.room[node]))
        self._by_effort = {gpus: reranked(ranks, _effort_for(gpus)) for gpus, ranks in self._by_effort.items()}


def _effort_for(gpus: int) -> Callable[[Layout, int], Rank]:
    return lambda layout, node: layout._effort(gpus, node)


def _without_one(sizes: tuple[int, ...], size: int) -> tuple[int, ...]:
    at = sizes.index(size) if size else len(sizes)
    return sizes[:at] + sizes[at + 1 :]


@lru_cache(maxsize=4096)
def _least_to_free(sizes: tuple[int, ...], gpus: int) -> tuple[int, int]:
    """Return the fewest pods of these sizes that have this many GPUs, and the fewest GPUs that so many can have."""
    fewest = {0: 0}  # by the sum of their sizes
    for size in sizes:
        for freed, pods in list(fewest.items()):
            if freed < gpus:
                fewest[freed + size] = min(pods + 1, fewest.get(freed + size, IMPOSSIBLE))
    return min(((pods, freed) for freed, pods in fewest.items() if freed >= gpus), default=(IMPOSSIBLE, 0))
