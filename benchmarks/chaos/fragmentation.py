"""Gives each defragmentation a goal that is just out of reach, so that it has to move pods."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from benchmarks.chaos import scenario
from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.plan import PlannedOperation
from drover.kube.client import Json
from drover.lab.invariants.cluster_state import is_closed
from drover.lab.kube import objects
from drover.lab.waiting import until
from drover.model.common.errors import DroverError

_SCHEDULING_SECONDS = 5


@asynccontextmanager
async def defrag_goal(chaos: ChaosLab, operation: PlannedOperation) -> AsyncIterator[Json]:
    """Yield the request's goal: one more free node, or room for a pod that is Pending during the block."""
    selector = {"matchLabels": chaos.selector_of(operation.group)}
    nodes = (node for node in chaos.items("nodes") if objects.selects(selector, node) and not is_closed(node))
    used = {objects.node_of(pod) for pod in chaos.items("pods") if objects.requests(pod)[objects.GPU]}
    free = sum(objects.name(node) not in used for node in nodes)
    if operation.group != scenario.SPARSE or operation.pick < 0.5:
        yield {"free": free + 1}
        return

    def one_is_pending() -> bool:
        wide = (pod for pod in chaos.items("pods") if objects.labels(pod).get("app") == scenario.WIDE)
        return any(objects.condition(pod, "PodScheduled").get("reason") == "Unschedulable" for pod in wide)

    await chaos.cluster.create(scenario.wide_deployment(free + 1))
    try:
        with suppress(DroverError):  # Another operation has freed a node meanwhile.
            await until(one_is_pending, "a pod to be Pending", _SCHEDULING_SECONDS)
        yield {}
    finally:
        await chaos.cluster.create(scenario.wide_deployment(0))
