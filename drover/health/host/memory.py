"""Checks the size of main memory, and the errors that its controllers have counted."""

import re
from dataclasses import dataclass

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings
from drover.health.host.evaluation import build_finding
from drover.health.host.files import list_dir_if_exists, malformed_error, read_number, read_text
from drover.model.common.text import pluralise
from drover.model.health.results import Remedy

_SIZE = re.compile(r"^(MemTotal|MemAvailable): +([0-9]{1,20}) kB$", re.MULTILINE)
_KIB_IN_GIB = 2**20


@dataclass(frozen=True)
class Memory:
    total_gib: float
    available_gib: float


@dataclass(frozen=True)
class MemoryErrors:
    corrected: int
    uncorrected: int


def read_memory(host: Host) -> Memory:
    text = read_text(path := host.path("/proc/meminfo"))
    sizes = {name: int(kib) / _KIB_IN_GIB for name, kib in _SIZE.findall(text)}
    if not sizes.get("MemTotal") or "MemAvailable" not in sizes:
        raise malformed_error(path, text)
    return Memory(sizes["MemTotal"], sizes["MemAvailable"])


def read_memory_errors(host: Host) -> MemoryErrors:
    folder = host.path("/sys/devices/system/edac/mc")
    controllers = [folder / name for name in list_dir_if_exists(folder) if name.startswith("mc")]
    if not controllers:
        raise NotApplicable("No memory controller reports errors (EDAC), as is usual in a virtual machine")
    return MemoryErrors(
        corrected=sum(read_number(controller / "ce_count") for controller in controllers),
        uncorrected=sum(read_number(controller / "ue_count") for controller in controllers),
    )


MEMORY = CheckSource("memory", read_memory)
MEMORY_ERRORS = CheckSource("memory-errors", read_memory_errors)


def evaluate_memory(memory: Memory, context: CheckContext) -> CheckFinding:
    limits, available = context.limits.host, 100 * memory.available_gib / memory.total_gib
    readings: Readings = {"total_gib": round(memory.total_gib, 1), "available_percent": round(available, 1)}
    if memory.total_gib < limits.min_memory_gib:
        short = f"The node has {memory.total_gib:.1f} GiB of memory, and should have {limits.min_memory_gib:g}"
        return build_finding(readings, failed=[short], if_failed=Remedy.REPLACE)
    if available < limits.min_memory_available_percent:
        return build_finding(readings, degraded=[f"Only {available:.1f}% of the memory is available"])
    return build_finding(readings)


def evaluate_memory_errors(errors: MemoryErrors, context: CheckContext) -> CheckFinding:
    """Fail on any uncorrected error. The counters start at 0 on each boot, so even an error before this run counts."""
    summary = f"{pluralise(errors.uncorrected, 'uncorrected memory error')} since the boot"
    readings: Readings = {"corrected": errors.corrected, "uncorrected": errors.uncorrected}
    return build_finding(readings, failed=[summary] if errors.uncorrected else [], if_failed=Remedy.REPLACE)
