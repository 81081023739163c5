"""Plans a defragmentation: the fewest moves after which the Pending GPU pods fit, or whole nodes are free."""

from collections.abc import Mapping, Sequence
from itertools import chain

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.defrag.plan import DOWNTIME, MAX_PLACEMENTS, DefragMove, DefragPlan, Goal, Permission, Placement
from drover.model.drain.plan import Method
from drover.plan.defrag import unmet
from drover.plan.defrag.cheapest import Outcome
from drover.plan.defrag.fit_pending import Demand, fit_pending, pending_demands
from drover.plan.defrag.free_nodes import free_nodes, pods_in_the_way, why_not_freeable, why_stays_in_use
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.layout import Layout
from drover.plan.defrag.picture import add_packing
from drover.plan.defrag.problem import NOWHERE, Item, Problem
from drover.plan.defrag.tidy import resumed, tidied
from drover.plan.scheduling.gpu_usage import gpus_offered


def plan_defrag(fleet: Fleet, inputs: DefragInputs) -> DefragPlan:
    """Return the same plan for the same fleet and inputs, in a bounded time."""
    problem = Problem(fleet, inputs)
    plan = _plan_for_pending(problem) if inputs.goal is Goal.PENDING else _plan_for_nodes(problem)
    add_packing(fleet, plan)
    return plan


def _plan_for_pending(problem: Problem) -> DefragPlan:
    previous, favoured = problem.inputs.previous, _earlier_targets(problem)
    demands, hopeless = pending_demands(problem)
    if previous:  # A pod that has started to wait since must not take the room that was made for another.
        promised = {placement.uid for placement in previous.placements}
        demands.sort(key=lambda demand: demand.items[0].pod.uid not in promised)
    start = Layout(problem, problem.numbers_of(problem.inputs.closed), avoided=favoured, favoured=favoured)
    kept = _resumed_for_pending(start, demands)
    if kept and len(kept.placements) == sum(len(demand.items) for demand in demands):
        outcome = Outcome(kept)
    else:
        outcome = fit_pending(start, demands, MAX_PLACEMENTS)
    layout = tidied(start, _better(kept, outcome.layout), set())
    nodes = {item.pod.uid: node for item, node in layout.placements}
    plan = DefragPlan(goal=Goal.PENDING, moves=_moves(layout), wanted=sum(len(demand.items) for demand in demands))
    plan.placements = [
        _placement(problem, item, nodes[item.pod.uid], one.job)
        for one in demands
        for item in one.items
        if item.pod.uid in nodes
    ]
    plan.achieved = len(plan.placements)
    plan.not_helped = plan.wanted - plan.achieved + len(hopeless)
    causes = chain(
        [unmet.CUT_SHORT] if outcome.cut_short and not plan.is_complete else [],
        unmet.why_not_placed(layout, [demand for demand in demands if demand.items[0].pod.uid not in nodes]),
        unmet.why_hopeless(hopeless),
    )
    plan.unmet = unmet.first_few(causes)
    return plan


def _plan_for_nodes(problem: Problem) -> DefragPlan:
    inputs, favoured = problem.inputs, _earlier_targets(problem)
    gpu_nodes = [number for number, node in enumerate(problem.nodes) if gpus_offered(node)]
    offered = gpu_nodes if inputs.goal is Goal.FREE else problem.numbers_of(inputs.candidates)
    in_the_way = {node: pods_in_the_way(problem, node) for node in {*gpu_nodes, *offered}}
    ranked = sorted((node for node in offered if problem.in_scope[node]), key=lambda at: (len(in_the_way[at]), at))
    is_free = {node: not (in_the_way[node] or why_stays_in_use(problem, node)) for node in in_the_way}
    free, candidates = [node for node in ranked if is_free[node]], [node for node in ranked if not is_free[node]]
    wanted = inputs.free if inputs.goal is Goal.FREE else len(set(inputs.candidates))
    if inputs.goal is Goal.EMPTY:
        wanted = wanted if inputs.at_most is None else min(wanted, inputs.at_most)
        free = [node for node in free if not why_not_freeable(problem, node)][:wanted]
    missing = max(0, wanted - len(free))
    # To fill one free node in order to free another gains nothing.
    closed = [*problem.numbers_of(inputs.closed), *(node for node in is_free if is_free[node])]
    avoided = favoured | set(candidates if inputs.goal is Goal.EMPTY else candidates[:missing])
    start = Layout(problem, closed, avoided, favoured)
    kept = _resumed_for_nodes(start, {node: in_the_way[node] for node in candidates}, missing)
    outcome = Outcome(kept) if kept and len(kept.freed) == missing else free_nodes(start, candidates, missing, favoured)
    layout = _better(kept, outcome.layout)
    layout = tidied(start, layout, {pod.uid for node in layout.freed for pod in in_the_way[node]})
    plan = DefragPlan(goal=inputs.goal, moves=_moves(layout), wanted=wanted)
    plan.freed_nodes = sorted(problem.nodes[node].name for node in layout.freed)
    plan.free_nodes = sorted([*plan.freed_nodes, *(problem.nodes[node].name for node in free)])
    plan.achieved = min(wanted, len(plan.free_nodes))
    if not plan.is_complete:
        outcome = Outcome(layout, outcome.cut_short)
        plan.unmet = unmet.first_few(unmet.why_not_freed(outcome, candidates, plan.achieved, wanted))
    return plan


def _resumed_for_pending(start: Layout, demands: Sequence[Demand]) -> Layout | None:
    if not (previous := start.problem.inputs.previous):
        return None
    promised = {placement.uid: placement.node for placement in previous.placements}
    whole = (demand for demand in demands if all(item.pod.uid in promised for item in demand.items))
    return resumed(start, previous, {item: promised[item.pod.uid] for demand in whole for item in demand.items}, [])


def _resumed_for_nodes(start: Layout, in_the_way: Mapping[int, list[Pod]], missing: int) -> Layout | None:
    if not (previous := start.problem.inputs.previous):
        return None
    moving = {move.uid for move in previous.moves}
    unfinished = (node for node in start.problem.numbers_of(previous.freed_nodes) if node in in_the_way)
    emptied = (node for node in unfinished if all(pod.uid in moving for pod in in_the_way[node]))
    freed = [node for node in emptied if not why_not_freeable(start.problem, node)]
    return resumed(start, previous, {}, freed) if 0 < len(freed) <= missing else None


def _better(kept: Layout | None, found: Layout) -> Layout:
    """Keep to the earlier plan unless the new one achieves more, or as much with fewer moves."""
    return min(filter(None, (kept, found)), key=lambda one: (-len(one.placements) - len(one.freed), one.cost))


def _earlier_targets(problem: Problem) -> set[int]:
    previous = problem.inputs.previous
    return set(problem.numbers_of(previous.target_nodes if previous else ()))


def _moves(layout: Layout) -> list[DefragMove]:
    moves = []
    for item, node in layout.moves:
        assert item.verdict
        move = item.verdict.move
        allowed: list[Permission] = [*move.allowed] if move.method is Method.LABEL else [DOWNTIME, *move.allowed]
        facts = {name: getattr(move, name) for name in ("pod", "uid", "workload", "gpus", "method", "why")}
        destination = "" if node == NOWHERE else layout.problem.nodes[node].name
        moves.append(DefragMove(**facts, source=item.pod.node, destination=destination, allowed=allowed))
    return moves


def _placement(problem: Problem, item: Item, node: int, job: str) -> Placement:
    pod, workload = item.pod, str(problem.fleet.workload_of(item.pod) or "")
    return Placement(pod=pod.key, uid=pod.uid, workload=workload, gpus=pod.gpus, node=problem.nodes[node].name, job=job)
