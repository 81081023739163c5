"""What nodes cost, and who uses them. Money is in US dollars an hour."""

from pydantic import BaseModel


class Spend(BaseModel):
    hourly_cost: float | None  # None unless the price of each of its nodes is known
    known_hourly_cost: float  # on the nodes whose price is known
    unpriced_nodes: int


class NamespaceCost(Spend):
    namespace: str
    gpus: int


class WorkloadCost(NamespaceCost):
    kind: str
    name: str
    pods: int


class Bill(Spend):
    """Its namespaces and its idle part add up to the whole, as do its workloads and that part. Dearest first."""

    nodes: int
    idle_hourly_cost: float | None
    known_idle_hourly_cost: float
    idle_share: float | None  # from 0 to 1; None where there is nothing to take a share of
    namespaces: list[NamespaceCost]
    workloads: list[WorkloadCost]


class Costs(BaseModel):
    total: Bill  # of all nodes, those of no group too
    groups: dict[str, Bill]  # a node is on one bill: that of the group which has its pool, or else of its own
