"""Measures how long `drover --help` takes."""

import sys
from pathlib import Path
from statistics import median

from benchmarks.harness import DROVER, BenchmarkLab, require, run_timed
from benchmarks.report import BenchmarkRow, format_timings

_TARGET = 0.4
_RUNS_PER_REPEAT = 3  # The runs are cheap and their timing is noisy, so there are more of them.


async def measure(bench: BenchmarkLab, repeats: int) -> list[BenchmarkRow]:
    async def times(*command: str | Path, prints: str) -> list[float]:
        """Time the command, leaving out the first run, which fills the caches."""
        runs = [await run_timed(*command, env=bench.lab.environment()) for _ in range(1 + repeats * _RUNS_PER_REPEAT)]
        require(all(prints in run.output for run in runs), f"{command[0]} did not print its help.")
        return [run.seconds for run in runs[1:]]

    drover = await times(DROVER, "--help", prints="recall")
    kubectl = await times(bench.lab.kubectl, "drain", "--help", prints="--ignore-daemonsets")
    python = await times(sys.executable, "-c", "pass", prints="")
    return [
        BenchmarkRow(
            "drover --help",
            f"under {_TARGET} s",
            format_timings(drover),
            [f"kubectl drain --help: {format_timings(kubectl)}", f"python -c pass: {format_timings(python)}"],
            met=median(drover) < _TARGET,
        )
    ]
