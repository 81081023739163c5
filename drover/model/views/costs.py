"""What nodes cost, and who uses them. Money is in US dollars an hour."""

from pydantic import BaseModel


class Spend(BaseModel):
    hourly_cost: float | None  # None if the price of any node is unknown
    known_hourly_cost: float  # counts only the nodes whose price is known
    unpriced_nodes: int


class NamespaceCost(Spend):
    namespace: str
    gpus: int


class WorkloadCost(NamespaceCost):
    kind: str
    name: str
    pods: int


class Bill(Spend):
    """A cost breakdown, highest first. The idle cost plus either the namespaces or the workloads gives the total."""

    nodes: int
    idle_hourly_cost: float | None
    known_idle_hourly_cost: float
    idle_share: float | None  # from 0 to 1; None where there is nothing to take a share of
    namespaces: list[NamespaceCost]
    workloads: list[WorkloadCost]


class Costs(BaseModel):
    total: Bill  # includes nodes that are in no group
    groups: dict[str, Bill]  # each node is billed once: to the group that has its pool, or else to its own group
