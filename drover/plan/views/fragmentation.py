"""Counts the Pending GPU pods and the stranded GPUs, for the commands, the API, the console and the metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from pydantic import BaseModel

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.plan.scheduling.device_capacity import has_unknown_claims
from drover.plan.scheduling.gpu_usage import gpus_held, gpus_offered
from drover.plan.scheduling.predicates import persistent_taints, pod_selects_node, untolerated_taints


class Fragmentation(BaseModel):
    """A figure is None if it could not be observed."""

    pending_pods: int | None = None  # pods that request GPUs and have no node
    pending_gpus: int | None = None  # the GPUs that those pods request
    stranded_gpus: int | None = None
    defrag_may_help: bool = False  # the stranded GPUs add up to what at least one of those pods requests


def stranded_gpus(fleet: Fleet, node: Node) -> int | None:
    """Count the free GPUs of a schedulable node on which other GPUs are in use. No whole-node pod can have them."""
    if node.cordoned or not node.ready:
        return 0
    pods = fleet.active_pods_on(node.name)
    if any(has_unknown_claims(fleet, pod) for pod in pods):
        return None
    return max(0, gpus_offered(node) - used) if (used := gpus_held(pods)) else 0


class PendingGpuPods:
    """The cluster's Pending GPU pods, grouped so that pods with the same requirements are matched to nodes once."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._shapes = fleet, defaultdict[str, list[Pod]](list)
        for pod in fleet.pending_pods:
            if (gpus := pod.gpus) or has_unknown_claims(fleet, pod):
                needs = pod.needs
                self._shapes[repr((gpus, needs.node_selector, needs.node_affinity, needs.tolerations))].append(pod)

    def in_cluster(self, stranded: Iterable[int | None]) -> Fragmentation:
        return self._figures([pod for pods in self._shapes.values() for pod in pods], list(stranded))

    def in_group(self, nodes: Sequence[Node]) -> Fragmentation:
        """Count the pods that one of the nodes could run if it were empty. Without a node, there is no way to tell."""
        if self._shapes and not nodes:
            return Fragmentation(stranded_gpus=0)
        suited = (pods for pods in self._shapes.values() if any(_could_run(pods[0], node) for node in nodes))
        stranded = [stranded_gpus(self._fleet, node) for node in nodes]
        return self._figures([pod for pods in suited for pod in pods], stranded)

    def _figures(self, pods: Collection[Pod], stranded: Collection[int | None]) -> Fragmentation:
        figures = Fragmentation(stranded_gpus=None if None in stranded else sum(filter(None, stranded)))
        if not any(has_unknown_claims(self._fleet, pod) for pod in pods):
            figures.pending_pods, figures.pending_gpus = len(pods), gpus_held(pods)
        waiting = (pod for pod in pods if not (pod.gated or pod.reservation or pod.handover))
        figures.defrag_may_help = any(0 < pod.gpus <= (figures.stranded_gpus or 0) for pod in waiting)
        return figures


def _could_run(pod: Pod, node: Node) -> bool:
    if not pod_selects_node(pod, node) or pod.gpus > gpus_offered(node):
        return False
    return not untolerated_taints(pod, persistent_taints(node))
