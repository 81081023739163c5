"""Checks the operating system's file handles, and looks for zombie and stuck processes."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, Readings, Unreadable
from drover.health.host.evaluation import build_finding, track_faults
from drover.health.host.files import FileMissing, list_dir, malformed_error, open_files, read_match, read_text
from drover.model.health.results import Remedy, State

_HANDLES = re.compile(r"([0-9]{1,20})\s+[0-9]+\s+([1-9][0-9]{0,19})")
# A process chooses its own name, brackets and all, so the name ends at the last bracket.
_STAT = re.compile(
    r"[0-9]+ \((.*)\) ([A-Za-z]) (?:[-0-9]+ ){10}([0-9]+) ([0-9]+) (?:[-0-9]+ ){6}([0-9]+)[-0-9 ]*", re.S
)
_STAT_BYTES = 2048
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd")


@dataclass(frozen=True)
class SystemStats:
    file_handles: int
    max_file_handles: int
    crash_records: int | None  # The records that earlier boots left in pstore, or None if pstore cannot be read.


@dataclass(frozen=True)
class BlockedProcess:
    """A process in uninterruptible sleep. Two readings are equal only if the process has not run between them."""

    pid: int
    name: str
    started: int
    cpu_ticks: int
    uses_gpu: bool | None  # None if its open files cannot be read.


@dataclass(frozen=True)
class ProcessStats:
    total: int
    zombies: int
    blocked: tuple[BlockedProcess, ...]


def read_system(host: Host) -> SystemStats:
    used, most = read_match(host.path("/proc/sys/fs/file-nr"), _HANDLES).groups()
    try:
        crash_records = sum(name.startswith("dmesg-") for name in list_dir(host.path("/sys/fs/pstore")))
    except Unreadable:
        crash_records = None
    return SystemStats(int(used), int(most), crash_records)


def read_processes(host: Host) -> ProcessStats:
    proc, total, zombies, blocked = host.path("/proc"), 0, 0, []
    for pid in filter(str.isdecimal, list_dir(proc)):
        try:
            text = read_text(file := proc / pid / "stat", _STAT_BYTES)
        except FileMissing:
            continue  # The process has just exited.
        if not (stat := _STAT.fullmatch(text)):
            raise malformed_error(file, text)
        name, state, user, kernel, started = stat.groups()
        total, zombies = total + 1, zombies + (state == "Z")
        if state == "D":
            blocked.append(BlockedProcess(int(pid), name, int(started), int(user) + int(kernel), _uses_gpu(proc / pid)))
    if not total:
        raise Unreadable(f"No process is listed in {proc}")
    return ProcessStats(total, zombies, tuple(blocked))


def _uses_gpu(process: Path) -> bool | None:
    """Check only the open files. Reading the maps or the command line needs a lock that a stuck process may hold."""
    with suppress(OSError):
        return any(path.startswith(_GPU_DEVICES) for path in open_files(process))
    return None


SYSTEM = CheckSource("os", read_system)
PROCESSES = CheckSource("processes", read_processes)


def evaluate_system(system: SystemStats, context: CheckContext) -> CheckFinding:
    used = 100 * system.file_handles / system.max_file_handles
    readings: Readings = {"file_handles": system.file_handles, "crash_records": system.crash_records}
    too_many = used > context.limits.host.max_file_handles_percent
    degraded = [f"{used:.0f}% of the file handles are in use"] if too_many else []
    return build_finding(readings, degraded=degraded, if_degraded=Remedy.REBOOT)


def evaluate_processes(processes: ProcessStats, context: CheckContext) -> CheckFinding:
    limits, seconds = context.limits.host, track_faults(context, processes.blocked)
    stuck = [task for task in processes.blocked if seconds[task] >= limits.process_stuck_for.total_seconds()]
    failed = [f"GPU process {task.pid} ({task.name}) is stuck in the kernel" for task in stuck if task.uses_gpu]
    degraded = [f"{processes.zombies:,} processes are zombies"] if processes.zombies > limits.max_zombies else []
    readings: Readings = {"total": processes.total, "zombies": processes.zombies, "blocked": len(seconds)}
    if not failed and (hidden := next((task for task in stuck if task.uses_gpu is None), None)):
        summary = f"Process {hidden.pid} is stuck, and its open files cannot be read"
        return CheckFinding(State.UNKNOWN, summary, readings)
    return build_finding(readings, failed=failed, degraded=degraded, if_degraded=Remedy.REBOOT)
