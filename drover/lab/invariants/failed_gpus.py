"""Works out which pods have lost a GPU, from the faults that the lab injected and the GPUs that kubelets assigned."""

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.agents.faults import fault_kind, faults_of, faulty_gpu
from drover.lab.gpu_setups import card_count
from drover.lab.invariants.cluster_state import ClusterState, claim_on
from drover.lab.invariants.evidence import ObjectChange
from drover.lab.kube import objects

# The faults that end all work on their GPU. After a contained memory error, a failed remap or heat, work may go on.
FATAL_GPU_FAULTS = ("xid-79", "gpu-missing")


def note_failures(state: ClusterState, change: ObjectChange) -> None:
    """Remember the pods that had a GPU while it was failed. Repairing the GPU does not bring their work back."""
    if change.resource == "nodes" and _failed_gpus(change.item):
        pods = state.pods_on(objects.name(change.item))
    elif change.resource == "pods" and not change.deleted:
        pods = [change.item]
    else:
        return
    for pod in pods:
        if _given_gpus(pod) & _failed_gpus(state.node_of(pod)):
            state.lost_a_gpu.add(objects.uid(pod))


def is_on_failed_gpu(state: ClusterState, pod: Json) -> bool:
    """Return whether the lab failed one of the pod's GPUs, and Drover's claim lists the pod as on a failed GPU."""
    node = state.node_of(pod)
    if objects.full_name(pod) not in claim_on(node).get("stricken", ()):
        return False
    # A kubelet publishes a pod's GPUs with its first status. Until then the pod has done no work that could be lost.
    is_unreported = not _given_gpus(pod) and pod.get("status", {}).get("phase") == "Pending"
    return objects.uid(pod) in state.lost_a_gpu or (is_unreported and bool(_failed_gpus(node)))


def _given_gpus(pod: Json) -> set[int]:
    return {int(number) for number in objects.annotations(pod).get(lab_marks.GIVEN_GPUS, "").split(",") if number}


def _failed_gpus(node: Json | None) -> set[int]:
    if node is None:
        return set()
    return {faulty_gpu(fault, card_count(node)) for fault in faults_of(node) if fault_kind(fault) in FATAL_GPU_FAULTS}
