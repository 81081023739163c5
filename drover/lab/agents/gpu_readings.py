"""What the GPU checks would read on a machine of H100s that is healthy except for the given faults."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from hashlib import sha256
from uuid import UUID

from drover.health.gpu import readings
from drover.health.gpu.evaluation import GPU_IS_LOST
from drover.health.gpu.nvml import NVML
from drover.health.gpu.readings import GpuIdentity, GpuReadings, NvmlDriver, NvmlFailure, NvmlSnapshot
from drover.health.kernel.log import KERNEL_LOG, KernelEvents
from drover.health.kernel.parsing import KernelLogParser
from drover.lab.agents.faults import fault_kind, faulty_gpu, pci_of

DRIVER_VERSION = "570.86.15"
_HEALTHY = (
    readings.RecoveryAction(0),
    readings.Temperature(41, 87, 89, 48, 95, 46, -2),
    readings.Utilization(0, 455, 81559, 0),
    readings.Power(72, 700, 700),
    readings.Clocks(0x1, 345, 2619),
    readings.Ecc(True, 0, False),
    readings.RowRemap(0, 0, False, False),
    readings.RetiredPages(),
    readings.NvLink(18, 18, 0),
    readings.Fabric(3, 0, 1),
    readings.Pcie(16, 16, 5, 0),
)


@dataclass(frozen=True)
class _Symptoms:
    """How a fault shows on the GPU that has it."""

    parts: tuple[object, ...] = ()
    xids: dict[int, str] = field(default_factory=dict)


_SYMPTOMS = {
    "xid-79": _Symptoms(xids={79: "pid='<unknown>', name=<unknown>, GPU has fallen off the bus."}),
    "xid-48": _Symptoms(
        (readings.Ecc(True, 1, False), readings.RowRemap(0, 1, True, False), readings.RecoveryAction(4)),
        {
            48: "pid=4100, name=trainer, An uncorrectable double bit error (DBE) has been detected on GPU",
            154: "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)",
        },
    ),
    "xid-31": _Symptoms(xids={31: "pid=4100, name=trainer, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS"}),
    "overheat": _Symptoms((readings.Temperature(92, 87, 89, 90, 95, -5, -2), readings.Clocks(0x48, 345, 2619))),
    "remap-failed": _Symptoms(
        (readings.RowRemap(0, 9, False, True),), {64: "Row Remapper Error: no spare row is left in the bank"}
    ),
}
KERNEL_FAULTS = frozenset(kind for kind, symptoms in _SYMPTOMS.items() if symptoms.xids)
GPU_FAULTS = (*_SYMPTOMS, "gpu-missing", "nvml-hang")


def gpu_readings(node: str, gpus: int, faults: Collection[str], partitions: int = 0) -> dict[str, object]:
    """Return the readings by source name. `partitions` is how many MIG devices each card has."""
    cards: list[GpuReadings] = []
    for number in range(gpus):
        kinds, identity = _kinds_on(number, gpus, faults), gpu_identity(node, number)
        mig_devices = " ".join(mig_uuid(identity.uuid, partition) for partition in range(partitions))
        identity = replace(identity, mig_devices=mig_devices or None)
        parts = [identity, *_HEALTHY, *(part for kind in _SYMPTOMS if kind in kinds for part in _SYMPTOMS[kind].parts)]
        if "xid-79" in kinds:
            cards.append(GpuReadings(len(cards), {GpuIdentity: NvmlFailure(GPU_IS_LOST, "GPU is lost")}))
        elif "gpu-missing" not in kinds:
            cards.append(GpuReadings(len(cards), {type(part): part for part in parts}))
    parser, lines = KernelLogParser(), kernel_lines(node, gpus, faults)
    events = KernelEvents(tuple(filter(None, (parser.parse_line(line, number) for number, line in enumerate(lines)))))
    nvml = NvmlSnapshot(NvmlDriver(DRIVER_VERSION, len(cards)), tuple(cards), DRIVER_VERSION)
    if "nvml-hang" in map(fault_kind, faults):
        nvml = NvmlSnapshot(incomplete_reason="NVML did not answer in time", hung=True)
    return {NVML.name: nvml, KERNEL_LOG.name: events}


def kernel_lines(node: str, gpus: int, faults: Collection[str]) -> list[str]:
    """Return the lines that the driver logs for those faults."""
    lines: list[str] = []
    for number in range(gpus):
        kinds, gpu = _kinds_on(number, gpus, faults), gpu_identity(node, number)
        if found := [symptoms for kind, symptoms in _SYMPTOMS.items() if kind in kinds]:
            lines.append(f"NVRM: GPU at PCI:{gpu.pci}: {gpu.uuid}")
            for symptoms in found:
                lines += [f"NVRM: Xid (PCI:{gpu.pci}): {xid}, {text}" for xid, text in symptoms.xids.items()]
    return lines


def gpu_identity(node: str, index: int) -> GpuIdentity:
    uuid = UUID(bytes=sha256(f"{node}/{index}".encode()).digest()[:16])
    return GpuIdentity(f"GPU-{uuid}", pci_of(index), "NVIDIA H100 80GB HBM3", True)


def mig_uuid(card_uuid: str, partition: int) -> str:
    return f"MIG-{UUID(bytes=sha256(f'{card_uuid}/{partition}'.encode()).digest()[:16])}"


def _kinds_on(gpu: int, gpus: int, faults: Collection[str]) -> set[str]:
    return {fault_kind(fault) for fault in faults if faulty_gpu(fault, gpus) == gpu}
