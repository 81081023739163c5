"""Keeps DaemonSets' pods off one node during a GPU reset, and lets them back.

A DaemonSet of the GPU Operator is paused by its label on the Node. Any other is paused by a pod of Drover's on the
node, whose anti-affinity keeps the scheduler from binding the DaemonSet's next pod there. Unlike a taint, that cannot
be tolerated, and unlike a change to the DaemonSet, it restarts no pod on another node.
"""

from collections.abc import Callable

from drover.kube.cache import ClusterCache
from drover.kube.client import ApiError, Json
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

_REVISION = ("controller-revision-hash", "pod-template-generation")  # labels in which a successor may differ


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
        """Keeps the successor of a DaemonSet's pod off its node. Call it before that pod is evicted."""
        manifest = blocker_manifest(holder, pause, self._namespace, self._image)
        try:
            await self._cache.client.create(PODS.path(manifest["metadata"]["namespace"]), manifest)
        except ApiError as error:
            if error.status != 409:
                raise

    async def take_over(self, blocker: Pod, pause: ResetPause) -> None:
        """The earlier attempt that made this pod may still be ending, and must not delete it."""
        metadata = {"uid": blocker.uid, "annotations": {RESET_PAUSE: pause.model_dump_json()}}
        try:
            await self._cache.client.patch(PODS.path_of(blocker), {"metadata": metadata})
        except ApiError as error:
            if error.status != 404:
                raise

    async def resume(self, node: str, is_over: Callable[[ResetPause], bool]) -> None:
        """Ends those of the node's pauses that are over, even if the Node has gone.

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
                await self._replace_pending_successor(pod.labels[RESET_PAUSE], node)

    async def _replace_pending_successor(self, daemon_set_uid: str, node: str) -> None:
        """The scheduler would try it again only after 5 minutes, as a blocker's deletion does not requeue it."""
        namespaces = [found.namespace for found in self._cache.fleet.daemon_sets if found.uid == daemon_set_uid]
        for pod in await self._cache.read_pods(namespaces[0], fieldSelector="spec.nodeName=") if namespaces else ():
            is_successor = pod.owner and pod.owner.uid == daemon_set_uid
            if is_successor and node_matches(pod.needs.node_affinity, Node(name=node, uid="")):
                latest: Pod | None = pod
                while latest and latest.live and not latest.node:
                    await self._pods.evict(latest, this_version=True)
                    latest = await self._pods.reread(latest)

    async def _edit_node(self, name: str, change: Callable[[Node], Json | None]) -> None:
        while (node := await self._cache.read(NODES, "", name)) and (metadata := change(node)):
            body = {"metadata": {"uid": node.uid, "resourceVersion": str(node.version), **metadata}}
            try:
                self._cache.update_from(NODES, await self._cache.client.patch(NODES.path_of(node), body))
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise


def blocker_manifest(holder: Pod, pause: ResetPause, own_namespace: str, image: str) -> Json:
    """Its priority is no lower than the holder's, whose successor would otherwise preempt it.

    A cluster may allow the critical priority only in some namespaces, and the holder's is one of them.
    """
    assert holder.owner
    is_critical = holder.needs.priority > HIGHEST_USER_PRIORITY
    successors = {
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
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [successors]}},
            "containers": [{"name": "pause", "image": image, "securityContext": HARDENED_CONTAINER}],
        },
    }
