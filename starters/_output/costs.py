"""Formats and prints costs."""

from drover.model.common.text import dollars, percent, pluralise
from drover.model.views.costs import Bill, Spend
from starters._output.terminal import show_first_rows

_SHOWN = 10


def format_hourly_cost(spend: Spend) -> str:
    """Format the cost, with a trailing plus if only part of it is known."""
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
    """Print the cost by namespace and by workload, leaving out those with no known cost and no GPU."""
    namespaces = [
        (cost.namespace, str(cost.gpus), format_hourly_cost(cost))
        for cost in bill.namespaces
        if cost.known_hourly_cost or cost.gpus
    ]
    workloads = [
        (f"{cost.kind} {cost.namespace}/{cost.name}", str(cost.pods), str(cost.gpus), format_hourly_cost(cost))
        for cost in bill.workloads
        if cost.known_hourly_cost or cost.gpus
    ]
    show_first_rows(("NAMESPACE", "GPUS", "AN HOUR"), namespaces, _SHOWN)
    show_first_rows(("WORKLOAD", "PODS", "GPUS", "AN HOUR"), workloads, _SHOWN)
