"""The operating system: its file handles, and processes that are dead or stuck."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import Context, Finding, Host, Source, Unreadable
from drover.health.host.files import Missing, malformed, names_in, read_match, read_text
from drover.health.host.judging import lasting, verdict
from drover.model.health.results import Reading, Remedy, State

_HANDLES = re.compile(r"([0-9]{1,20})\s+[0-9]+\s+([1-9][0-9]{0,19})")
# A process chooses its own name, brackets and all, so the name ends at the last bracket.
_STAT = re.compile(
    r"[0-9]+ \((.*)\) ([A-Za-z]) (?:[-0-9]+ ){10}([0-9]+) ([0-9]+) (?:[-0-9]+ ){6}([0-9]+)[-0-9 ]*", re.S
)
_STAT_BYTES = 2048
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd")


@dataclass(frozen=True)
class System:
    file_handles: int
    max_file_handles: int
    crash_records: int | None  # that earlier boots left in pstore; None where it cannot be read


@dataclass(frozen=True)
class Blocked:
    """A process in uninterruptible sleep. Two are equal only if it has not run in between."""

    pid: int
    name: str
    started: int
    cpu_ticks: int
    uses_gpu: bool | None  # None: we may not look


@dataclass(frozen=True)
class Processes:
    total: int
    zombies: int
    blocked: tuple[Blocked, ...]


def read_system(host: Host) -> System:
    used, most = read_match(host.path("/proc/sys/fs/file-nr"), _HANDLES).groups()
    try:
        crash_records = sum(name.startswith("dmesg-") for name in names_in(host.path("/sys/fs/pstore")))
    except Unreadable:
        crash_records = None
    return System(int(used), int(most), crash_records)


def read_processes(host: Host) -> Processes:
    proc, total, zombies, blocked = host.path("/proc"), 0, 0, []
    for pid in filter(str.isdecimal, names_in(proc)):
        try:
            text = read_text(file := proc / pid / "stat", _STAT_BYTES)
        except Missing:
            continue  # it has just ended
        if not (stat := _STAT.fullmatch(text)):
            raise malformed(file, text)
        name, state, user, kernel, started = stat.groups()
        total, zombies = total + 1, zombies + (state == "Z")
        if state == "D":
            blocked.append(Blocked(int(pid), name, int(started), int(user) + int(kernel), _uses_gpu(proc / pid)))
    if not total:
        raise Unreadable(f"No process is listed in {proc}")
    return Processes(total, zombies, tuple(blocked))


def _uses_gpu(process: Path) -> bool | None:
    """By its open files. Its maps and its command line are behind a lock that a stuck process may hold."""
    try:
        for descriptor in (process / "fd").iterdir():
            with suppress(FileNotFoundError):
                if str(descriptor.readlink()).startswith(_GPU_DEVICES):
                    return True
    except OSError:
        return None
    return False


SYSTEM = Source("os", read_system)
PROCESSES = Source("processes", read_processes)


def judge_system(system: System, context: Context) -> Iterator[Finding]:
    used = 100 * system.file_handles / system.max_file_handles
    readings: dict[str, Reading] = {"file_handles": system.file_handles, "crash_records": system.crash_records}
    many = used > context.limits.host.max_file_handles_percent
    yield verdict(
        readings, degraded=[f"{used:.0f}% of the file handles are in use"] if many else [], if_degraded=Remedy.REBOOT
    )


def judge_processes(processes: Processes, context: Context) -> Iterator[Finding]:
    limits, seconds = context.limits.host, lasting(context, processes.blocked)
    stuck = [each for each in processes.blocked if seconds[each] >= limits.process_stuck_for.total_seconds()]
    failed = [f"GPU process {each.pid} ({each.name}) is stuck in the kernel" for each in stuck if each.uses_gpu]
    degraded = [f"{processes.zombies:,} processes are zombies"] if processes.zombies > limits.max_zombies else []
    readings: dict[str, Reading] = {"total": processes.total, "zombies": processes.zombies, "blocked": len(seconds)}
    if not failed and (hidden := next((each for each in stuck if each.uses_gpu is None), None)):
        yield Finding(State.UNKNOWN, f"Process {hidden.pid} is stuck, and its open files cannot be read", readings)
    else:
        yield verdict(readings, failed=failed, degraded=degraded, if_degraded=Remedy.REBOOT)
