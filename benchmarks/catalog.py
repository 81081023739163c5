"""Measures how long `drover accelerators` takes when its cache is warm."""

from statistics import median

from benchmarks.harness import BenchmarkLab, require
from benchmarks.report import BenchmarkRow, format_timings
from drover.model.common.enums import Cloud

_TARGET = 1
_RUNS_PER_REPEAT = 3  # The cached call is cheap and its timing is noisy, so it runs more often.


async def measure(bench: BenchmarkLab, repeats: int) -> list[BenchmarkRow]:
    assert bench.lab.clouds
    calls = bench.lab.clouds.emulators[Cloud.AWS].calls

    async def seconds(*, refresh: bool) -> float:
        calls.clear()
        run = await bench.drover("accelerators", "--provider", Cloud.AWS, *(["--refresh"] if refresh else []))
        require("H100" in run.output, "The catalog was not shown.")
        require(bool(calls) == refresh, "The cloud was not called." if refresh else "The cloud was called.")
        return run.seconds

    uncached = [await seconds(refresh=True) for _ in range(repeats)]
    cached = [await seconds(refresh=False) for _ in range(repeats * _RUNS_PER_REPEAT)]
    baseline = f"--refresh, from the emulated AWS: {format_timings(uncached)}"
    met = median(cached) < _TARGET
    return [
        BenchmarkRow("drover accelerators, cached", f"under {_TARGET} s", format_timings(cached), [baseline], met=met)
    ]
