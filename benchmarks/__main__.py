import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

import typer

from benchmarks import (
    alerts,
    assist,
    autoscale,
    autoscale_planning,
    catalog,
    cost,
    evict,
    evict_fleet,
    fleet_views,
    graceful,
    idle_agent,
    jobs,
    large_fleet,
    recovery,
    scale,
    scrape,
    startup,
    sweep,
    traffic,
)
from benchmarks.consolidate import measure as consolidate
from benchmarks.defrag import measure as defrag
from benchmarks.harness import BenchmarkLab, running_benchmark_lab
from benchmarks.report import BenchmarkRow, describe_host, print_row
from drover.model.common.errors import Code, DroverError
from starters._output.terminal import err, print_line
from starters._support.run import run
from starters.lab import announce_download

# A long benchmark yields each row as soon as it is measured.
Rows = Awaitable[list[BenchmarkRow]] | AsyncIterator[BenchmarkRow]

_SHARED_LAB: dict[str, Callable[[BenchmarkLab, int], Rows]] = {
    "graceful": graceful.measure,
    "evict": evict.measure,
    "jobs": jobs.measure,
    "recovery": recovery.measure,
    "scale": scale.measure,
    "autoscale": autoscale.measure,
    "startup": startup.measure,
    "catalog": catalog.measure,
}
# These need no lab, or start their own.
_STANDALONE: dict[str, Callable[[int], Rows]] = {
    "deciding": autoscale_planning.measure,
    "defrag": defrag.measure,
    "consolidate": consolidate.measure,
    "cost": cost.measure,
    "scrape": scrape.measure,
    "agent": idle_agent.measure,
    "traffic": traffic.measure,
    "assist": assist.measure,
    "looking": fleet_views.measure,
    "alerts": alerts.measure,
    "sweep": sweep.measure,
    "evict-fleet": evict_fleet.measure,
    "large-fleet": large_fleet.measure,
}
_BENCHMARKS = [*_SHARED_LAB, *_STANDALONE]


def benchmarks(
    names: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(_BENCHMARKS)}. Default: all.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="How many times to run Drover and each baseline.")] = 3,
) -> None:
    """Measure Drover against its targets in a new lab. Exits 1 if a target is missed."""
    if unknown := [name for name in names or () if name not in _BENCHMARKS]:
        raise DroverError(Code.BAD_INPUT, f"No benchmark is called {unknown[0]}.", f"Use {', '.join(_BENCHMARKS)}.")
    announce_download()
    hardware = describe_host()
    rows = asyncio.run(_measure(names or _BENCHMARKS, repeats))
    print_line(f"Median (range) of {repeats} runs, more for --help. Commands are timed from start to exit.")
    print_line(f"{hardware} at the start.")
    raise typer.Exit(0 if all(row.met for row in rows) else 1)


async def _measure(names: list[str], repeats: int) -> list[BenchmarkRow]:
    rows = []
    if sharing := [name for name in names if name in _SHARED_LAB]:
        async with running_benchmark_lab() as bench:
            for name in sharing:
                rows += await _print_rows(name, _SHARED_LAB[name](bench, repeats))
    for name in (name for name in names if name in _STANDALONE):
        rows += await _print_rows(name, _STANDALONE[name](repeats))
    return rows


async def _print_rows(name: str, pending_rows: Rows) -> list[BenchmarkRow]:
    print_line(f"Measuring {name}", "dim", err)
    began, rows = time.monotonic(), []
    async for row in _iterate(pending_rows):
        print_row(row)
        rows.append(row)
    print_line(f"{name} took {time.monotonic() - began:.0f} s", "dim", err)
    return rows


async def _iterate(rows: Rows) -> AsyncIterator[BenchmarkRow]:
    if isinstance(rows, AsyncIterator):
        async for row in rows:
            yield row
    else:
        for row in await rows:
            yield row


if __name__ == "__main__":
    run(benchmarks)
