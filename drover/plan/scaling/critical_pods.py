"""Finds the pods that Drover itself depends on, without which nothing could wake a hibernated cluster."""

from collections.abc import Collection

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.plan.drain.methods import runs_drover

_RELEASE = "app.kubernetes.io/instance"
_DNS = "k8s-app=kube-dns"


def find_critical_pods(fleet: Fleet, own_pod: str, namespace: str, leaving: Collection[str]) -> dict[str, str]:
    """Return each critical pod's role, by UID. There are none if Drover and Temporal both run outside the cluster."""
    running = [pod for pod in fleet.pods if pod.node and pod.live and not pod.stay_reason]
    if not (core := [pod for pod in running if runs_drover(pod, own_pod)]):
        return {}
    releases = {(pod.namespace, pod.labels[_RELEASE]) for pod in core if _RELEASE in pod.labels}
    found = {
        pod.uid: "was installed with Drover or its Temporal"  # For example, a database.
        for pod in running
        if (pod.namespace == namespace or (pod.namespace, pod.labels.get(_RELEASE)) in releases) and _is_service(pod)
    }
    found |= {pod.uid: "runs Drover or its Temporal" for pod in core}
    needed = {pod.node for pod in running if pod.uid in found}
    resolvers = [pod for pod in fleet.pods.where(label=_DNS) if pod.ready and pod.namespace == "kube-system"]
    if resolvers and all(pod.node in leaving and pod.node not in needed for pod in resolvers):
        found[min(resolvers, key=lambda pod: (pod.node, pod.name)).uid] = "is the DNS by which Drover finds Temporal"
    return found


def _is_service(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind != "Job" and not (pod.uses_gpu or pod.reservation or pod.validation)
