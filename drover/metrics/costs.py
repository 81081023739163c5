"""Gauges of what the fleet costs. Namespaces and workloads have no bound, so only the dearest are named."""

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
    yield gauge(
        "group_cost_dollars_per_hour",
        "The price of a group's nodes, of those that have one.",
        "group",
        {name: bill.known_hourly_cost for name, bill in bills.items()},
    )
    yield gauge(
        "group_idle_cost_dollars_per_hour",
        "The part of that which no pod asks for.",
        "group",
        {name: bill.known_idle_hourly_cost for name, bill in bills.items()},
    )
    shares = {name: bill.idle_share for name, bill in bills.items() if bill.idle_share is not None}
    yield gauge("group_idle_ratio", "The share of a group that no pod asks for, from 0 to 1.", "group", shares)
    unpriced = {name: bill.unpriced_nodes for name, bill in bills.items()}
    yield gauge("group_unpriced_nodes", "Nodes whose price is unknown, and is in no cost.", "group", unpriced)
    yield from _by_user(costs.total)


def _by_user(bill: Bill) -> Iterator[Metric]:
    """The label is not `namespace`, which Prometheus gives to the pod that it scrapes."""
    namespaces = _dearest([((each.namespace,), each.known_hourly_cost) for each in bill.namespaces])
    yield gauge("namespace_cost_dollars_per_hour", "What a namespace's pods ask for.", "workload_namespace", namespaces)
    workloads = _dearest([((it.namespace, it.kind, it.name), it.known_hourly_cost) for it in bill.workloads])
    labels = "workload_namespace workload_kind workload"
    yield gauge("workload_cost_dollars_per_hour", "What a workload's pods ask for.", labels, workloads)


def _dearest(costs: list[tuple[tuple[str, ...], float]]) -> dict[tuple[str, ...], float]:
    """`costs` is in that order already. The rest are one series, so that the sum stays true."""
    costs = [each for each in costs if each[1]]
    named, rest = dict(costs[:MAX_NAMED_SERIES]), costs[MAX_NAMED_SERIES:]
    return named | ({(OTHER,) * len(rest[0][0]): round(sum(cost for _, cost in rest), 6)} if rest else {})
