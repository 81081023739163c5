"""Frees whole nodes: of their GPU pods, or for a consolidation of every pod that a drain would move."""

from collections.abc import Sequence
from itertools import combinations
from math import comb

from drover.model.cluster.objects import Pod
from drover.model.common.errors import Code
from drover.model.defrag.plan import Goal
from drover.model.drain.plan import Blocker, Method
from drover.plan.defrag import cheapest
from drover.plan.defrag.cheapest import Outcome, cheapest_first
from drover.plan.defrag.layout import IMPOSSIBLE, Layout, Rank
from drover.plan.defrag.mobility import why_node_keeps_pods
from drover.plan.defrag.problem import Item, Problem, Way
from drover.plan.defrag.search import Search
from drover.plan.drain.blockers import pod_blocker

_MAX_COMBINATIONS = 500


def pods_in_the_way(problem: Problem, node: int) -> list[Pod]:
    """Return the pods that keep the node from counting as free. A helper pod goes with the pods that it serves."""
    pods = (pod for pod in problem.residents[node] if not pod.is_helper)
    return [pod for pod in pods if problem.inputs.goal is Goal.EMPTY or pod.uses_gpu]


def why_stays_in_use(problem: Problem, node: int) -> Blocker | None:
    """Return why the node would not be free even without the pods that a drain moves."""
    name, counts_any = problem.nodes[node].name, problem.inputs.goal is Goal.EMPTY
    if pod := next((pod for pod in problem.booked.get(name, ()) if counts_any or pod.uses_gpu), None):
        cause = f"{name} has room that is kept for {pod.key}."
        return pod_blocker(Code.NODE_BUSY, pod, cause, "Try again when that pod has a node.")
    pods = () if counts_any else problem.fleet.active_pods_on(name)
    if pod := next((pod for pod in pods if pod.stay_reason and pod.gpus), None):
        cause = f"{pod.key} uses a GPU of {name}, and no drain moves it ({pod.stay_reason})."
        return pod_blocker(Code.POD_RETURNED, pod, cause, "Remove the pod from that node.")
    return None


def why_not_freeable(problem: Problem, node: int) -> Blocker | None:
    if blocker := why_stays_in_use(problem, node):
        return blocker
    if not problem.may_lose_pods[node]:
        return why_node_keeps_pods(problem.fleet, problem.nodes[node])
    verdicts = problem.verdicts(node)
    found = [verdicts[pod.uid] for pod in pods_in_the_way(problem, node)]
    together = {verdict.together for verdict in found if verdict.together}
    found += [verdict for verdict in verdicts.values() if verdict.together in together]
    if problem.inputs.goal is Goal.EMPTY:
        found += [verdict for verdict in verdicts.values() if verdict.move.method is Method.BLOCKED]
    return next((verdict.blocker for verdict in found if verdict.blocker), None)


def free_nodes(start: Layout, candidates: Sequence[int], wanted: int, favoured: set[int]) -> Outcome:
    """Free as many of the candidates as possible, up to `wanted`."""
    return _Planner(start, candidates, wanted, favoured).plan()


class _Planner:
    def __init__(self, start: Layout, candidates: Sequence[int], wanted: int, favoured: set[int]) -> None:
        self._start, self._problem, self._effort = start, start.problem, start.problem.effort
        self._wanted, self._favoured, self._candidates = wanted, favoured, candidates
        self._in_the_way = {node: {pod.uid for pod in pods_in_the_way(start.problem, node)} for node in candidates}
        self._gpus = {node: sum(start.problem.gpu_sizes[node]) for node in candidates}
        self._cut_short = False

    def plan(self) -> Outcome:
        best = self._one_at_a_time(by_load=False, until=self._effort.spent + self._effort.left * 2 // 3)
        if len(best.freed) < self._wanted:
            other = self._one_at_a_time(by_load=True, until=self._effort.spent + self._effort.left * 2 // 3)
            best = min(best, other, key=lambda layout: (-len(layout.freed), layout.cost))
        while len(best.freed) < self._wanted and (more := self._at_once(len(best.freed) + 1, best, IMPOSSIBLE)):
            best = more
        best = self._at_once(len(best.freed), best, best.cost) or best
        return Outcome(best, self._cut_short and len(best.freed) < self._wanted)

    def _one_at_a_time(self, *, by_load: bool, until: int) -> Layout:
        """Take the nodes with the fewest pods first, or else those with the fewest GPUs in use, which frees more."""
        layout, max_moves = self._start, self._problem.inputs.max_moves
        pods = {node: len(uids) for node, uids in self._in_the_way.items()}
        first = dict.fromkeys(pods, 0) if by_load else pods
        queue: list[Rank] = [(first[at], at not in self._favoured, self._gpus[at], pods[at], at) for at in pods]
        queue.sort()

        def attempt(node: int, bound: int) -> Layout | int:
            if node in layout.receivers or not layout.has_gpus_to_free([node]):
                return IMPOSSIBLE
            if (way := self._way(layout, [node])) is None:
                return IMPOSSIBLE
            if (slack := bound if by_load else bound - _cost(layout, way)) < 0:
                return _cost(layout, way)
            search = Search(layout, cheapest.EFFORT_FOR_ONE_NODE + 500 * len(way))
            if not (grown := search.free([node], way, slack)):
                is_hopeless = slack + search.needs_slack > cheapest.MAX_EXTRA_MOVES
                return IMPOSSIBLE if is_hopeless else bound + search.needs_slack
            self._cut_short |= len(grown.moves) > max_moves
            return grown if len(grown.moves) <= max_moves else IMPOSSIBLE

        while len(layout.freed) < self._wanted and (grown := cheapest_first(queue, attempt, self._effort, until)):
            layout = grown
        self._cut_short |= self._effort.has_reached(until)
        return layout

    def _at_once(self, count: int, known: Layout, below: int) -> Layout | None:
        """Search for one plan that frees `count` nodes and costs less than `below`."""
        if not count or len(known.moves) > cheapest.MAX_PODS_AT_ONCE:
            return None
        start, effort = self._start, self._effort
        until = effort.spent + min(cheapest.EFFORT_FOR_WHOLE_PLAN, effort.left // 2)
        choices = [nodes for nodes in combinations(self._shortlist(count), count) if start.has_gpus_to_free(nodes)]
        ways = [(nodes, way) for nodes in choices if (way := self._way(start, nodes)) is not None]

        def attempt(choice: int, bound: int) -> Layout | int:
            nodes, way = ways[choice]
            slack = bound - _cost(start, way)
            if bound >= below or slack > cheapest.MAX_EXTRA_MOVES_IN_PLAN or len(way) > 2 * cheapest.MAX_PODS_AT_ONCE:
                return IMPOSSIBLE
            search = Search(start, (until - effort.spent) // min(len(ways) + 1, 6))
            if (found := search.free(nodes, way, slack)) and len(found.moves) <= self._problem.inputs.max_moves:
                return found
            return cheapest.next_bound(search, bound, below)

        queue = [
            (_cost(start, way), len(set(nodes) - self._favoured), sum(self._gpus[node] for node in nodes), choice)
            for choice, (nodes, way) in enumerate(ways)
        ]
        return cheapest_first(sorted(queue), attempt, effort, until)

    def _shortlist(self, count: int) -> list[int]:
        """Return the freeable nodes with the fewest pods, as many as leave few enough combinations to try."""
        found: list[int] = []
        for node in sorted(self._candidates, key=lambda node: (len(self._in_the_way[node]), self._gpus[node])):
            if comb(len(found) + 1, count) > _MAX_COMBINATIONS or self._effort.left <= 0:
                break
            if self._start.has_gpus_to_free([node]) and not why_not_freeable(self._problem, node):
                found.append(node)
        return found

    def _way(self, layout: Layout, nodes: Sequence[int]) -> Way | None:
        """Return the pods that must leave the nodes, or None if they cannot."""
        self._effort.spent += 10 * len(nodes)
        if any(why_not_freeable(self._problem, node) for node in nodes):
            return None
        way = tuple(bundle for node in nodes for bundle in _bundles_to_move(layout, node))
        return None if _why_over_budget(layout, way) else way


def why_pods_stay(layout: Layout, node: int) -> Blocker | None:
    """Return what, apart from a lack of room, keeps the node from being freed as well."""
    return why_not_freeable(layout.problem, node) or _why_over_budget(layout, _bundles_to_move(layout, node))


def _bundles_to_move(layout: Layout, node: int) -> Way:
    uids = {pod.uid for pod in pods_in_the_way(layout.problem, node)}
    return tuple(bundle for bundle in layout.bundles(node) if any(item.pod.uid in uids for item in bundle.items))


def _why_over_budget(layout: Layout, way: Way) -> Blocker | None:
    jobs = {bundle.together for bundle in way} - {""}
    earlier = (item for item, _ in layout.job_moves if item.together in jobs)
    return layout.problem.why_over_budget([*earlier, *_items(way)]) if jobs else None


def _cost(layout: Layout, way: Way) -> int:
    return layout.added_cost(_items(way))


def _items(way: Way) -> list[Item]:
    return [item for bundle in way for item in bundle.items]
