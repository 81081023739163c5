"""The exceptions to invariant I1 for pods that need no replacement: expendable pods and node helpers."""

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import ClusterState, is_placeholder, read_mark
from drover.lab.kube import objects
from drover.model.common import marks

_EXPENDABLE_PRIORITY = -10
_HELPERS_LABELS = ("s3.csi.aws.com/mountpoint-version", "longhorn.io/component", "runai-gpu-group")


def is_expendable(state: ClusterState, pod: Json) -> bool:
    """Return whether the pod has a low priority and a controller, and no Service or PDB selects it."""
    if pod["spec"].get("priority", 0) > _EXPENDABLE_PRIORITY or not objects.controller(pod):
        return False
    services = (item["spec"].get("selector") for item in state.all("services") if objects.same_namespace(item, pod))
    pdbs = (item for item in state.all("poddisruptionbudgets") if objects.same_namespace(item, pod))
    selectors = [{"matchLabels": labels} for labels in services if labels]
    selectors += [pdb["spec"]["selector"] for pdb in pdbs if pdb["spec"].get("selector")]
    return not any(objects.selects(selector, pod) for selector in selectors)


def yields_to_placeholder(state: ClusterState, pod: Json) -> bool:
    """Return whether the pod is expendable and a placeholder has been sent to its node."""
    reservations = (read_mark(other, marks.RESERVATION) or {} for other in state.all("pods") if is_placeholder(other))
    return is_expendable(state, pod) and any(found.get("node") == objects.node_of(pod) for found in reservations)


def is_node_helper(pod: Json) -> bool:
    labels = objects.labels(pod)
    shares_a_gpu = "runai-gpu-group" in labels and labels.get("app") != "kai-resource-reservation"
    return not shares_a_gpu and any(label in labels for label in _HELPERS_LABELS)


def why_still_needed(state: ClusterState, helper: Json) -> str | None:
    for pod in state.pods_on(objects.node_of(helper)):
        stays = objects.finished(pod) or (objects.controller(pod) or {}).get("kind") == "DaemonSet"
        if not (stays or is_node_helper(pod)):
            return f"{objects.full_name(pod)}, which may depend on it, was still on its node"
    return None
