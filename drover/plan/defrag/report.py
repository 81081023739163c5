"""Says what a defragmentation would do, and what it has been seen to do."""

from drover.model.cluster.fleet import Fleet
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import as_sentence, join_some, pluralise
from drover.model.defrag.payloads import DefragProgress
from drover.model.defrag.plan import MAX_NODES_SHOWN, DefragPlan, Goal, NodePacking, PackedPod, PodRole
from drover.model.defrag.requests import DefragRequest
from drover.model.defrag.results import DefragResult
from drover.model.drain.plan import Method, blocked_error
from drover.plan.defrag.picture import in_few_pieces
from drover.plan.defrag.recent_moves import replacements_among
from drover.plan.scheduling.gpu_usage import gpus_offered


def preview_result(request: DefragRequest, plan: DefragPlan) -> DefragResult:
    helps = bool(plan.moves or (plan.goal is Goal.EMPTY and plan.free_nodes))
    blocked = not plan.is_worthwhile
    restarts = sum(move.method in (Method.PLACEHOLDER, Method.JOB) for move in plan.moves)
    warnings = [] if blocked else describe_unmet(plan)
    warnings += [f"{pluralise(restarts, 'pod')} would be down while restarting."] if restarts else []
    message = _describe_plan(request, plan, helps=helps, blocked=blocked)
    result = DefragResult(group=request.subject, message=message, dry_run=True, plan=plan, warnings=warnings)
    return result.model_copy(
        update={"blocked": blocked, "moves_planned": len(plan.moves), "not_helped": plan.not_helped}
    )


def describe_unmet(plan: DefragPlan) -> list[str]:
    return [f"{unmet.cause} {unmet.way_out}".strip() for unmet in plan.unmet]


def _describe_plan(request: DefragRequest, plan: DefragPlan, *, helps: bool, blocked: bool) -> str:
    where, pods = _where(request), pluralise(plan.not_helped, "Pending GPU pod")
    if blocked:
        goals = {
            Goal.PENDING: f"the plan has no room for {pods}",
            Goal.FREE: f"{plan.achieved} of the {pluralise(plan.wanted, 'node')} asked for can be free",
            Goal.EMPTY: "no node can be emptied",
        }
        return f"{where}, {goals[plan.goal]}, so no pod is moved."
    if not helps:
        return _nothing_to_do(request, plan)
    outcomes = {
        Goal.PENDING: f"make room for {pluralise(len(plan.placements), 'Pending pod')}",
        Goal.FREE: f"leave {pluralise(len(plan.free_nodes), 'node')} free: {join_some(plan.free_nodes)}",
        Goal.EMPTY: f"let Drover release {join_some(plan.free_nodes)}",
    }
    return f"{where}, moving {pluralise(len(plan.moves), 'pod')} would {outcomes[plan.goal]}.{_rest(plan.not_helped)}"


def _rest(not_helped: int) -> str:
    return f" The plan has no room for {pluralise(not_helped, 'other Pending GPU pod')}." if not_helped else ""


def _nothing_to_do(request: DefragRequest, plan: DefragPlan) -> str:
    if plan.goal is Goal.FREE:
        why = f"{join_some(plan.free_nodes)} {'is' if len(plan.free_nodes) == 1 else 'are'} free already"
    elif plan.goal is Goal.PENDING:
        why = "no Pending GPU pod is waiting for room that a move could make"
    else:
        why = "no node is left to empty"
    return f"{_where(request)}, {why}. There is nothing to do."


def _where(request: DefragRequest) -> str:
    return f"In group {request.group}" if request.group else "In this cluster"


def observe(fleet: Fleet, request: DefragRequest, progress: DefragProgress) -> DefragResult:
    """Build the result from the cluster as it is now."""
    goal, plan = progress.goal, progress.plan
    if not (goal and plan):
        return DefragResult(group=request.subject, message="No pod was moved.")
    pairs = [(placement, fleet.pods.get(placement.uid)) for placement in goal.placements]
    placed = [placement.model_copy(update={"node": pod.node}) for placement, pod in pairs if pod and pod.node]
    pending = [pod.key for _, pod in pairs if pod and pod.live and not pod.node]
    gone = [placement.pod for placement, pod in pairs if not (pod and (pod.node or pod.live))]
    nodes = (name for name in progress.free_nodes if plan.goal is Goal.FREE and fleet.nodes.get(name))
    free = [name for name in nodes if not any(pod.uses_gpu for pod in fleet.pods_to_drain(name))]
    outcomes = {
        Goal.PENDING: f"{len(placed)} of {pluralise(goal.count, 'Pending pod')} got a node",
        Goal.FREE: f"{pluralise(len(free), 'node')} {'is' if len(free) == 1 else 'are'} free",
        Goal.EMPTY: f"released {pluralise(len(progress.released), 'node')}",
    }
    named = f": {join_some(names)}" if (names := free or progress.released) else ""
    moved = f"Drover moved {pluralise(progress.moves_made, 'pod')} ({goal.moves} planned)"
    message = f"{_where(request)}, {moved}, and {outcomes[plan.goal]}{named}.{_rest(goal.not_helped)}"
    warnings = [*progress.warnings, *progress.setbacks]
    warnings += [f"No longer there to take the room that was made: {join_some(gone)}."] if gone else []
    return DefragResult(
        group=request.subject,
        message=message if goal.moves or progress.released else _nothing_to_do(request, plan),
        warnings=warnings,
        moves_planned=goal.moves,
        moves_made=progress.moves_made,
        moved=progress.moved,
        placed=placed[:MAX_LISTED_IN_RESULT],
        still_pending=pending[:MAX_LISTED_IN_RESULT],
        not_helped=goal.not_helped,
        free_nodes=free[:MAX_LISTED_IN_RESULT],
        released=progress.released[:MAX_LISTED_IN_RESULT],
        packing=_packing_now(fleet, progress),
        goal_met=not pending and (plan.goal is Goal.PENDING or len(free or progress.released) >= goal.count),
    )


def missed_goal_error(result: DefragResult, progress: DefragProgress) -> DroverError:
    assert progress.goal
    assert progress.plan
    short = f"Still Pending: {join_some(result.still_pending)}" if result.still_pending else ""
    short = short or f"The goal was {pluralise(progress.goal.count, 'node')}"
    cause = " ".join([result.message, *map(as_sentence, [short, *progress.setbacks])])
    way_out = "The pods that have moved stay where they are. Fix the cause, and run this again."
    error = blocked_error(Code.DEFRAG_INCOMPLETE, cause, progress.plan.unmet, way_out)
    observed = {"moves_planned", "moves_made", "placed", "still_pending", "free_nodes", "released"}
    error.details |= result.model_dump(mode="json", include=observed)
    return error


def _packing_now(fleet: Fleet, progress: DefragProgress) -> list[NodePacking]:
    """Show what the nodes of the first plan run now, and the other nodes that pods have gone to."""
    assert progress.goal
    helped = {placement.uid for placement in progress.goal.placements}
    planned = {node.node: node.before for node in progress.goal.packing}
    sources = {move.source for move in progress.moved}  # It is not known what an unplanned source ran before.
    names = dict.fromkeys([*planned, *(move.destination for move in progress.moved if move.destination not in sources)])
    shown = []
    for node in filter(None, map(fleet.nodes.get, list(names)[:MAX_NODES_SHOWN])):
        pods = sorted((pod for pod in fleet.active_pods_on(node.name) if pod.gpus), key=lambda pod: pod.created)
        known = {pod.pod for pod in planned.get(node.name, ())}
        new = [pod for pod in pods if pod.key not in known]
        moved = replacements_among(fleet, new, [progress.recent]) if progress.recent else set()
        roles = {**dict.fromkeys(moved, PodRole.MOVES), **dict.fromkeys(helped, PodRole.PENDING)}
        after = [PackedPod(pod=pod.key, gpus=pod.gpus, role=roles.get(pod.uid, PodRole.STAYS)) for pod in pods]
        before = planned.get(node.name, in_few_pieces([pod for pod in after if pod.role is PodRole.STAYS]))
        shown.append(NodePacking(node=node.name, gpus=gpus_offered(node), before=before, after=in_few_pieces(after)))
    return shown
