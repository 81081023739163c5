"""Checks the NVIDIA GPUs on the PCI bus, and the fatal errors that any PCI device has reported."""

import re
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings, Unreadable
from drover.health.host.evaluation import build_finding, track_counter, track_faults
from drover.health.host.files import exists, list_dir, list_dir_if_exists, read_bytes, read_match
from drover.model.common.text import pluralise

NO_GPU = "This machine has no NVIDIA GPU"
PASSED_THROUGH = "The GPUs are passed through to virtual machines, so the host needs no driver"
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_DEVICES = "/sys/bus/pci/devices"
_NVIDIA = 0x10DE
_GPU_CLASSES = (0x0300, 0x0302)  # NVSwitches and audio functions have the same vendor, but other classes.
_HEX = re.compile(r"0x[0-9a-f]{4,6}")
_FATAL = re.compile(r"(?:.*\n)?TOTAL_ERR_FATAL ([0-9]{1,20})", re.DOTALL)
_NO_ANSWER = b"\xff" * 4


@dataclass(frozen=True)
class BusGpu:
    address: str
    responds: bool  # A GPU that has fallen off the bus stays listed, but its configuration reads as all ones.


@dataclass(frozen=True)
class BusErrors:
    devices: int  # The number of devices that can report errors.
    fatal: tuple[tuple[str, int], ...]  # The address and count of each device with fatal errors since the boot.


def gpu_folders(host: Host) -> list[Path]:
    """Return the sysfs folder of each physical GPU. Virtual functions are left out."""
    bus = host.path(_DEVICES)
    nvidia = (bus / name for name in list_dir_if_exists(bus) if _read_hex(bus / name / "vendor") == _NVIDIA)
    gpus = (folder for folder in nvidia if _read_hex(folder / "class") >> 8 in _GPU_CLASSES)
    return [folder for folder in gpus if not exists(folder / "physfn")]


def count_passed_through(host: Host) -> tuple[int, int]:
    """Return how many GPUs are bound to VFIO, and how many there are in all."""
    folders = gpu_folders(host)
    drivers = (link.readlink().name for folder in folders if (link := folder / "driver").is_symlink())
    return sum("vfio" in driver for driver in drivers), len(folders)


def _read_hex(path: Path) -> int:
    return int(read_match(path, _HEX)[0], 16)


def read_bus_gpus(host: Host) -> tuple[BusGpu, ...] | None:
    """Return the GPUs on the bus, or None if no PCI bus is visible."""
    if not list_dir_if_exists(host.path(_DEVICES)):
        return None
    return tuple(BusGpu(gpu.name, read_bytes(gpu / "config", 4) != _NO_ANSWER) for gpu in gpu_folders(host))


def read_bus_errors(host: Host) -> BusErrors:
    bus = host.path(_DEVICES)
    files = {address: bus / address / "aer_dev_fatal" for address in list_dir(bus)}
    counts = {address: int(read_match(file, _FATAL)[1]) for address, file in files.items() if exists(file)}
    if not counts:
        raise NotApplicable("No PCI device reports errors (AER), as is usual in a virtual machine")
    return BusErrors(len(counts), tuple((address, fatal) for address, fatal in counts.items() if fatal))


BUS_GPUS = CheckSource("pci-gpus", read_bus_gpus)
BUS_ERRORS = CheckSource("pci-errors", read_bus_errors)


def evaluate_bus_gpus(gpus: tuple[BusGpu, ...] | None, context: CheckContext) -> CheckFinding:
    expected = context.config.gpus or context.history.get("most", 0)
    if not gpus and not expected:
        raise NotApplicable(NO_GPU)
    if gpus is None:
        raise Unreadable(f"No PCI device is listed in {_DEVICES}")
    context.history["most"] = max(len(gpus), context.history.get("most", 0))
    failed = [f"The PCI bus has {len(gpus)} of {pluralise(expected, 'GPU')}"] if len(gpus) < expected else []
    failing: list[str] = []
    for address, seconds in track_faults(context, (gpu.address for gpu in gpus if not gpu.responds)).items():
        too_long = seconds >= context.limits.host.gpu_silent_for.total_seconds()
        (failed if too_long else failing).append(f"The GPU at {address} does not answer")
    return build_finding({"gpus": len(gpus), "expected": context.config.gpus}, failed=failed, failing=failing)


def evaluate_bus_errors(errors: BusErrors, context: CheckContext) -> CheckFinding:
    failed = [
        f"{address} reported {pluralise(new, 'fatal PCIe error')}"
        for address, fatal in errors.fatal
        if (new := track_counter(context, address, fatal, start=0))
    ]
    readings: Readings = {"devices": errors.devices, "fatal": sum(fatal for _, fatal in errors.fatal)}
    return build_finding(readings, failed=failed)
