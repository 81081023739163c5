"""Gives a repaired node back to the work that was stopped for its repair, before any other."""

import time
from contextlib import aclosing

from activities.common.dependencies import Dependencies
from drover.kube.cache import node_topic
from drover.kube.nodes import fence_taint
from drover.model.cluster.objects import Node, Pod
from drover.model.common.payloads import NodeTarget
from drover.model.nodes.record import NodeRecord, Recall

_SCHEDULING_SECONDS = 20  # twice the scheduler's longest back-off


async def admit_displaced_pods(deps: Dependencies, target: NodeTarget, recall: Recall) -> bool:
    """Lets its waiting pods through the fence that goes up as the cordon comes off. False if none waits."""
    invited = False
    for uid, wanted in recall.displaced.items():
        waiting = [pod for pod in deps.fleet.pods_of(uid) if pod.live and not pod.node]
        waiting.sort(key=lambda pod: (not _is_invited(pod, target), pod.created, pod.key))
        for pod in waiting[:wanted]:
            invited |= await deps.pods.add_tolerations(pod, [fence_taint(target.operation)])
    return invited


async def await_displaced_pods(deps: Dependencies, target: NodeTarget) -> None:
    """If the operation is terminated meanwhile, the periodic clean-up lifts the fence."""
    give_up_at = time.time() + _SCHEDULING_SECONDS
    async with aclosing(deps.cache.changes([node_topic(target.node.name)])) as changes:
        async for _ in changes:
            if time.time() >= give_up_at or not any(_is_invited(pod, target) for pod in deps.fleet.pending_pods):
                break

    def lift(_: Node, record: NodeRecord) -> None:
        record.fences = [each for each in record.fences if each.key != target.operation.key]

    await deps.nodes.edit_unless_gone(target.node, lift)


def _is_invited(pod: Pod, target: NodeTarget) -> bool:
    return any(each.get("key") == fence_taint(target.operation)["key"] for each in pod.needs.tolerations)
