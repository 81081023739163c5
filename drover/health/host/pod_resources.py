"""Reads which pods use each GPU from the kubelet's pod-resources API."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from drover.health.check import CheckSource, Host, NotApplicable, Unreadable
from drover.health.host.files import exists, list_dir_if_exists, read_text, resolve_on_host
from drover.health.host.grpc import bytes_fields, unary_call
from drover.health.host.pci import PCI_ADDRESS
from drover.health.kernel.parsing import normalise_pci_address

_SOCKET = "pod-resources/kubelet.sock"
_NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
_AMD_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"
_PLATFORM_DEVICES = "/sys/devices/platform"
_AMD_PARTITION = "amdgpu_xcp_"
# NVIDIA's plugin. A time-sliced replica has `::2` after the UUID, and old drivers name a MIG device `MIG-GPU-uuid/1/0`.
_UUID = re.compile(r"(GPU|MIG)-[0-9a-fA-F][-0-9a-fA-F]*")
_GKE_DEVICE = re.compile(r"nvidia[0-9]+(?=/|$)")  # A share has `/vgpu2` after it, and a MIG device `/gi2`.
_NVIDIA_DRA_DEVICE = re.compile(r"gpu-([0-9]+)(-mig-.*)?")  # The number is the minor number of the card.
_AMD_DRA_DEVICE = re.compile(r"gpu-[0-9]+-([0-9]+)")  # The second number is that of its render node.
_MINOR = re.compile(r"Device Minor:\s*([0-9]+)")


class AllocatedDevice(NamedTuple):
    source: str  # The extended resource of its device plugin, or its DRA driver.
    id: str
    pod: str  # namespace/name


def read_pods_by_gpu(host: Host) -> dict[str, list[str]]:
    limits = host.limits.host
    sockets = (resolve_on_host(host, f"{folder}/{_SOCKET}") for folder in limits.kubelet_paths)
    if not (path := next(filter(exists, sockets), None)):
        raise NotApplicable(f"None of the folders in kubelet_paths has {_SOCKET}")
    try:
        response = unary_call(path, "/v1.PodResourcesLister/List", limits.service_timeout.total_seconds())
        allocated = list(_parse_devices(response))
    except (OSError, ValueError) as error:
        raise Unreadable(f"Cannot ask the kubelet at {path}: {getattr(error, 'strerror', None) or error}") from None
    return pods_by_gpu(allocated, _nvidia_addresses(host) | _amd_addresses(host))


def pods_by_gpu(allocated: Iterable[AllocatedDevice], addresses: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the pods on each GPU, by its UUID or its PCI address, or by the UUID of one of its MIG devices.

    `addresses` has the PCI address behind each device file, such as `nvidia3`. Each of them is in the result.
    """
    pods = defaultdict[str, list[str]](list, {address: [] for address in addresses.values()})
    for device in allocated:
        if card := _gpu_of(device, addresses):
            pods[card].append(device.pod)
    return dict(pods)


def _gpu_of(device: AllocatedDevice, addresses: Mapping[str, str]) -> str | None:
    if device.source.startswith("amd.com/"):
        return normalise_pci_address(device.id) if PCI_ADDRESS.fullmatch(device.id) else addresses.get(device.id)
    if device.source == "gpu.amd.com" and (render_node := _AMD_DRA_DEVICE.fullmatch(device.id)):
        return addresses.get(f"renderD{render_node[1]}")
    if device.source == "gpu.nvidia.com" and (minor := _NVIDIA_DRA_DEVICE.fullmatch(device.id)):
        return addresses.get(f"nvidia{minor[1]}")
    if uuid := _UUID.search(device.id):
        return uuid[0]
    return addresses.get(device_file[0]) if (device_file := _GKE_DEVICE.match(device.id)) else None


def _parse_devices(response: bytes) -> Iterator[AllocatedDevice]:
    """Read a ListPodResourcesResponse by its field numbers."""

    def text(message: bytes, number: int) -> str:
        return b"".join(bytes_fields(message, number)).decode(errors="replace")

    for pod in bytes_fields(response, 1):
        name = f"{text(pod, 2)}/{text(pod, 1)}"
        for container in bytes_fields(pod, 3):
            for devices in bytes_fields(container, 2):
                for device_id in bytes_fields(devices, 2):
                    yield AllocatedDevice(text(devices, 1), device_id.decode(errors="replace"), name)
            for dynamic_resource in bytes_fields(container, 5):
                for claimed in bytes_fields(dynamic_resource, 4):
                    yield AllocatedDevice(text(claimed, 2), text(claimed, 4), name)


def _nvidia_addresses(host: Host) -> dict[str, str]:
    """Map each device file to its GPU's PCI address. The number in the file's name may differ from NVML's index."""
    folder, addresses = host.path(_NVIDIA_GPUS), {}
    for address in list_dir_if_exists(folder):
        with suppress(Unreadable, ValueError):
            if minor := _MINOR.search(read_text(folder / address / "information")):
                addresses[f"nvidia{minor[1]}"] = normalise_pci_address(address)
    return addresses


def _amd_addresses(host: Host) -> dict[str, str]:
    """Map each device to its GPU's PCI address. A partition has no address, so it is traced through its render node."""
    topology, addresses = host.path(_AMD_TOPOLOGY), {}
    for node in list_dir_if_exists(topology):
        with suppress(Unreadable, ValueError, KeyError):
            properties = dict(line.split() for line in read_text(topology / node / "properties").splitlines())
            render_node, location = int(properties["drm_render_minor"]), int(properties["location_id"])
            if render_node > 0:  # The CPUs are nodes of the topology too.
                bus, slot = location >> 8 & 0xFF, location >> 3 & 0x1F
                addresses[f"renderD{render_node}"] = f"{int(properties['domain']):04x}:{bus:02x}:{slot:02x}"
    platform = host.path(_PLATFORM_DEVICES)
    for device in list_dir_if_exists(platform) if addresses else ():
        files = list_dir_if_exists(platform / device / "drm") if device.startswith(_AMD_PARTITION) else ()
        if render_file := next((file for file in files if file in addresses), None):
            addresses[device] = addresses[render_file]
    return addresses


POD_RESOURCES = CheckSource("pod-resources", read_pods_by_gpu)
