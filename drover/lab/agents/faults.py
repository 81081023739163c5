"""The faults of a simulated machine, which are listed in an annotation on its Node.

In that list, `kind@boot id` is a fault that the next reboot cures, and `kind:3` is a fault of GPU 3.
"""

from collections.abc import Collection

from drover.health.kernel.parsing import normalise_pci_address
from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.kube import objects

AGENT_DOWN, AGENT_HANG = "agent-down", "agent-hang"
CURED_BY_RESET = ("xid-48", "xid-31")
LOSES_THE_GPU = ("xid-79", "gpu-missing")


def boot_id(node: Json) -> str:
    return str(node["status"].get("nodeInfo", {}).get("bootID", ""))


def faults_of(node: Json, boot: str | None = None) -> frozenset[str]:
    """Return the node's faults. `boot` is the boot id, for a caller who knows it before the Node shows it."""
    return frozenset(entry.partition("@")[0] for entry in _active_entries(node, boot))


def fault_kind(fault: str) -> str:
    return fault.partition(":")[0]


def faulty_gpu(fault: str, gpus: int) -> int:
    """Return the GPU that the fault names. The default is the first GPU, or the last for `gpu-missing`."""
    kind, _, number = fault.partition(":")
    return int(number) if number.isdecimal() else gpus - 1 if kind == "gpu-missing" else 0


def gpus_left(faults: Collection[str], gpus: int) -> int:
    return max(0, gpus - len({faulty_gpu(fault, gpus) for fault in faults if fault_kind(fault) in LOSES_THE_GPU}))


def pci_of(gpu: int) -> str:
    return f"0000:{0x18 + gpu:02x}:00"


def cured_by_reset(node: Json, gpus: int, pci: str) -> list[str]:
    """Return the faults that end when the GPU at that address is reset."""
    curable = (fault for fault in faults_of(node) if fault_kind(fault) in CURED_BY_RESET)
    return [fault for fault in curable if pci_of(faulty_gpu(fault, gpus)) == normalise_pci_address(pci)]


def faults_annotation(node: Json, *more: str, without: Collection[str] = ()) -> str | None:
    """Return the annotation's value with `more` added and `without` removed. A lasting fault is never removed."""
    kept = [entry for entry in _active_entries(node) if "@" not in entry or entry.partition("@")[0] not in without]
    return ",".join(dict.fromkeys([*kept, *more])) or None


def _active_entries(node: Json, boot: str | None = None) -> list[str]:
    listed = filter(None, objects.annotations(node).get(lab_marks.FAULTS, "").split(","))
    return [entry for entry in listed if entry.partition("@")[2] in ("", boot or boot_id(node))]
