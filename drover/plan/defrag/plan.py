"""Plans a defragmentation: the fewest moves after which the Pending GPU pods fit, or whole nodes are free."""

from dataclasses import replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code
from drover.model.defrag import plan as model
from drover.model.defrag.plan import DefragMove, DefragPlan, Goal, NodePacking, PackedPod, Placement, PodRole
from drover.model.drain.plan import Blocker, Method
from drover.plan.autoscaling.pending_pods import needs_capacity
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.drain.plan import plan_drain
from drover.plan.scheduling.gpu_usage import gpus_offered
from drover.plan.scheduling.simulator import SchedulingSimulator, insufficient_resource


def plan_defrag(fleet: Fleet, inputs: DefragInputs) -> DefragPlan:
    """Empty whole nodes, those with the fewest pods first, until the goal is met."""
    nodes = [node for node in fleet.nodes if gpus_offered(node) and not (node.cordoned or node.record.claim)]
    nodes = [node for node in nodes if not inputs.groups or fleet.group_name(node) in inputs.groups]
    nodes = [node for node in nodes if fleet.group_kind_of(node) is GroupKind.CUSTOMER and not node.record.protected]
    nodes = [node for node in nodes if inputs.goal is not Goal.EMPTY or node.name in inputs.candidates]
    leaving = {
        node.name: [pod for pod in fleet.pods_to_drain(node.name) if pod.uses_gpu or inputs.goal is Goal.EMPTY]
        for node in nodes
        if node.name not in inputs.untouched
    }
    pending = [pod for pod in fleet.pending_pods if pod.gpus and needs_capacity(pod)]
    plan = DefragPlan(goal=inputs.goal)
    plan.wanted = {Goal.PENDING: len(pending), Goal.FREE: inputs.free, Goal.EMPTY: len(inputs.candidates)}[inputs.goal]
    closed = {*inputs.closed, *inputs.untouched, *(name for name, pods in leaving.items() if not pods)}
    for node in sorted((node for node in nodes if node.name in leaving), key=lambda node: len(leaving[node.name])):
        pods = leaving[node.name]
        if plan.is_complete or any(move.destination == node.name for move in plan.moves):
            continue
        waiting = pending[plan.achieved] if inputs.goal is Goal.PENDING else None
        if waiting and insufficient_resource(waiting.needs.requests, node.allocatable):
            continue
        simulator = SchedulingSimulator(fleet, {*closed, node.name})
        for move in plan.moves:
            if earlier := fleet.pods.get(move.uid):
                simulator.place(earlier, move.destination, surge=True)
        if (moves := _moves_off(fleet, inputs, simulator, node.name, pods)) is None:
            continue
        closed.add(node.name)
        plan.moves += moves
        plan.achieved += 1
        if waiting:
            plan.placements.append(Placement(pod=waiting.key, uid=waiting.uid, gpus=waiting.gpus, node=node.name))
        else:
            plan.free_nodes.append(node.name)
            plan.freed_nodes += [node.name] if moves else []
    if not plan.is_complete:
        plan.unmet = [Blocker(code=Code.NO_ROOM, cause="No more nodes can be freed.", way_out="Add capacity.")]
    _add_packing(fleet, plan)
    return plan


def _moves_off(
    fleet: Fleet, inputs: DefragInputs, simulator: SchedulingSimulator, node: str, pods: list[Pod]
) -> list[DefragMove] | None:
    uids = {pod.uid for pod in pods}
    others = [pod.uid for pod in fleet.pods.where(node=node) if pod.uid not in uids]
    drain = replace(inputs.drain, node=node, allow=model.drain_permissions(inputs.allow), gone=others, brief=True)
    moves = [move for move in plan_drain(fleet, drain, simulator).pods if move.uid in uids]
    methods = (Method.LABEL, Method.PLACEHOLDER) if model.DOWNTIME in inputs.allow else (Method.LABEL,)
    if any(move.method not in methods or move.uid in inputs.pinned for move in moves):
        return None
    return [DefragMove.model_validate({**dict(move), "source": node}) for move in moves]


def _add_packing(fleet: Fleet, plan: DefragPlan) -> None:
    moved = {move.uid for move in plan.moves}
    names = dict.fromkeys(name for move in plan.moves for name in (move.source, move.destination))
    plan.nodes_affected = len(names)
    for node in filter(None, map(fleet.nodes.get, list(names)[: model.MAX_NODES_SHOWN])):
        pods = [pod for pod in fleet.active_pods_on(node.name) if pod.gpus]
        roles = [PodRole.MOVES if pod.uid in moved else PodRole.STAYS for pod in pods]
        before = [PackedPod(pod=pod.key, gpus=pod.gpus, role=role) for pod, role in zip(pods, roles, strict=True)]
        after = [pod for pod in before if pod.role is PodRole.STAYS]
        arriving = (move for move in plan.moves if move.destination == node.name)
        after += [PackedPod(pod=move.pod, gpus=move.gpus, role=PodRole.MOVES) for move in arriving]
        placed = (one for one in plan.placements if one.node == node.name)
        after += [PackedPod(pod=one.pod, gpus=one.gpus, role=PodRole.PENDING) for one in placed]
        plan.packing.append(NodePacking(node=node.name, gpus=gpus_offered(node), before=before, after=after))
