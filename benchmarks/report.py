"""Formats benchmark results, and describes the machine that produced them."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from starters._output.terminal import print_line


@dataclass(frozen=True)
class BenchmarkRow:
    what: str
    target: str
    measured: str
    baselines: Sequence[str]
    met: bool


def format_timings(seconds: Sequence[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f})"


def print_row(row: BenchmarkRow) -> None:
    verdict, style = ("met", "green") if row.met else ("MISSED", "bold red")
    print_line(f"{verdict}: {' '.join(row.what.split())}", style)
    facts = [("target", row.target), ("Drover", row.measured.replace("\n", "; "))]
    facts += [*(("beside", baseline) for baseline in row.baselines), ("load", f"{os.getloadavg()[0]:.1f}")]
    for name, text in facts:
        print_line(f"  {name:8}{' '.join(text.split())}")


def describe_host() -> str:
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{_processor()}, {os.cpu_count()} logical cores, {memory:.0f} GiB, {system}; load {os.getloadavg()[0]:.1f}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    named = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(named, platform.processor() or "unknown processor")
