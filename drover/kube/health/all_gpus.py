"""Gives all of a node's GPUs to a pod whose GPU limit is `all`, in whichever way the node offers them."""

from operator import attrgetter

from drover.kube.client import Json, KubeClient
from drover.kube.drain.placeholder_claims import with_placeholder_owner
from drover.kube.drain.placeholders import affinity_for_node
from drover.kube.kinds import DEVICE_CLASSES, PODS, RESOURCE_CLAIMS
from drover.model.cluster.dra import MAX_DEVICES_PER_CLAIM, DeviceClass
from drover.model.cluster.objects import Node, gpu_resources
from drover.plan.scheduling.device_selectors import SelectorResult, evaluate_selector

ALL_GPUS = "all"
_ENTRY = "all-gpus"  # The name of the entry in the pod's `resourceClaims`.


def spec_with_all_gpus(spec: Json, node: Node, claim: str) -> Json:
    """Return the pod's spec for that node. Where the GPUs come through DRA, it names the ResourceClaim `claim`."""
    offered = gpu_resources(node.allocatable)
    by_claim = bool(node.gpu_devices) and not offered
    has_claim = False
    for container in spec["containers"]:
        resources = container.get("resources") or {} if isinstance(container, dict) else {}
        limits = resources.get("limits") or {}
        for name in [name for name, limit in limits.items() if limit == ALL_GPUS]:
            vendor = name.partition("/")[0]
            same_vendor = {other: amount for other, amount in offered.items() if other.startswith(f"{vendor}/")}
            del limits[name]
            if by_claim:
                resources["claims"], has_claim = [{"name": _ENTRY}], True
            else:  # MIG devices and time-sliced replicas have names of their own.
                limits |= {name: offered[name]} if name in offered else same_vendor or {name: 0}
    if not has_claim:
        return spec | {"nodeName": node.name}
    # Only the scheduler allocates a claim, so the pod must not name its node.
    claims = [*(spec.get("resourceClaims") or ()), {"name": _ENTRY, "resourceClaimName": claim}]
    return spec | {"nodeName": "", "affinity": affinity_for_node(node.name), "resourceClaims": claims}


async def ensure_all_gpus_claim(client: KubeClient, pod: Json, node: Node) -> None:
    """Create the pod's ResourceClaim if it is missing. The pod owns the claim, so the pod must exist first."""
    decoded = PODS.decode(pod)
    awaited = next((entry.claim for entry in decoded.needs.claims if entry.name == _ENTRY), "")
    if decoded.node or not awaited:
        return
    classes = sorted(map(DEVICE_CLASSES.decode, await client.items(DEVICE_CLASSES.path())), key=attrgetter("name"))
    best = max(classes, key=lambda device_class: _selected(device_class, node), default=None)
    if best and (selected := max(_selected(best, node))):
        exactly = {"deviceClassName": best.name, "count": min(selected, MAX_DEVICES_PER_CLAIM)}
        requests = [{"name": "gpus", "exactly": exactly}]
        claim = {"metadata": {"name": awaited}, "spec": {"devices": {"requests": requests}}}
        await client.create_if_missing(RESOURCE_CLAIMS.path(decoded.namespace), with_placeholder_owner(decoded, claim))


def _selected(device_class: DeviceClass, node: Node) -> tuple[int, int]:
    """Count the node's whole cards that the class selects, and its partitions."""
    devices = list(node.gpu_devices)
    for selector in device_class.selectors:
        devices = [device for device in devices if evaluate_selector(selector, device) is SelectorResult.YES]
    partitions = sum(device.is_partition for device in devices)
    return len(devices) - partitions, partitions
