"""Keeps DaemonSets' pods off one node during a GPU reset, and lets them back.

A DaemonSet of the GPU Operator is paused by its label on the Node. Any other is paused by a pod of Drover's on the
node, whose anti-affinity keeps the scheduler from binding the DaemonSet's next pod there. Unlike a taint, that cannot
be tolerated, and unlike a change to the DaemonSet, it restarts no pod on another node.
"""

from collections.abc import Callable

from drover.kube.cache import ClusterCache
from drover.kube.client import Json, ignore_status
from drover.kube.drain.placeholders import HARDENED_CONTAINER, HARDENED_POD, HIGHEST_USER_PRIORITY, MANAGED_BY_LABELS
from drover.kube.kinds import NODES, PODS
from drover.kube.pods import PodOperations
from drover.model.cluster.objects import Node, Pod
from drover.model.common.marks import HOSTNAME, PLACEHOLDER_PRIORITY_CLASS, RESET_PAUSE
from drover.model.nodes.record import NodeRef
from drover.model.repair.gpu_reset import ResetPause
from drover.plan.repair.gpu_reset import labels_to_pause, labels_to_restore
from drover.plan.scheduling.predicates import node_matches
from drover.settings import Settings

_REVISION = ("controller-revision-hash", "pod-template-generation")  # A replacement pod may differ in these labels.


class ResetPauses:
    def __init__(self, cache: ClusterCache, pods: PodOperations, settings: Settings) -> None:
        self._pods = pods
        self._cache = cache
        self._namespace = settings.namespace
        self._image = settings.placeholder_image

    async def pause_operands(self, node: NodeRef, pause: ResetPause) -> None:
        def paused(found: Node) -> Json | None:
            labels = labels_to_pause(found)
            if found.uid != node.uid or not (labels or labels_to_restore(found)):
                return None
            return {"labels": labels, "annotations": {RESET_PAUSE: pause.model_dump_json()}}

        await self._edit_node(node.name, paused)

    async def block_replacement(self, holder: Pod, pause: ResetPause) -> None:
        """Keep the replacement of a DaemonSet's pod off the node. Call this before the pod is evicted."""
        manifest = blocker_manifest(holder, pause, self._namespace, self._image)
        with ignore_status(409):
            await self._cache.client.create(PODS.path(manifest["metadata"]["namespace"]), manifest)

    async def take_over(self, blocker: Pod, pause: ResetPause) -> None:
        """Mark the pod as this attempt's, so that an earlier attempt that is still ending does not delete it."""
        metadata = {"uid": blocker.uid, "annotations": {RESET_PAUSE: pause.model_dump_json()}}
        with ignore_status(404):
            await self._cache.client.patch(PODS.path_of(blocker), {"metadata": metadata})

    async def resume(self, node: str, is_over: Callable[[ResetPause], bool]) -> None:
        """End the node's pauses for which `is_over` is true, even if the Node has been deleted.

        A paused label that has no mark is restored too. NVIDIA's driver manager and MIG manager save these labels and
        write them back when they finish, which may be after the reset.
        """

        def restored(found: Node) -> Json | None:
            labels, pause = labels_to_restore(found), found.reset_pause
            is_due = is_over(pause) if pause else bool(labels)
            return {"labels": labels, "annotations": {RESET_PAUSE: None}} if is_due else None

        await self._edit_node(node, restored)
        for pod in await self._cache.read_pods(fieldSelector=f"spec.nodeName={node}"):
            if pod.reset_pause and RESET_PAUSE in pod.labels and is_over(pod.reset_pause):
                await self._cache.client.delete(PODS.path_of(pod), uid=pod.uid, grace=0)
                await self._recreate_pending_pod(pod.labels[RESET_PAUSE], node)

    async def _recreate_pending_pod(self, daemon_set_uid: str, node: str) -> None:
        """Evict the DaemonSet's pending pod. Deleting the blocker does not requeue it, so it would wait 5 minutes."""
        namespaces = [found.namespace for found in self._cache.fleet.daemon_sets if found.uid == daemon_set_uid]
        for pod in await self._cache.read_pods(namespaces[0], fieldSelector="spec.nodeName=") if namespaces else ():
            is_owned = pod.owner and pod.owner.uid == daemon_set_uid
            if is_owned and node_matches(pod.needs.node_affinity, Node(name=node, uid="")):
                latest: Pod | None = pod
                while latest and latest.live and not latest.node:
                    await self._pods.evict(latest, this_version=True)
                    latest = await self._pods.reread(latest)

    async def _edit_node(self, name: str, change: Callable[[Node], Json | None]) -> None:
        while (node := await self._cache.read(NODES, "", name)) and (metadata := change(node)):
            body = {"metadata": {"uid": node.uid, "resourceVersion": str(node.version), **metadata}}
            with ignore_status(404, 409):
                self._cache.update_from(NODES, await self._cache.client.patch(NODES.path_of(node), body))
                return


def blocker_manifest(holder: Pod, pause: ResetPause, own_namespace: str, image: str) -> Json:
    """Build the blocker pod. Its priority is at least the holder's, whose replacement would otherwise preempt it.

    A cluster may allow the critical priority only in some namespaces, and the holder's is one of them.
    """
    assert holder.owner
    is_critical = holder.needs.priority > HIGHEST_USER_PRIORITY
    anti_affinity = {
        "namespaces": [holder.namespace],
        "labelSelector": {"matchLabels": {key: value for key, value in holder.labels.items() if key not in _REVISION}},
        "topologyKey": HOSTNAME,
    }
    return {
        "metadata": {
            "name": f"gpu-reset-{pause.treatment}-{holder.owner.uid[:8]}",
            "namespace": holder.namespace if is_critical else own_namespace,
            "labels": {**MANAGED_BY_LABELS, RESET_PAUSE: holder.owner.uid},
            "annotations": {RESET_PAUSE: pause.model_dump_json()},
        },
        "spec": {
            **HARDENED_POD,
            "nodeName": holder.node,
            "priorityClassName": "system-node-critical" if is_critical else PLACEHOLDER_PRIORITY_CLASS,
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [anti_affinity]}},
            "containers": [{"name": "pause", "image": image, "securityContext": HARDENED_CONTAINER}],
        },
    }
