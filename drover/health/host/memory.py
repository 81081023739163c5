"""Main memory: how much there is, and the errors that its controllers have counted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from drover.health.check import Absent, Context, Finding, Host, Source
from drover.health.host.files import malformed, names_if_there, read_number, read_text
from drover.health.host.judging import verdict
from drover.model.common.text import count
from drover.model.health.results import Reading, Remedy

_SIZE = re.compile(r"^(MemTotal|MemAvailable): +([0-9]{1,20}) kB$", re.MULTILINE)
_KIB_IN_GIB = 2**20


@dataclass(frozen=True)
class Memory:
    total_gib: float
    available_gib: float


@dataclass(frozen=True)
class MemoryErrors:
    """Since the boot."""

    corrected: int
    uncorrected: int


def read_memory(host: Host) -> Memory:
    text = read_text(path := host.path("/proc/meminfo"))
    sizes = {name: int(kib) / _KIB_IN_GIB for name, kib in _SIZE.findall(text)}
    if not sizes.get("MemTotal") or "MemAvailable" not in sizes:
        raise malformed(path, text)
    return Memory(sizes["MemTotal"], sizes["MemAvailable"])


def read_memory_errors(host: Host) -> MemoryErrors:
    folder = host.path("/sys/devices/system/edac/mc")
    controllers = [folder / name for name in names_if_there(folder) if name.startswith("mc")]
    if not controllers:
        raise Absent("No memory controller reports errors (EDAC), as is usual in a virtual machine")
    return MemoryErrors(
        corrected=sum(read_number(each / "ce_count") for each in controllers),
        uncorrected=sum(read_number(each / "ue_count") for each in controllers),
    )


MEMORY = Source("memory", read_memory)
MEMORY_ERRORS = Source("memory-errors", read_memory_errors)


def judge_memory(memory: Memory, context: Context) -> Iterator[Finding]:
    limits, available = context.limits.host, 100 * memory.available_gib / memory.total_gib
    readings: dict[str, Reading] = {"total_gib": round(memory.total_gib, 1), "available_percent": round(available, 1)}
    if memory.total_gib < limits.min_memory_gib:
        short = f"It has {memory.total_gib:.1f} GiB of memory, and should have {limits.min_memory_gib:g}"
        yield verdict(readings, failed=[short], if_failed=Remedy.REPLACE)
    elif available < limits.min_memory_available_percent:
        yield verdict(readings, degraded=[f"Only {available:.1f}% of the memory is available"])
    else:
        yield verdict(readings)


def judge_memory_errors(errors: MemoryErrors, context: Context) -> Iterator[Finding]:
    """The counts begin at 0 with each boot, so any at all has risen, even if no agent was there to see it."""
    failed = [f"{count(errors.uncorrected, 'uncorrected memory error')} since the boot"] if errors.uncorrected else []
    readings: dict[str, Reading] = {"corrected": errors.corrected, "uncorrected": errors.uncorrected}
    yield verdict(readings, failed=failed, if_failed=Remedy.REPLACE)
