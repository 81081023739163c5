"""Describes the affected nodes' GPU pods before and after a plan, in few enough pieces to draw."""

from collections import defaultdict
from collections.abc import Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.common.text import pluralise
from drover.model.defrag.plan import MAX_NODES_SHOWN, MAX_PODS_SHOWN, DefragPlan, NodePacking, PackedPod, PodRole
from drover.plan.scheduling.gpu_usage import gpus_offered


def add_packing(fleet: Fleet, plan: DefragPlan) -> None:
    """List the nodes in the order of the moves, so that both ends of the first moves are shown."""
    names = [name for move in plan.moves for name in (move.source, move.destination) if name]
    affected = list(dict.fromkeys([*names, *(placement.node for placement in plan.placements)]))
    plan.nodes_affected = len(affected)
    moved, arriving = {move.uid for move in plan.moves}, defaultdict[str, list[PackedPod]](list)
    for move in (move for move in plan.moves if move.gpus):
        arriving[move.destination].append(PackedPod(pod=move.pod, gpus=move.gpus, role=PodRole.MOVES))
    for placement in (placement for placement in plan.placements if placement.gpus):
        arriving[placement.node].append(PackedPod(pod=placement.pod, gpus=placement.gpus, role=PodRole.PENDING))
    for node in filter(None, map(fleet.nodes.get, affected[:MAX_NODES_SHOWN])):
        pods = [pod for pod in fleet.active_pods_on(node.name) if pod.gpus and pod.live]
        pods.sort(key=lambda pod: (-pod.gpus, pod.key))
        staying = [PackedPod(pod=pod.key, gpus=pod.gpus) for pod in pods if pod.uid not in moved]
        leaving = [PackedPod(pod=pod.key, gpus=pod.gpus, role=PodRole.MOVES) for pod in pods if pod.uid in moved]
        before, after = in_few_pieces([*staying, *leaving]), in_few_pieces([*staying, *arriving[node.name]])
        plan.packing.append(NodePacking(node=node.name, gpus=gpus_offered(node), before=before, after=after))


def in_few_pieces(pods: Sequence[PackedPod]) -> list[PackedPod]:
    """On a crowded node, such as one with MIG, merge the last pods of each role into one piece."""
    if len(pods) <= MAX_PODS_SHOWN:
        return list(pods)
    shown, named = [], MAX_PODS_SHOWN // len(PodRole) - 1
    for role in PodRole:
        alike = [pod for pod in pods if pod.role is role]
        shown += alike[:named]
        if rest := alike[named:]:
            shown.append(PackedPod(pod=pluralise(len(rest), "more pod"), gpus=sum(pod.gpus for pod in rest), role=role))
    return shown
