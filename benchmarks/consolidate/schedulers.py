"""Scores the nodes that fit a pod, as kube-scheduler's plugins do in a cluster with one zone."""

import math
from collections.abc import Callable, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod

Scheduler = Callable[[Fleet, Pod, Sequence[Node]], list[float]]
GPU = "nvidia.com/gpu"
_SPREAD_WEIGHT = 2
_SKEW_ALLOWANCE = (3 - 1) + (5 - 1)  # The default constraints have a `maxSkew` of 3 for hosts and of 5 for zones.


def default_scores(fleet: Fleet, pod: Pod, nodes: Sequence[Node]) -> list[float]:
    """Add LeastAllocated, BalancedAllocation and the default spread of a ReplicaSet's pods. None looks at GPUs."""
    scores = []
    for node, spread in zip(nodes, _spread_scores(fleet, pod, nodes), strict=True):
        cpu, memory = (_share_with(fleet, pod, node, resource) for resource in ("cpu", "memory"))
        scores.append(int(100 - 50 * (cpu + memory)) + int(100 - 50 * abs(cpu - memory)) + _SPREAD_WEIGHT * spread)
    return scores


def bin_packing_scores(fleet: Fleet, pod: Pod, nodes: Sequence[Node]) -> list[float]:
    """Score by MostAllocated on GPUs alone."""
    return [_share_with(fleet, pod, node, GPU) for node in nodes]


def _share_with(fleet: Fleet, pod: Pod, node: Node, resource: str) -> float:
    return (fleet.requested_on(node.name)[resource] + pod.needs.requests[resource]) / node.allocatable[resource]


def _spread_scores(fleet: Fleet, pod: Pod, nodes: Sequence[Node]) -> list[float]:
    if not (pod.owner and pod.owner.kind == "ReplicaSet"):
        return [0] * len(nodes)
    hosts = [sibling.node for sibling in fleet.pods.where(owner=pod.owner.uid) if sibling.node]
    in_zone = len(hosts) * math.log(1 + 2)
    raw = [round(hosts.count(node.name) * math.log(len(nodes) + 2) + in_zone + _SKEW_ALLOWANCE) for node in nodes]
    return [100 * (max(raw) + min(raw) - score) // max(raw) for score in raw]
