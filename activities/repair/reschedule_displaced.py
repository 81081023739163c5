"""Reserves a repaired node briefly for the pods that were stopped for its repair."""

import time
from contextlib import aclosing

from activities.common.dependencies import Dependencies
from drover.kube.cache import node_topic
from drover.model.cluster.objects import Node, Pod
from drover.model.common.payloads import NodeTarget
from drover.model.nodes.record import NodeRecord, Recall
from drover.plan.nodes.fences import fence_taint

_SCHEDULING_SECONDS = 20  # Twice the scheduler's longest back-off.


async def admit_displaced_pods(deps: Dependencies, target: NodeTarget, recall: Recall) -> bool:
    """Make the displaced pods tolerate the fence that replaces the cordon. Return False if none is pending."""
    invited = False
    for uid, wanted in recall.displaced.items():
        waiting = [pod for pod in deps.fleet.pods_of(uid) if pod.live and not pod.node]
        waiting.sort(key=lambda pod: (not _is_invited(pod, target), pod.created, pod.key))
        for pod in waiting[:wanted]:
            invited |= await deps.pods.add_tolerations(pod, [fence_taint(target.operation, target.node.name)])
    return invited


async def await_displaced_pods(deps: Dependencies, target: NodeTarget) -> None:
    """Wait for the pods to be scheduled, and lift the fence. If the recall is terminated, the clean-up lifts it."""
    give_up_at = time.time() + _SCHEDULING_SECONDS
    async with aclosing(deps.cache.changes([node_topic(target.node.name)])) as changes:
        async for _ in changes:
            if time.time() >= give_up_at or not any(_is_invited(pod, target) for pod in deps.fleet.pending_pods):
                break

    def lift(_: Node, record: NodeRecord) -> None:
        record.fences = [fence for fence in record.fences if fence.key != target.operation.key]

    await deps.nodes.edit_unless_gone(target.node, lift)


def _is_invited(pod: Pod, target: NodeTarget) -> bool:
    return any(
        toleration.get("key") == fence_taint(target.operation, target.node.name)["key"]
        for toleration in pod.needs.tolerations
    )
