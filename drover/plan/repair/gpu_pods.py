"""Finds the pods on a GPU that the kubelet cannot name: those that share it through KAI, and some that claim it."""

from collections.abc import Collection

from drover.model.cluster.devices import Device, gpu_groups
from drover.model.cluster.objects import Pod

_UUIDS = ("uuid", "parentUUID")  # Device attributes of NVIDIA's DRA driver.
_ADDRESSES = ("pciAddr", "parentPciAddr")  # Device attributes of AMD's DRA driver.
_STANDARD_ADDRESS = "resource.kubernetes.io/pciBusID"


def bus_address(written: str) -> str:
    """Return `0000:3b:00` for each of the forms that alerts and drivers give a PCI address."""
    return written.lower().partition(".")[0][-10:]


def pods_claiming_gpu(pods: Collection[Pod], names: Collection[str]) -> set[str]:
    """Return the keys of the pods whose claims hold the GPU with one of those UUIDs or PCI addresses, or part of it."""
    wanted = {bus_address(name) if ":" in name else name.lower() for name in names} - {""}
    return {pod.key for pod in pods if any(wanted & _names_of(device) for device in pod.devices)}


def with_gpu_sharers(pods: Collection[Pod], keys: Collection[str]) -> set[str]:
    """Replace KAI's reservation pods, to which the kubelet assigns a shared GPU, with the pods that use the GPU."""
    named = [pod for pod in pods if pod.key in keys]
    cards = {group for pod in named if len(groups := gpu_groups(pod.labels)) == 1 for group in groups}
    reservations = {pod.key for pod in named if gpu_groups(pod.labels) and not pod.needs.gpu_share}
    sharers = {pod.key for pod in pods if pod.needs.gpu_share and cards & gpu_groups(pod.labels)}
    return {*keys, *sharers} - reservations


def _names_of(device: Device) -> set[str]:
    addresses = [*map(device.attribute, _ADDRESSES), str(device.attributes.get(_STANDARD_ADDRESS, ""))]
    return {device.attribute(name).lower() for name in _UUIDS} | set(map(bus_address, addresses))
