"""Who holds a place in a group's budget, who waits for one, and whether its breaker is open."""

from datetime import datetime

from drover.model.common.record_base import StoredModel
from drover.model.nodes.record import Breaker, Operation


class SlotTicket(StoredModel):
    operation: Operation
    node: str
    urgent: bool = False
    unaware: bool = False  # it got its slot while it was waiting, and has not come for it yet
    presumed: bool = False  # from its claim, when the ConfigMap was missing: it may only have been in the queue


class AdmittedNode(StoredModel):
    """A node that an alert is about to hold. It counts as out of service until the Node itself shows that."""

    node: str
    alert: str
    at: datetime


class NodeBudgetState(StoredModel):
    limit: int = 1  # when a slot was last given out
    holders: list[SlotTicket] = []
    queue: list[SlotTicket] = []  # in the order of service
    admitted: list[AdmittedNode] = []
    breaker: Breaker | None = None  # while it is open

    @property
    def tickets(self) -> list[SlotTicket]:
        return [*self.holders, *self.queue]

    def has_ticket(self, operation: Operation) -> bool:
        return any(ticket.operation.key == operation.key for ticket in self.tickets)
