"""Gauges of the fleet's cost. Only the most expensive namespaces and workloads are named, to bound the series."""

from collections.abc import Iterator

from prometheus_client import Metric

from drover.metrics.exposition import OTHER, gauge
from drover.model.cluster.fleet import Fleet
from drover.model.views.costs import Bill
from drover.plan.views.costs import calculate_costs

MAX_NAMED_SERIES = 100


def cost_gauges(fleet: Fleet) -> Iterator[Metric]:
    costs = calculate_costs(fleet)
    bills = {group.name: costs.groups[group.name] for group in fleet.groups if not group.deleted}
    costs_by_group = {name: bill.known_hourly_cost for name, bill in bills.items()}
    yield gauge("group_cost_dollars_per_hour", "The cost of a group's priced nodes.", "group", costs_by_group)
    idle = {name: bill.known_idle_hourly_cost for name, bill in bills.items()}
    yield gauge("group_idle_cost_dollars_per_hour", "The cost of a group's unrequested capacity.", "group", idle)
    shares = {name: bill.idle_share for name, bill in bills.items() if bill.idle_share is not None}
    yield gauge("group_idle_ratio", "The share of a group that no pod requests, from 0 to 1.", "group", shares)
    unpriced = {name: bill.unpriced_nodes for name, bill in bills.items()}
    yield gauge("group_unpriced_nodes", "Nodes of unknown price, which the costs leave out.", "group", unpriced)
    yield from _workload_gauges(costs.total)


def _workload_gauges(bill: Bill) -> Iterator[Metric]:
    label = "workload_namespace"  # Prometheus uses `namespace` for the pod that it scrapes
    namespaces = _cap_series([((cost.namespace,), cost.known_hourly_cost) for cost in bill.namespaces])
    yield gauge("namespace_cost_dollars_per_hour", "The cost of what a namespace's pods request.", label, namespaces)
    workloads = _cap_series(
        [((cost.namespace, cost.kind, cost.name), cost.known_hourly_cost) for cost in bill.workloads]
    )
    labels = f"{label} workload_kind workload"
    yield gauge("workload_cost_dollars_per_hour", "The cost of what a workload's pods request.", labels, workloads)


def _cap_series(costs: list[tuple[tuple[str, ...], float]]) -> dict[tuple[str, ...], float]:
    """Keep the first `costs`, which are sorted highest first. Sum the rest as one series, so the total stays right."""
    costs = [(labels, cost) for labels, cost in costs if cost]
    named, rest = dict(costs[:MAX_NAMED_SERIES]), costs[MAX_NAMED_SERIES:]
    if rest:
        named[tuple(OTHER for _ in rest[0][0])] = round(sum(cost for _, cost in rest), 6)
    return named
