"""Fakes a real machine's GPUs where its agent and its device plugin look: in NVML, sysfs and the kernel log."""

import json
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from drover.lab.agents.faults import fault_kind, faulty_gpu, pci_of
from drover.lab.agents.gpu_readings import DRIVER_VERSION, gpu_identity, kernel_lines
from drover.lab.real.layout import DRIVER_LIBRARIES, GPU_HEALTH, GPUS, NVIDIA_SMI, NodeFolder, write_file

_GPU_IS_LOST, _HANG = 15, -1
# The stub NVML's values for an idle GPU, and the values that each fault changes. `c/nvml_stub.c` defines the names.
_IDLE = {"busy": 0, "processes": 0, "drawing": 0, "retired": 0, "replays": 0}
_FAULTY: dict[str, dict[str, int]] = {
    "xid-79": {"nvmlDeviceGetHandleByIndex_v2": _GPU_IS_LOST},
    "xid-48": {"uncorrected": 1, "row_pending": 1, "action": 4},
    "overheat": {"celsius": 92, "margin": -5, "memory_celsius": 90, "reasons": 0x48},
    "remap-failed": {"row_failed": 1},
    "nvml-hang": {"nvmlDeviceGetHandleByIndex_v2": _HANG},
}


class FakeGpuHardware:
    """The fake GPUs of one machine, for the length of one boot."""

    def __init__(self, name: str, folder: NodeFolder, stub_nvml: Path) -> None:
        self._name = name
        self._folder = folder
        self._applied: frozenset[str] | None = None
        self._sequence = 0
        shutil.rmtree(folder.hardware, ignore_errors=True)
        write_file(folder.hardware / "kmsg", "")
        version = f"NVRM version: NVIDIA UNIX Kernel Module  {DRIVER_VERSION}  \n"
        write_file(folder.hardware / "driver/nvidia/version", version)
        for path in ("module/nvidia", "module/nvidia_uvm", "devices"):
            (folder.hardware / path).mkdir(parents=True)
        for library in ("libnvidia-ml.so.1", "libcuda.so.1"):  # The checks look for libcuda, but never load it.
            write_file(folder.on_disk(DRIVER_LIBRARIES / library), stub_nvml.read_bytes())
        write_file(folder.on_disk(NVIDIA_SMI), Path(__file__).with_name("nvidia-smi.sh").read_bytes())
        folder.on_disk(NVIDIA_SMI).chmod(0o755)

    def apply_faults(self, faults: Collection[str]) -> None:
        """Make the hardware show the faults. The kernel log is last, as it triggers a check that reads the rest."""
        if self._applied == frozenset(faults):
            return
        kinds = [{fault_kind(fault) for fault in faults if faulty_gpu(fault, GPUS) == gpu} for gpu in range(GPUS)]
        self._write_nvml(kinds)
        health = {}
        for gpu, gpu_faults in enumerate(kinds):
            self._write_pci_device(gpu, gpu_faults)
            is_lost = gpu_faults & {"xid-79", "gpu-missing"}
            health[gpu_identity(self._name, gpu).uuid] = "Unhealthy" if is_lost else "Healthy"
        write_file(self._folder.on_disk(GPU_HEALTH), json.dumps(health))
        with (self._folder.hardware / "kmsg").open("a") as log:
            for line in kernel_lines(self._name, GPUS, set(faults).difference(self._applied or ())):
                self._sequence += 1
                log.write(f"4,{self._sequence},{time.monotonic_ns() // 1000},-;{line}\n")
        self._applied = frozenset(faults)

    def _write_nvml(self, kinds: list[set[str]]) -> None:
        present = [gpu for gpu in range(GPUS) if "gpu-missing" not in kinds[gpu]]
        lines = [f"0 count {len(present)}"]
        for index, gpu in enumerate(present):
            identity = gpu_identity(self._name, gpu)
            values: dict[str, object] = {"uuid": identity.uuid, "pci": f"0000{identity.pci}.0", **_IDLE}
            for kind in kinds[gpu]:
                values |= _FAULTY.get(kind, {})
            lines += [f"{index} {name} {value}" for name, value in values.items()]
        write_file(self._folder.on_disk(DRIVER_LIBRARIES / "libnvidia-ml.so.1.values"), "\n".join(lines))

    def _write_pci_device(self, gpu: int, kinds: set[str]) -> None:
        """A GPU that has fallen off the bus stays listed, and its configuration reads as all ones."""
        device = self._folder.hardware / "devices" / f"{pci_of(gpu)}.0"
        if "gpu-missing" in kinds:
            shutil.rmtree(device, ignore_errors=True)
            return
        write_file(device / "vendor", "0x10de\n")
        write_file(device / "class", "0x030200\n")
        write_file(device / "config", b"\xff" * 4 if "xid-79" in kinds else b"\xde\x10\x30\x23")
