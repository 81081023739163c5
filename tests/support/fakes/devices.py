"""In-memory DRA objects, made by reading the lab's manifests with Drover's own decoders."""

from dataclasses import replace

from drover.kube.decode import devices as decode
from drover.lab.machines.devices import DRA_DRIVER, device_classes, resource_slice
from drover.lab.manifests import nodes, workloads
from drover.model.cluster.devices import GPU_GROUP, GpuShare, PodResourceClaim
from tests.support.fakes.fleet import GPU, node, pod


def as_stored(manifest, namespace=""):
    meta = {"uid": f"{manifest['kind']}-{manifest['metadata']['name']}", "resourceVersion": "1", "namespace": namespace}
    return manifest | {"metadata": manifest["metadata"] | meta}


CLASSES = [decode.decode_device_class(as_stored(manifest)) for manifest in device_classes()]


def slice_manifest(name, cards=8, setup="dra"):
    return as_stored(resource_slice(as_stored(nodes.node(name, devices=setup)), list(range(cards))))


def slice_of(name, cards=8, setup="dra"):
    return decode.decode_resource_slice(slice_manifest(name, cards, setup))


def dra_node(name, cards=8, setup="dra", **fields):
    """Return a node with no GPU resource, and its ResourceSlice."""
    capacity = {"cpu": 64_000, "pods": 110}
    return [replace(node(name, **fields), capacity=capacity, allocatable=capacity), slice_of(name, cards, setup)]


def template(name, count=1, device_class="gpu.nvidia.com", cel="", **devices):
    """Return a claim template. `devices` is merged into the claim's `spec.devices`."""
    manifest = workloads.claim_template(name, count, device_class, cel)
    manifest["spec"]["spec"]["devices"] |= devices
    return decode.decode_claim_template(as_stored(manifest, "ns"))


def request(name, count=1, device_class="gpu.nvidia.com", **fields):
    return {"name": name, "exactly": {"deviceClassName": device_class, "count": count, **fields}}


def claim(name, on="", devices=(), users=(), count=1):
    """Return a claim. With `on`, it is allocated that node's `devices`, which are names or numbers."""
    manifest = workloads.resource_claim(name, len(devices) or count)
    names = [device if isinstance(device, str) else f"gpu-{device}" for device in devices]
    results = [{"request": "gpu", "driver": DRA_DRIVER, "pool": on, "device": device} for device in names]
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}}
    status = {"allocation": allocation, "reservedFor": [{"resource": "pods", "uid": uid} for uid in users]}
    return decode.decode_resource_claim(as_stored(manifest | ({"status": status} if on else {}), "ns"))


def claim_fields(template="", named="", **needs):
    """Return the arguments that make `pod`, `workload_with_pods` or `pending` claim its devices."""
    claims = (PodResourceClaim(name="gpu", template=template, claim=named),)
    return {"gpus": 0, "needs": {"device_claims": True, "claims": claims, **needs}}


def pod_with_claim(name, on, devices):
    """Return a bare pod, and the claim through which it holds the devices."""
    return [pod(name, on, **claim_fields(named=name)), claim(name, on, devices, [name])]


def gpu_share_fields(fraction=0, memory_mib=0, cards=1):
    return {"gpus": 0, "needs": {"gpu_share": GpuShare(fraction=fraction, memory_mib=memory_mib, cards=cards)}}


def shared_card(group, on, *fractions):
    """Return KAI's reservation pod, followed by a bare pod for each fraction."""
    labels = {GPU_GROUP: group}
    reservation = pod(f"gpu-reservation-{group}", on, labels=labels)
    assert reservation.needs.requests[GPU] == 1
    return [
        reservation,
        *(pod(f"{group}-{n}", on, labels=labels, **gpu_share_fields(part)) for n, part in enumerate(fractions)),
    ]
