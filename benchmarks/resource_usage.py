"""Measures the memory and CPU time that a lab's processes use."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_BY_COMMAND = {
    "kube-apiserver": "API server",
    "kube-controller-manager": "controllers",
    "kube-scheduler": "controllers",
    "etcd": "etcd",
    "temporal": "Temporal",
    "starters.worker": "worker",
    "drover.lab.machines": "machines",
}


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    peak = next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)
    return float(peak or psutil.Process(pid).memory_info().rss) / 1e6


@contextmanager
def measuring_cpu_time() -> Iterator[dict[str, float]]:
    """Yield a dict that is filled on exit with the CPU seconds that each process used, busiest first."""
    used: dict[str, float] = {}
    before = _seconds_so_far()
    yield used
    used |= (_seconds_so_far() - before).most_common()


def format_cpu_time(used: dict[str, float]) -> str:
    return ", ".join(f"{name} {seconds:.1f} s" for name, seconds in used.items() if seconds >= 0.05)


def _seconds_so_far() -> Counter[str]:
    own = psutil.Process().cpu_times()
    seconds = Counter({"benchmark": own.user + own.system, "command": own.children_user + own.children_system})
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            args, times = [Path(arg).name for arg in child.cmdline()[:3]], child.cpu_times()
            seconds.update({_BY_COMMAND[arg]: times.user + times.system for arg in args if arg in _BY_COMMAND})
    return seconds
