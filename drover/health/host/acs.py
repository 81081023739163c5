"""Checks for Access Control Services (ACS) on PCIe switches, which divert traffic between GPUs through the CPU."""

import re
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings, Unreadable
from drover.health.host.evaluation import build_finding
from drover.health.host.files import exists, read_bytes, read_text
from drover.health.host.pci import NO_GPU, PCI_ADDRESS, gpu_folders
from drover.model.common.text import join_some

_VIRTUAL = re.compile(r"^flags\s*:.* hypervisor\b", re.MULTILINE)
_EXTENDED = 0x100  # The offset of the first extended capability.
_CONFIG_BYTES = 0x1000
_ACS = 0x000D
_CONTROL = 6  # The offset of the ACS control register.
_ISOLATING = 0x01 | 0x04 | 0x08  # source validation, request redirect, completion redirect


@dataclass(frozen=True)
class SwitchPorts:
    """The switch ports between the GPUs and their root ports."""

    total: int
    with_acs: tuple[str, ...]


def read_switch_ports(host: Host) -> SwitchPorts:
    if not (gpus := gpu_folders(host)):
        raise NotApplicable(NO_GPU)
    if exists(host.path("/sys/hypervisor/type")) or _VIRTUAL.search(read_text(host.path("/proc/cpuinfo"))):
        raise NotApplicable("This is a virtual machine, which needs ACS")
    ports = sorted({port for gpu in gpus for port in _bridges_above(gpu)[:-1]})
    return SwitchPorts(len(ports), tuple(port.name for port in ports if acs_is_on(_config(port))))


def _bridges_above(gpu: Path) -> list[Path]:
    """Return the bridges above a GPU. The last is the root port, where traffic reaches the CPU regardless of ACS."""
    return [parent for parent in gpu.resolve().parents if PCI_ADDRESS.fullmatch(parent.name)]


def _config(port: Path) -> bytes:
    if len(config := read_bytes(port / "config", _CONFIG_BYTES)) < _EXTENDED:
        raise Unreadable(f"Only root may read the PCI configuration of {port.name}")
    return config


def acs_is_on(config: bytes) -> bool:
    offset, seen = _EXTENDED, set()
    while _EXTENDED <= offset <= len(config) - 8 and offset not in seen:
        seen.add(offset)
        header = int.from_bytes(config[offset : offset + 4], "little")
        if header & 0xFFFF == _ACS:
            return bool(config[offset + _CONTROL] & _ISOLATING)
        offset = header >> 20 & 0xFFC
    return False


SWITCH_PORTS = CheckSource("pci-acs", read_switch_ports)


def evaluate_acs(ports: SwitchPorts, context: CheckContext) -> CheckFinding:
    """Report ACS without a remedy, because the firmware or the kernel would turn it on again at the next boot."""
    readings: Readings = {"switch_ports": ports.total, "with_acs": len(ports.with_acs)}
    summary = f"ACS is on at {join_some(ports.with_acs, 3)}, which slows traffic between GPUs"
    return build_finding(readings, degraded=[summary] if ports.with_acs else [])
