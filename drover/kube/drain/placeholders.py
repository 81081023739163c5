"""Builds placeholder pods, and creates the cluster-wide objects that a drain needs."""

from collections.abc import Mapping
from hashlib import sha256

from drover.kube.client import Json, KubeClient
from drover.kube.cutover.policy import install_cutover_policy
from drover.kube.quantities import format_resources
from drover.kube.start_up_policy import install_start_up_policy
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.drain.pod_marks import ReservationMark
from drover.plan.scheduling.device_capacity import as_placeholder

HIGHEST_USER_PRIORITY = 1_000_000_000
MANAGED_BY_LABELS = {"app.kubernetes.io/managed-by": "gpu-drover"}
HARDENED_POD = {
    "terminationGracePeriodSeconds": 0,
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "securityContext": {"runAsNonRoot": True, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
}
HARDENED_CONTAINER = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


async def create_prerequisites(client: KubeClient, namespace: str) -> None:
    priority_class = {
        "metadata": {"name": marks.PLACEHOLDER_PRIORITY_CLASS, "labels": MANAGED_BY_LABELS},
        "value": HIGHEST_USER_PRIORITY,
        "preemptionPolicy": "Never",
        "description": "Keeps room for a pod that Drover is moving. Ahead of waiting pods; preempts none.",
    }
    await client.create_if_missing("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": MANAGED_BY_LABELS}})
    await client.create_if_missing("/apis/scheduling.k8s.io/v1/priorityclasses", priority_class)
    await install_cutover_policy(client)
    await install_start_up_policy(client)


def affinity_for_node(node: str) -> Json:
    """Return the affinity of a pod that the scheduler may put on that node alone."""
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}}


def placeholder_manifest(
    pod: Pod, reservation: ReservationMark, attempt: int, image: str, claims: Mapping[str, Json]
) -> Json:
    """Return a pod that requests what `pod` does, on one node. With no shared labels, it joins no Service or PDB.

    It passes the restricted Pod Security level. Affinity, spread and volumes mean nothing in another namespace, so
    the plan has applied those in choosing the node. `claims` are its ResourceClaims, by their names in its spec.
    """
    needed = as_placeholder(pod).needs.requests
    claimed = [{"name": name, "resourceClaimName": claim["metadata"]["name"]} for name, claim in claims.items()]
    requests = format_resources({name: amount for name, amount in needed.items() if name != "pods"})
    limits = {name: amount for name, amount in requests.items() if "/" in name or name.startswith("hugepages-")}
    return {
        "metadata": {
            "name": f"room-{reservation.operation.key}-{sha256(pod.uid.encode()).hexdigest()[:10]}-{attempt}",
            "labels": {**MANAGED_BY_LABELS, marks.PLACEHOLDER: pod.uid},
            "annotations": {marks.RESERVATION: reservation.model_dump_json()},
        },
        "spec": {
            "priorityClassName": marks.PLACEHOLDER_PRIORITY_CLASS,
            **HARDENED_POD,
            "nodeSelector": pod.needs.node_selector,
            "affinity": affinity_for_node(reservation.node),
            "tolerations": pod.needs.tolerations,
            **({"resourceClaims": claimed} if claimed else {}),
            "containers": [
                {
                    "name": "placeholder",
                    "image": image,
                    "resources": {"requests": requests, "limits": limits},
                    "securityContext": HARDENED_CONTAINER,
                }
            ],
        },
    }
