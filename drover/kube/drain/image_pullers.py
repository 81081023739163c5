"""Builds the pods that make a node pull a workload's images without running any of their code."""

from drover.kube.client import Json
from drover.kube.drain.placeholders import HARDENED_CONTAINER, HARDENED_POD, MANAGED_BY_LABELS
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.drain.pod_marks import PullMark

_TINY = {"cpu": "10m", "memory": "32Mi"}


def puller_manifest(pod: Pod, node: str, mark: PullMark, own_namespace: str) -> Json:
    """Return a pod whose command does not exist, so that each container fails as soon as its image is pulled.

    Pull secrets work only in the workload's namespace, where a quota may demand resource requests.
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
