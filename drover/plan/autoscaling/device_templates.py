"""Predicts the devices that a future node will offer through DRA."""

from drover.model.clouds.hardware import MachineType
from drover.model.cluster.devices import Device, devices_for_new_node
from drover.model.cluster.fleet import Fleet
from drover.model.common.enums import Vendor
from drover.model.common.marks import INSTANCE_TYPE

_DRIVERS = {Vendor.NVIDIA: ("gpu.nvidia.com", "gpu"), Vendor.AMD: ("gpu.amd.com", "amdgpu")}  # Name, and card `type`.
_GIB = 2**30


def predict_devices(fleet: Fleet, machine: MachineType) -> tuple[Device, ...]:
    """Return the devices of another node of this machine type, or else whole cards from the vendor's driver."""
    for name in fleet.dra.slices.index_values("node"):
        node = fleet.nodes.get(name)
        if node and node.gpu_devices and node.labels.get(INSTANCE_TYPE, "").lower() == machine.name.lower():
            return devices_for_new_node(node.devices)
    if not machine.gpu or machine.gpu.vendor not in _DRIVERS:
        return ()
    driver, card_type = _DRIVERS[machine.gpu.vendor]
    memory = {f"{driver}/memory": machine.gpu.memory_gib * _GIB} if machine.gpu.memory_gib else {}
    cards = (
        Device(driver=driver, pool="", name=f"gpu-{number}", attributes={f"{driver}/type": card_type}, capacity=memory)
        for number in range(machine.gpu.count)
    )
    return devices_for_new_node(cards)
