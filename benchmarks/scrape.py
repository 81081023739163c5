"""Measures how long a worker takes to render its gauges for a large fleet, which is the whole cost of a scrape."""

from datetime import UTC, datetime
from statistics import median

from benchmarks.cost import NODES, build_large_fleet, time_call
from benchmarks.harness import require
from benchmarks.report import BenchmarkRow, format_timings
from drover.metrics.exposition import render_metrics
from drover.metrics.fleet import fleet_gauges
from drover.model.budgets.rules import BudgetRules
from drover.plan.views.nodes import describe_node

_TARGET = 1


async def measure(repeats: int) -> list[BenchmarkRow]:
    fleet = build_large_fleet()

    def scrape() -> list[str]:
        return render_metrics(fleet_gauges(fleet, BudgetRules(), {}, datetime.now(UTC))).decode().splitlines()

    series = [line for line in scrape() if not line.startswith("#")]
    counted = sum(float(line.split()[-1]) for line in series if line.startswith("drover_nodes{"))
    require(counted == NODES, "The gauges miss some nodes.")
    drover = [time_call(scrape) for _ in range(repeats)]
    listing = [time_call(lambda: [describe_node(fleet, node) for node in fleet.nodes]) for _ in range(repeats)]
    what = f"A scrape's {len(series):,} gauges, of {NODES:,} nodes with {len(list(fleet.pods)):,} pods"
    baseline = f"working out the rows of `drover nodes`: {format_timings(listing)}"
    return [BenchmarkRow(what, f"under {_TARGET} s", format_timings(drover), [baseline], met=median(drover) < _TARGET)]
