"""Makes room for the Pending GPU pods, by priority and then age."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush

from drover.model.cluster.objects import Pod
from drover.plan.autoscaling.pending_pods import collect_demand
from drover.plan.defrag import cheapest
from drover.plan.defrag.cheapest import Outcome, cheapest_first
from drover.plan.defrag.layout import IMPOSSIBLE, Layout, Rank
from drover.plan.defrag.problem import Item, Problem, fits
from drover.plan.defrag.room import cost_of
from drover.plan.defrag.search import Search
from drover.plan.drain.methods import multi_node_job_key
from drover.plan.scheduling.topology import matches_pod_affinity

_OTHER_RANK = "Another pod of its job cannot run."
_LEAST_EFFORT = 2_000  # for one pod, however many others wait
_MAX_ZONES = 12  # that are tried for one job
_SHARES = 8  # A hard pod may use this many times its share of the effort that is left.


@dataclass(eq=False)
class Demand:
    """One Pending pod, or all those of a multi-node job, which gets room for every pod or for none."""

    items: list[Item]
    job: str = ""


def pending_demands(problem: Problem) -> tuple[list[Demand], list[tuple[Pod, str]]]:
    """Return the demands in the order in which they get room, and the pods that no move can help, with the reason."""
    fleet, inputs = problem.fleet, problem.inputs
    found = collect_demand(fleet, fleet.pending_pods, (), (), inputs.drain.now)
    chosen = None if inputs.pending is None else frozenset(inputs.pending)

    def is_wanted(pod: Pod) -> bool:
        return bool(pod.gpus or pod.needs.device_claims) and (chosen is None or pod.uid in chosen)

    hopeless = [(pod, why) for why, pods in found.unschedulable.items() for pod in pods if is_wanted(pod)]
    stuck_jobs = {multi_node_job_key(fleet, pod) for pods in found.unschedulable.values() for pod in pods} - {""}
    demands, suitable = [], dict[Hashable, bool]()
    for demand in found.demands:
        pods = [pod for shape in demand.shapes for pod in shape.pods]
        for unit in [pods] if demand.job else [[pod] for pod in pods]:
            items = [problem.item(pod) for pod in unit] if any(map(is_wanted, unit)) else []
            for item in (item for item in items if is_wanted(item.pod) and item.shape not in suitable):
                suitable[item.shape] = _has_suitable_node(problem, item)
            if misfit := next((item for item in items if not suitable.get(item.shape, True)), None):
                where = " of the group" if inputs.groups else ""
                hopeless.append((misfit.pod, f"No node{where} could run it even if that node were empty."))
                hopeless += [(item.pod, _OTHER_RANK) for item in items if item is not misfit]
            elif demand.job in stuck_jobs:
                hopeless += [(item.pod, _OTHER_RANK) for item in items]
            elif items:
                demands.append(Demand(items, demand.job))
    return sorted(demands, key=_priority_and_age), hopeless


def _has_suitable_node(problem: Problem, item: Item) -> bool:
    sizes = (nodes for capacity, nodes in problem.nodes_by_capacity.items() if fits(item.need, capacity))
    return any(problem.suits(item, node) for nodes in sizes for node in nodes)


def _priority_and_age(demand: Demand) -> tuple[int, float, int, str]:
    pods = [item.pod for item in demand.items]
    return -max(pod.needs.priority for pod in pods), min(pod.created for pod in pods), -pods[0].gpus, pods[0].key


def fit_pending(start: Layout, demands: Sequence[Demand], max_placements: int) -> Outcome:
    effort, layout, cut_short = start.problem.effort, start, False
    placer, placed, refused = _Placer(), list[Item](), set[Hashable]()
    for number, demand in enumerate(demands):
        shapes = tuple(item.shape for item in demand.items)
        if shapes in refused or sum(item.need[0] for item in demand.items) > layout.spare_gpus + layout.evictable_gpus:
            continue
        share = max(_LEAST_EFFORT * len(shapes), effort.left * _SHARES // (len(demands) - number + 2 * _SHARES))
        until = effort.spent + share
        grown, chosen, zones = None, demand.items, _in_each_zone(layout, demand.items)
        for items in zones:
            if (found := placer.place_all(layout, items, until)) and not (grown and grown.cost <= found.cost):
                grown, chosen = found, items
            if grown and grown.cost == layout.cost:
                break
        cut_short |= grown is None and (effort.has_reached(until) or len(zones) == _MAX_ZONES)
        for items in zones if placed or demand.job or len(demands) <= cheapest.MAX_PODS_AT_ONCE else ():
            if not grown and (
                grown := _place_at_once(start, [*placed, *items], layout, IMPOSSIBLE, share // len(zones))
            ):
                chosen = items
        if grown and (len(grown.moves) > start.problem.inputs.max_moves or len(grown.placements) > max_placements):
            grown, cut_short = None, True
        if grown:
            layout = grown
            placed += chosen
        else:
            refused.add(shapes)
    return Outcome(_place_at_once(start, placed, layout, layout.cost, effort.left) or layout, cut_short)


def _in_each_zone(layout: Layout, items: list[Item]) -> list[list[Item]]:
    """Return a copy of a job's pods for each zone, or other domain, that their affinity could make them share.

    The zones that seem to need the fewest moves come first. Pods without such an affinity are returned as they are.
    """
    problem, first = layout.problem, items[0]
    affinity = first.pod.needs.affinity
    if len(items) == 1 or not (
        affinity and all(matches_pod_affinity(problem.fleet, one.pod, first.pod) for one in items)
    ):
        return [items]
    zones: defaultdict[frozenset[tuple[str, str]], list[Rank]] = defaultdict(list)
    for rank in layout.by_effort(first.need[0]):
        if rank[0] < IMPOSSIBLE and problem.suits(first, rank[-1]) and layout.obeys_rules(first, rank[-1]):
            labels = problem.nodes[rank[-1]].labels
            zones[frozenset((term["topologyKey"], labels[term["topologyKey"]]) for term in affinity)].append(rank)
    problem.effort.spent += 4 * len(layout.room)
    gpus = sum(item.need[0] for item in items)
    large = (zone for zone, ranks in zones.items() if sum(problem.capacities[rank[-1]][0] for rank in ranks) >= gpus)
    best = sorted(large, key=lambda zone: sum(rank[0] for rank in zones[zone][: len(items)]))[:_MAX_ZONES]
    return [[replace(item, within=zone, shape=(item.shape, zone)) for item in items] for zone in best]


class _Placer:
    """Places one pod at a time, and remembers how hard each node has proved for each shape of pod."""

    def __init__(self) -> None:
        self._bounds: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        self._too_small: defaultdict[int, set[int]] = defaultdict(set)  # by GPUs, the nodes that cannot free so many

    def place_all(self, layout: Layout, items: Sequence[Item], until: int) -> Layout | None:
        for item in items:
            if not (grown := self._place(layout, item, until)):
                if item is not items[0]:  # These were learnt with pods in place that now are not.
                    self._bounds.clear()
                    self._too_small.clear()
                return None
            layout = grown
        return layout

    def _place(self, layout: Layout, item: Item, until: int) -> Layout | None:
        if direct := Search(layout, cheapest.EFFORT_FOR_ONE_NODE).place([item], 0):
            return direct
        problem, effort, gpus = layout.problem, layout.problem.effort, item.need[0]
        bounds, too_small, dearer = self._bounds[item.shape], self._too_small[gpus], list[tuple[int, int]]()
        settle_at = effort.spent + (until - effort.spent) // _SHARES

        def attempt(node: int, bound: int) -> Layout | int:
            if not problem.suits(item, node):
                return IMPOSSIBLE
            if layout.room[node][0] + sum(bundle.need[0] for bundle in layout.bundles(node)) < gpus:
                too_small.add(node)
                return IMPOSSIBLE
            if bounds.get(key := (node, layout.room[node]), 0) <= bound:
                if isinstance(outcome := _place_on(layout, item, node, bound), Layout):
                    return outcome
                bounds[key] = outcome
            return bounds[key]

        def attempt_or_settle(node: int, bound: int) -> Layout | int:
            """Once the pod has had its share of the effort, also try the best of the nodes that need more moves."""
            if isinstance(outcome := attempt(node, bound), Layout) or outcome == IMPOSSIBLE:
                return outcome
            heappush(dearer, (outcome, node))
            if effort.spent > settle_at and isinstance(settled := attempt(*heappop(dearer)[::-1]), Layout):
                return settled
            return outcome

        queue = [rank for rank in layout.by_effort(gpus) if rank[-1] not in too_small]
        effort.spent += len(layout.room) // 16
        return cheapest_first(queue, attempt_or_settle, effort, until)


def _place_on(layout: Layout, item: Item, node: int, bound: int) -> Layout | int:
    """Make room on the node with at most `bound` moves, or return the next bound that could be enough."""
    until, later = layout.problem.effort.spent + cheapest.EFFORT_FOR_ONE_NODE, IMPOSSIBLE
    for way in Search(layout, cheapest.EFFORT_FOR_ONE_NODE).ways(item, node):
        if (slack := bound - cost_of(way)) < 0:
            return min(later, cost_of(way))
        search = Search(layout, until - layout.problem.effort.spent)
        if grown := search.place_on(item, node, way, slack):
            return grown
        if slack + search.needs_slack <= cheapest.MAX_EXTRA_MOVES:
            later = min(later, bound + search.needs_slack)
        if search.gave_up:
            break
    return later


def _place_at_once(start: Layout, items: Sequence[Item], known: Layout, below: int, allowance: int) -> Layout | None:
    """Search for one plan for all the pods that costs less than `below`. `known` has room for some or all of them."""
    if len(items) + len(known.moves) > cheapest.MAX_PODS_AT_ONCE or not items:
        return None
    effort, least = start.problem.effort, _least_moves(start, items)
    until = effort.spent + min(allowance, cheapest.EFFORT_FOR_WHOLE_PLAN)

    def attempt(_: int, bound: int) -> Layout | int:
        if bound >= min(below, max(least, known.cost) + cheapest.MAX_EXTRA_MOVES_IN_PLAN):
            return IMPOSSIBLE
        search = Search(start, (until - effort.spent) // (4 if below == IMPOSSIBLE else 2))
        if found := search.place(items, bound):
            return found if len(found.moves) <= start.problem.inputs.max_moves else IMPOSSIBLE
        return cheapest.next_bound(search, bound, below)

    return cheapest_first([(least, 0)], attempt, effort, until)


def _least_moves(layout: Layout, items: Sequence[Item]) -> int:
    """Return a lower bound. Pods that need more than half of any node's GPUs cannot share a node."""
    largest = max(capacity[0] for capacity in layout.problem.capacities)
    least = 0
    for gpus in Counter(item.need[0] for item in items):
        nodes = sum(item.need[0] >= gpus for item in items) if 2 * gpus > largest else 1
        least = max(least, sum(rank[0] for rank in layout.by_effort(gpus)[:nodes]))
    return least
