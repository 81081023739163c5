"""Decides whether a kubelet rejects a pod that has been bound to its node."""

from collections import Counter

from drover.kube.client import Json
from drover.lab.kube import objects


def admission_rejection(pod: Json, node: Json, used: Counter[str], *, plugins_registered: bool) -> Json | None:
    """Return the `reason` and `message` of the pod's status, or None if the pod is admitted.

    `used` is what the node's other pods request, in thousandths. Every extended resource is taken to come from a device
    plugin. A kubelet asks its device manager first, and ignores an extended resource that the node has never had.
    """
    requests, allocatable = objects.requests(pod), objects.allocatable(node)
    for resource in (name for name in requests if "/" in name and name in allocatable):
        wanted, free = requests[resource] // 1000, max(0, allocatable[resource] - used[resource]) // 1000
        if not (plugins_registered and allocatable[resource]):
            return _no_devices(f"no healthy devices present; cannot allocate unhealthy devices {resource}")
        if wanted > free:
            figures = f"Requested: {wanted}, Available: {free}"
            return _no_devices(f"requested number of devices unavailable for {resource}. {figures}")
    for resource in (name for name in requests if "/" not in name):
        if used[resource] + requests[resource] > allocatable[resource]:
            unit = 1 if resource == "cpu" else 1000
            wanted, taken, capacity = (amounts[resource] // unit for amounts in (requests, used, allocatable))
            figures = f"requested: {wanted}, used: {taken}, capacity: {capacity}"
            return _failed(f"OutOf{resource}", f"Node didn't have enough resource: {resource}, {figures}")
    return None


def _no_devices(why: str) -> Json:
    return _failed("UnexpectedAdmissionError", f"Allocate failed due to {why}, which is unexpected")


def _failed(reason: str, why: str) -> Json:
    return {"reason": reason, "message": f"Pod was rejected: {why}"}
