"""Keeps the fleet fragmented, so that defragmentations and consolidation have to move pods."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from benchmarks.chaos import scenario
from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.plan import PlannedOperation
from drover.kube.client import Json, ignore_status
from drover.lab.invariants.cluster_state import is_closed
from drover.lab.kube import objects
from drover.lab.owners.controller import pod_path
from drover.lab.waiting import until
from drover.model.common import marks
from drover.model.common.errors import DroverError

_SCHEDULING_SECONDS = 5


@asynccontextmanager
async def defrag_goal(chaos: ChaosLab, operation: PlannedOperation) -> AsyncIterator[Json]:
    """Yield the request's goal: one more free node, or room for a pod that is Pending during the block."""
    if operation.group == scenario.SPARSE and _free_nodes(chaos, operation.group):
        await _scatter(chaos)
    free = _free_nodes(chaos, operation.group)
    if operation.group != scenario.SPARSE or operation.pick < 0.5:
        yield {"free": free + 1}
        return

    def one_is_pending() -> bool:
        wide = _pods_of(chaos, scenario.WIDE)
        return any(objects.condition(pod, "PodScheduled").get("reason") == "Unschedulable" for pod in wide)

    await chaos.cluster.create(scenario.wide_deployment(free + 1))
    try:
        with suppress(DroverError):  # Another operation has freed a node meanwhile.
            await until(one_is_pending, "a pod to be Pending", _SCHEDULING_SECONDS)
        yield {}
    finally:
        await chaos.cluster.create(scenario.wide_deployment(0))


async def scale_burst(chaos: ChaosLab, replicas: int) -> None:
    """Scale the autoscaled group's workload. Each node loses one pod before any loses its second."""
    for pod in {objects.node_of(pod): pod for pod in _pods_of(chaos, scenario.AUTOSCALED)}.values():
        with ignore_status(404):
            await chaos.cluster.kube.patch(pod_path(pod), {"metadata": {"annotations": {marks.DELETION_COST: "-1"}}})
    await chaos.cluster.create(scenario.burst_deployment(replicas))


async def _scatter(chaos: ChaosLab) -> None:
    """Delete the loose pods. The scheduler spreads their replacements over the nodes."""
    for pod in _pods_of(chaos, scenario.LOOSE):
        await chaos.cluster.kube.delete(pod_path(pod), uid=objects.uid(pod))
    with suppress(DroverError):  # A node is fenced, or the group has grown.
        await until(lambda: not _free_nodes(chaos, scenario.SPARSE), "every node to have a pod", _SCHEDULING_SECONDS)


def _free_nodes(chaos: ChaosLab, group: str) -> int:
    selector = {"matchLabels": chaos.selector_of(group)}
    nodes = (node for node in chaos.items("nodes") if objects.selects(selector, node) and not is_closed(node))
    used = {objects.node_of(pod) for pod in chaos.items("pods") if objects.requests(pod)[objects.GPU]}
    return sum(objects.name(node) not in used for node in nodes)


def _pods_of(chaos: ChaosLab, app: str) -> list[Json]:
    return [pod for pod in chaos.items("pods") if objects.labels(pod).get("app") == app]
