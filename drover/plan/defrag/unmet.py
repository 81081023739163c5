"""Explains what a plan leaves undone, and what would help."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from drover.model.cluster.objects import Pod
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise, shorten
from drover.model.defrag.plan import MAX_UNMET
from drover.model.drain.plan import Blocker
from drover.plan.defrag.cheapest import Outcome
from drover.plan.defrag.fit_pending import Demand
from drover.plan.defrag.free_nodes import why_pods_stay
from drover.plan.defrag.layout import Layout
from drover.plan.defrag.mobility import why_node_keeps_pods
from drover.plan.defrag.problem import Item, fits, plus

_NODES_EXAMINED = 20
_OBSTACLES_FOR_A_POD = 3
CUT_SHORT = Blocker(
    code=Code.NO_ROOM,
    cause="The plan reached the limit of its moves or of its search, so more may be possible.",
    way_out="Do it in several runs, or for one group at a time.",
)


def first_few(blockers: Iterable[Blocker]) -> list[Blocker]:
    """Return the first distinct blockers. The rest are never worked out."""
    found: dict[str, Blocker] = {}
    for blocker in blockers:
        found.setdefault(blocker.cause, blocker)
        if len(found) == MAX_UNMET:
            break
    return list(found.values())


def why_hopeless(hopeless: Iterable[tuple[Pod, str]]) -> Iterator[Blocker]:
    """Yield one blocker for all the pods that have the same reason."""
    alike: dict[str, list[str]] = {}
    for pod, why in hopeless:
        alike.setdefault(why, []).append(pod.key)
    for why, pods in alike.items():
        cause = shorten(f"No move can help {join_some(pods, 3)}. {why}", 600)
        yield Blocker(code=Code.NO_ROOM, pod=pods[0], cause=cause, way_out="Change the pod, or add a suitable node.")


def why_not_placed(layout: Layout, demands: Sequence[Demand]) -> Iterator[Blocker]:
    """Yield one cause for each shape of pod, followed by the immovable pods that are most in its way."""
    alike: dict[Hashable, list[Demand]] = {}
    for demand in demands:
        alike.setdefault(demand.job or demand.items[0].shape, []).append(demand)
    for first, *others in alike.values():
        item, gpus = first.items[0], sum(item.need[0] for item in first.items)
        name = (first.job or item.pod.key) + (f" and {pluralise(len(others), 'pod')} like it" if others else "")
        if gpus > layout.spare_gpus:
            obstacles = []
            why = f"{pluralise(gpus, 'GPU')} would have to be free, and the plan leaves {layout.spare_gpus} in all"
        else:
            obstacles = list(islice(_obstacles(layout, item), _OBSTACLES_FOR_A_POD))
            why = "the pods in the way cannot move, or fit on no other node"
            if keys := sorted({term["topologyKey"] for term in item.pod.needs.affinity}):
                why = f"its pod affinity limits it to one {' and '.join(keys)}, and enough room cannot be made there"
        way_out = "Add capacity, or let the pods in the way move." if obstacles else "Add capacity."
        cause = f"No room can be made for {name}: {why}."
        yield Blocker(code=Code.NO_ROOM, pod=item.pod.key, workload=first.job, cause=cause, way_out=way_out)
        yield from obstacles


def _obstacles(layout: Layout, item: Item) -> Iterator[Blocker]:
    """Yield a blocker for each promising node on which the movable pods do not hold enough for this one."""
    problem, taken = layout.problem, {node for _, node in layout.placements}
    ranked = (rank[-1] for rank in layout.by_effort(item.need[0]) if problem.in_scope[rank[-1]])
    large = (node for node in ranked if node not in taken and fits(item.need, problem.capacities[node]))
    for node in islice((node for node in large if problem.suits(item, node)), _NODES_EXAMINED):
        room = layout.room[node]
        for bundle in layout.bundles(node):
            room = plus(room, bundle.need)
        ranks = (rank for bundle in layout.bundles(node) for rank in bundle.items if rank.together in layout.restarted)
        yield from filter(None, [problem.why_over_budget([*(moved for moved, _ in layout.job_moves), *ranks])])
        if not problem.may_lose_pods[node]:
            yield from filter(None, [why_node_keeps_pods(problem.fleet, problem.nodes[node])])
        elif short := [resource for resource, amount in enumerate(item.need) if amount > room[resource]]:
            holders = (pod for pod in problem.residents[node] if problem.need_of(pod)[short[0]])
            yield from islice(filter(None, (problem.verdicts(node)[pod.uid].blocker for pod in holders)), 1)


def why_not_freed(outcome: Outcome, candidates: Sequence[int], achieved: int, wanted: int) -> Iterator[Blocker]:
    """Yield the shortfall, and then what keeps each of the most promising candidates in use."""
    layout = outcome.layout
    cause = f"Only {achieved} of {pluralise(wanted, 'node')} can be freed." if achieved else "No node can be freed."
    way_out = "Ask for fewer nodes, add capacity, or let more pods move."
    yield CUT_SHORT if outcome.cut_short else Blocker(code=Code.NO_ROOM, cause=cause, way_out=way_out)
    used = {*layout.freed, *layout.receivers}
    for node in islice((node for node in candidates if node not in used), _NODES_EXAMINED):
        if blocker := why_pods_stay(layout, node):
            yield blocker
        elif not outcome.cut_short:  # A search that was cut short may not have tried the node.
            cause = f"The pods of {layout.problem.nodes[node].name} do not all fit on the nodes that stay in use."
            yield Blocker(code=Code.NO_ROOM, cause=cause, way_out="Add capacity.")
