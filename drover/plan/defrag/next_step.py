"""Decides what a running defragmentation does next, from the cluster and from what it has done so far."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.defrag.payloads import DefragGoal, DefragInput, DefragProgress, NodeRelease, PartialDrain
from drover.model.defrag.plan import MAX_MOVES, DefragMove, DefragPlan, Goal, Placement
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.recent_moves import recently_moved, replacements_among
from drover.plan.defrag.steering import Steering
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scheduling.simulator import SchedulingSimulator, insufficient_resource

MAX_SETBACKS = 3  # failed drains and releases, and Pending pods that did not take their room
_SPARE_MOVES = 8  # A run begins at most this many moves more than twice those of its first plan.


@dataclass
class Step:
    drains: list[PartialDrain] = field(default_factory=list)
    releases: list[NodeRelease] = field(default_factory=list)
    fences: set[str] = field(default_factory=set)
    passing: list[DefragMove] = field(default_factory=list)  # the moves that go through their destinations' fences
    closed_groups: set[str] = field(default_factory=set)  # if it has no work, the groups whose windows it waits for


def planner_inputs(fleet: Fleet, defrag: DefragInput, drain: PlanInputs, slots: Mapping[str, int]) -> DefragInputs:
    request, progress = defrag.request, defrag.progress
    pinned = recently_moved(fleet, drain.now) if request.automatic else set()
    pinned |= replacements_among(fleet, fleet.pods, [progress.recent]) if progress.recent else set()
    # A pod that was created just before the first move looks like a replacement, but an earlier plan has none.
    pinned -= {move.uid for move in progress.plan.moves} if progress.plan else set()
    inputs = DefragInputs(
        goal=request.goal,
        groups=defrag.target.groups,
        free=request.free or 0,
        candidates=[name for name in request.empty if name not in (*progress.released, *progress.stuck_nodes)],
        at_most=request.at_most,
        pending=request.pending,
        allow=request.allow,
        pinned=pinned | set(progress.stuck_pods),
        closed=request.closed,
        previous=progress.plan,
        slots=slots,
        drain=drain,
    )
    if not (goal := progress.goal):
        return inputs
    inputs = replace(inputs, max_moves=max(0, min(MAX_MOVES, 2 * goal.moves + _SPARE_MOVES - progress.moves_begun)))
    if request.goal is Goal.PENDING:
        return replace(inputs, pending=[placement.uid for placement, _ in waiting_pods(fleet, progress)])
    return replace(inputs, at_most=goal.count - len(progress.released))


def with_plan(progress: DefragProgress, plan: DefragPlan) -> DefragProgress:
    """Take the newest plan. The first one also sets the goal."""
    promised = plan.placements if plan.moves else []  # A pod that needs no move is the scheduler's to place.
    count = len(promised) if plan.goal is Goal.PENDING else min(plan.achieved, plan.wanted)
    first = DefragGoal(count=count, moves=len(plan.moves), not_helped=plan.not_helped, packing=plan.packing)
    goal = progress.goal or first
    newest = {placement.uid: placement for placement in plan.placements}
    placements = [newest.get(old.uid, old) for old in goal.placements] if progress.goal else promised
    update = {
        "goal": goal.model_copy(update={"placements": placements}),
        "plan": plan.model_copy(update={"packing": []}),
        "free_nodes": sorted(set(plan.free_nodes) - set(plan.freed_nodes)),
    }
    return progress.model_copy(update=update)


def count_unreported_moves(fleet: Fleet, progress: DefragProgress) -> None:
    """A drain that failed or was cancelled reports no moves, although some of its pods may have left."""
    for move in progress.unreported:
        if not ((pod := fleet.pods.get(move.uid)) and pod.live):
            progress.add_move(move.model_copy(update={"destination": ""}))
    progress.unreported = []


def choose_step(fleet: Fleet, defrag: DefragInput, slots: Mapping[str, int], fenced: Collection[str]) -> Step:
    """Choose from the progress's newest plan. `slots` lacks the groups whose maintenance windows are closed."""
    request, progress = defrag.request, defrag.progress
    plan, goal = progress.plan, progress.goal
    assert plan
    assert goal
    if len(progress.setbacks) >= MAX_SETBACKS or not plan.is_worthwhile:
        return Step()
    kept = {*plan.target_nodes, *plan.free_nodes, *(placement.node for placement, _ in waiting_pods(fleet, progress))}
    empty = progress.free_nodes[: goal.count - len(progress.released)] if plan.goal is Goal.EMPTY else []
    if releases := _releases(fleet, empty, slots):
        return Step(releases=releases, fences=kept | set(fenced))
    steering = Steering(fleet, plan, kept)
    if drains := steering.choose(slots):
        fences = steering.fences(drains, request.closed, fenced)
        return Step(drains=drains, fences=fences, passing=steering.passing_fences(drains, fenced))
    nodes = filter(None, map(fleet.nodes.get, {*empty, *(move.source for move in plan.moves)}))
    return Step(closed_groups=set(map(fleet.group_name, nodes)) - slots.keys())


def waiting_pods(fleet: Fleet, progress: DefragProgress) -> list[tuple[Placement, Pod]]:
    """Return the pods for which room is being made, and which have no node yet."""
    placements = progress.goal.placements if progress.goal else []
    pairs = ((one, fleet.pods.get(one.uid)) for one in placements if one.uid not in progress.stuck_pods)
    return [(placement, pod) for placement, pod in pairs if pod and pod.live and not pod.node]


def pods_with_room(fleet: Fleet, progress: DefragProgress) -> list[tuple[Placement, Pod]]:
    """Return the waiting pods whose room is ready. The pods of a multi-node job get theirs together."""
    waiting, simulator = waiting_pods(fleet, progress), SchedulingSimulator(fleet, closed=())
    moves = progress.plan.moves if progress.plan else []
    unready = {move.source for move in moves if (pod := fleet.pods.get(move.uid)) and not pod.finished}
    demand: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for placement, pod in waiting:
        demand[placement.node].update(pod.needs.requests)
    unready |= {name for name in demand if insufficient_resource(demand[name], simulator.free_capacity(name))}
    jobs = {placement.job for placement, _ in waiting if placement.node in unready} - {""}
    return [(one, pod) for one, pod in waiting if one.node not in unready and one.job not in jobs]


def _releases(fleet: Fleet, empty: list[str], slots: Mapping[str, int]) -> list[NodeRelease]:
    releases, used = [], Counter[str]()
    for node in filter(None, map(fleet.nodes.get, empty)):
        name, pool = fleet.group_name(node), fleet.group_with_pool(node)
        if used[name] < slots.get(name, 0):
            used[name] += 1
            ref = node.ref.model_copy(update={"group": name})
            releases.append(NodeRelease(node=ref, down_to=pool.spec.min_nodes if pool else 0))
    return releases
