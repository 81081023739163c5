"""Measures the node-hours that consolidation saves over a day of churn, beside the idle-only autoscaler."""

from collections.abc import AsyncIterator, Sequence
from statistics import mean, quantiles

from benchmarks.consolidate.churn import day_of_churn
from benchmarks.consolidate.cluster import SimulatedCluster
from benchmarks.consolidate.day import Day, DayResult
from benchmarks.consolidate.schedulers import Scheduler, bin_packing_scores, default_scores
from benchmarks.report import BenchmarkRow

_SCHEDULERS: dict[str, Scheduler] = {"the default scheduler": default_scores, "bin packing": bin_packing_scores}
_MIN_SEEDS = 5


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    """Play one day for each seed. The result of a seed is the same every time."""
    seeds = range(1, max(repeats, _MIN_SEEDS) + 1)
    for name, scheduler in _SCHEDULERS.items():
        idle_only, packed = ([play(scheduler, seed, consolidate=on) for seed in seeds] for on in (False, True))
        saved = [1 - ours.node_hours / theirs.node_hours for ours, theirs in zip(packed, idle_only, strict=True)]
        twice = sum(day.moved_twice for day in packed)
        moves = (
            f"a day has {mean(day.moves for day in packed):.0f} moves,"
            f" {mean(day.releases for day in packed):.1f} releases,"
            f" {mean(day.defragmentations for day in packed):.1f} defragmentations and"
            f" {mean(day.failures for day in packed):.1f} that fail; {twice} pods moved twice in an hour"
        )
        yield BenchmarkRow(
            f"A day of churn with {name}, the mean of {len(seeds)} seeds",
            "fewer node-hours on every seed, and no pod moved twice in an hour",
            f"{_describe(packed)}\nsaved by seed: {', '.join(f'{share:.1%}' for share in saved)}\n{moves}",
            [
                f"idle nodes only: {_describe(idle_only)}",
                f"the pods' GPUs alone: {mean(day.used_node_hours for day in idle_only):.0f} node-hours",
            ],
            met=min(saved) > 0 and not twice,
        )


def play(scheduler: Scheduler, seed: int, *, consolidate: bool) -> DayResult:
    return Day(SimulatedCluster(scheduler, seed, consolidate=consolidate), day_of_churn(seed)).play()


def _describe(days: Sequence[DayResult]) -> str:
    waits = [seconds for day in days for seconds in day.pending_seconds]
    return (
        f"{mean(day.node_hours for day in days):.0f} node-hours, {mean(day.bought for day in days):.0f} nodes bought;"
        f" a pod is Pending for {mean(waits):.0f} s on average,"
        f" {quantiles(waits, n=20)[-1]:.0f} s at the 95th percentile and {max(waits):.0f} s at most"
    )
