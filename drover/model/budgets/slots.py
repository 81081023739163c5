"""The stored state of a group's node budget: who holds its slots, who is queued, and whether its breaker is open."""

from datetime import datetime

from drover.model.common.record_base import StoredModel
from drover.model.nodes.record import Breaker, Operation


class SlotTicket(StoredModel):
    operation: Operation
    node: str
    urgent: bool = False
    unaware: bool = False  # the operation got its slot while it was queued, and must be woken to find that out
    presumed: bool = False  # rebuilt from a claim after the ConfigMap was lost; the operation may only have been queued


class AdmittedNode(StoredModel):
    """A node that an alert is about to hold. It counts as out of service until the Node itself shows that."""

    node: str
    alert: str
    at: datetime


class NodeBudgetState(StoredModel):
    limit: int = 1  # the limit at the time when a slot was last given out
    holders: list[SlotTicket] = []
    queue: list[SlotTicket] = []  # the first gets the next slot
    admitted: list[AdmittedNode] = []
    breaker: Breaker | None = None  # while it is open

    @property
    def tickets(self) -> list[SlotTicket]:
        return [*self.holders, *self.queue]

    def has_ticket(self, operation: Operation) -> bool:
        return any(ticket.operation.key == operation.key for ticket in self.tickets)
