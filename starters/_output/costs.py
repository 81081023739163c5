"""Costs as text."""

from collections.abc import Sequence

from drover.model.common.text import dollars, percent, pluralise
from drover.model.views.costs import Bill, Spend
from starters._output.terminal import print_line, show_table

_SHOWN = 10


def format_hourly_cost(spend: Spend) -> str:
    """With a plus where only a part is known."""
    if spend.hourly_cost is None and spend.known_hourly_cost:
        return f"{dollars(spend.known_hourly_cost)}+"
    return dollars(spend.hourly_cost)


def format_bill(bill: Bill) -> str:
    if not bill.known_hourly_cost:
        cost = "unknown" if bill.hourly_cost is None else dollars(bill.hourly_cost)
        return cost if bill.idle_share is None else f"{cost}; {percent(bill.idle_share)} idle"
    idle = f"{dollars(bill.known_idle_hourly_cost)} ({percent(bill.known_idle_hourly_cost / bill.known_hourly_cost)})"
    rest = f"; and {pluralise(bill.unpriced_nodes, 'node')} of unknown price" if bill.unpriced_nodes else ""
    return f"{dollars(bill.known_hourly_cost)}, of which {idle} is idle{rest}"


def show_cost_breakdown(bill: Bill) -> None:
    """Leaves out those of which there is nothing to say: no known cost, and no GPU."""
    namespaces = [each for each in bill.namespaces if each.known_hourly_cost or each.gpus]
    workloads = [each for each in bill.workloads if each.known_hourly_cost or each.gpus]
    _show(
        ("NAMESPACE", "GPUS", "AN HOUR"),
        [(each.namespace, str(each.gpus), format_hourly_cost(each)) for each in namespaces],
    )
    _show(
        ("WORKLOAD", "PODS", "GPUS", "AN HOUR"),
        [
            (f"{it.kind} {it.namespace}/{it.name}", str(it.pods), str(it.gpus), format_hourly_cost(it))
            for it in workloads
        ],
    )


def _show(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print_line()
        show_table(columns, rows[:_SHOWN])
    if rows[_SHOWN:]:
        print_line(f"And {len(rows) - _SHOWN} more, which --json has.", "dim")
