"""How long a worker takes to write its gauges for a large fleet, which is all that a scrape costs."""

from datetime import UTC, datetime
from statistics import median

from benchmarks.cost import NODES, large_fleet, seconds_of
from benchmarks.report import Row, spread
from benchmarks.rig import require
from drover.metrics.exposition import as_text
from drover.metrics.fleet import fleet_gauges
from drover.model.budgets.rules import BudgetRules
from drover.plan.views.nodes import describe

_TARGET = 1


async def measure(repeats: int) -> list[Row]:
    fleet = large_fleet()

    def scrape() -> list[str]:
        return as_text(fleet_gauges(fleet, BudgetRules(), {}, datetime.now(UTC))).decode().splitlines()

    series = [line for line in scrape() if not line.startswith("#")]
    counted = sum(float(line.split()[-1]) for line in series if line.startswith("drover_nodes{"))
    require(counted == NODES, "The gauges miss some nodes.")
    ours = [seconds_of(scrape) for _ in range(repeats)]
    listing = [seconds_of(lambda: [describe(fleet, node) for node in fleet.nodes]) for _ in range(repeats)]
    what = f"A scrape's {len(series):,} gauges, of {NODES:,} nodes with {len(list(fleet.pods)):,} pods"
    baseline = f"working out the rows of `drover nodes`: {spread(listing)}"
    return [Row(what, f"under {_TARGET} s", spread(ours), [baseline], met=median(ours) < _TARGET)]
