"""What the device plugins and the DRA driver of a simulated machine publish, and the ids that they give to devices."""

from drover.health.host.pod_resources import AllocatedDevice
from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.agents.faults import fault_kind, faults_of, faulty_gpu, pci_of
from drover.lab.agents.gpu_readings import DRIVER_VERSION, gpu_identity, mig_uuid
from drover.lab.gpu_setups import MIG_PROFILE, card_count, gpu_setup_of, setup_name
from drover.lab.kube import objects

DRA_DRIVER = "gpu.nvidia.com"
DEVICE_CLASSES = {"gpu.nvidia.com": "gpu", "mig.nvidia.com": "mig"}  # with the `type` of the devices that each selects
_API_VERSION = "resource.k8s.io/v1"
_MIG_PROFILE_ID, _MEMORY_SLICES_OF_A_PARTITION = 9, 4
_CARDS_ON_A_PCIE_ROOT = 2


def plugin_device(node: Json, number: int, pod: str) -> AllocatedDevice:
    """Describe the device with that number as the kubelet's pod-resources API does."""
    setup = gpu_setup_of(node)
    card, part = divmod(number, setup.per_card)
    uuid = gpu_identity(objects.name(node), card).uuid
    ids = {
        "mig": mig_uuid(uuid, part),
        "shared": f"{uuid}::{part}",
        "gke-shared": f"nvidia{card}/vgpu{part}",
        "amd": f"{pci_of(card)}.0",
    }
    return AllocatedDevice(setup.resource, ids.get(setup_name(objects.labels(node)), uuid), pod)


def claimed_devices(pod: Json, claims: dict[str, Json]) -> list[Json] | None:
    """Return the allocation results of the pod's ResourceClaims, or None until all of them are reserved for it."""
    results: list[Json] = []
    for name in objects.resource_claim_names(pod):
        status = claims.get(f"{pod['metadata']['namespace']}/{name}", {}).get("status", {})
        if objects.uid(pod) not in (consumer["uid"] for consumer in status.get("reservedFor") or ()):
            return None
        results += status["allocation"].get("devices", {}).get("results") or ()
    return results


def card_of_result(result: Json) -> int | None:
    """Return the card that was allocated. The driver names a card `gpu-3`, and its MIG devices `gpu-3-mig-...`."""
    number = result["device"].removeprefix("gpu-").partition("-")[0]
    return int(number) if result["driver"] == DRA_DRIVER and number.isdecimal() else None


def device_classes() -> list[Json]:
    """Return the classes that the driver's chart installs."""
    selector = "device.driver == '{0}' && device.attributes['{0}'].type == '{1}'"
    return [
        {
            "apiVersion": _API_VERSION,
            "kind": "DeviceClass",
            "metadata": {"name": name},
            "spec": {"selectors": [{"cel": {"expression": selector.format(DRA_DRIVER, device_type)}}]},
        }
        for name, device_type in DEVICE_CLASSES.items()
    ]


def published_cards(node: Json) -> list[int]:
    """Return the cards in the ResourceSlice. The driver lists those found at its start, even if one fails later."""
    if gpu_setup_of(node).resource:
        return []
    cards, gpu_limit = card_count(node), lab_marks.number(node, lab_marks.ALLOCATABLE_GPUS)
    missing = {faulty_gpu(fault, cards) for fault in faults_of(node) if fault_kind(fault) == "gpu-missing"}
    return [card for card in range(cards if gpu_limit is None else min(cards, int(gpu_limit))) if card not in missing]


def resource_slice(node: Json, cards: list[int]) -> Json:
    name, setup = objects.name(node), gpu_setup_of(node)
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": objects.uid(node), "controller": True}
    parts = range(setup.per_card) if setup.mig else [None]
    return {
        "apiVersion": _API_VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{name}-{DRA_DRIVER}", "ownerReferences": [owner]},
        "spec": {
            "driver": DRA_DRIVER,
            "nodeName": name,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": [_device(name, card, part) for card in cards for part in parts],
        },
    }


def _device(node: str, card: int, partition: int | None) -> Json:
    identity = gpu_identity(node, card)
    strings = {
        "productName": identity.model,
        "brand": "Nvidia",
        "architecture": "Hopper",
        "resource.kubernetes.io/pciBusID": f"{identity.pci}.0",
        "resource.kubernetes.io/pcieRoot": f"pci0000:{card // _CARDS_ON_A_PCIE_ROOT:02x}",
    }
    if partition is None:
        name, memory = f"gpu-{card}", "81559Mi"
        strings |= {"type": "gpu", "uuid": identity.uuid}
    else:
        placement = partition * _MEMORY_SLICES_OF_A_PARTITION
        name, memory = f"gpu-{card}-mig-{MIG_PROFILE.replace('.', '')}-{_MIG_PROFILE_ID}-{placement}", "40448Mi"
        uuids = {"uuid": mig_uuid(identity.uuid, partition), "parentUUID": identity.uuid}
        strings |= {"type": "mig", "profile": MIG_PROFILE, **uuids}
    attributes = {key: {"string": value} for key, value in strings.items()}
    attributes |= {"cudaComputeCapability": {"version": "9.0.0"}, "driverVersion": {"version": DRIVER_VERSION}}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}
