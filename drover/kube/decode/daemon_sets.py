from drover.kube.client import Json
from drover.kube.decode.meta import identity_fields
from drover.kube.decode.pods import decode_pod
from drover.model.cluster.objects import DaemonSet


def decode_daemon_set(item: Json) -> DaemonSet:
    spec = item["spec"]["template"]["spec"]
    containers = {key: list(map(_defaulted, spec.get(key) or ())) for key in ("containers", "initContainers")}
    meta = {key: item["metadata"][key] for key in ("name", "namespace")}
    return DaemonSet(**identity_fields(item), pod=decode_pod({"metadata": meta, "spec": spec | containers}))


def _defaulted(container: Json) -> Json:
    """A limit with no request becomes one in a pod, but not in a template."""
    resources = container.get("resources") or {}
    return container | {"resources": {"requests": (resources.get("limits") or {}) | (resources.get("requests") or {})}}
