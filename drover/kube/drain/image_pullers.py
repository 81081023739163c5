"""Pods that make a node pull a workload's images, and run none of their code."""

from drover.kube.client import Json
from drover.kube.drain.placeholders import HARDENED_CONTAINER, HARDENED_POD, MANAGED_BY_LABELS
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.drain.plan import PullMark

_TINY = {"cpu": "10m", "memory": "32Mi"}


def puller_manifest(pod: Pod, node: str, mark: PullMark, own_namespace: str) -> Json:
    """Its command does not exist, so each container fails as soon as its image is there.

    Pull secrets work only in their own namespace, where a quota may demand requests.
    """
    name = f"pull-{mark.operation.key}-{mark.site}"
    containers = [
        {
            "name": f"image-{number}",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": [f"/{name}"],
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
            "securityContext": HARDENED_CONTAINER,
            "resources": {"requests": _TINY, "limits": _TINY} if pod.pull_secrets else {},
        }
        for number, image in enumerate(pod.images)
    ]
    return {
        "metadata": {
            "name": name,
            "namespace": pod.namespace if pod.pull_secrets else own_namespace,
            "labels": {**MANAGED_BY_LABELS, marks.PULLER: mark.site, "sidecar.istio.io/inject": "false"},
            "annotations": {marks.PULL: mark.model_dump_json(), "linkerd.io/inject": "disabled"},
        },
        "spec": {
            **HARDENED_POD,
            "nodeName": node,
            "restartPolicy": "Never",
            "imagePullSecrets": [{"name": secret} for secret in pod.pull_secrets],
            "tolerations": pod.needs.tolerations,
            "containers": containers,
        },
    }
