"""What the alert router and the automatic repair pass their activities. A new field needs a default."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from drover.model.common.notifications import Message
from drover.model.common.status import Status
from drover.model.nodes.record import NodeRef

_LONGEST_DELIVERY = 32


class CarriedOverAlert(BaseModel):
    """An alert that an earlier router had accepted when it ended."""

    carried_over: str  # its delivery then, by which its Node tells whether it took effect
    alert: Any


class AlertBatch(BaseModel):
    router: str  # tells this router's deliveries from an earlier one's
    first: int  # how many it has routed before these
    alerts: list[Any]  # as they were sent

    def deliveries(self) -> Iterator[tuple[str, Any]]:
        """Yield each alert with the name of its delivery, which stays the same however often it is routed."""
        for number, sent in enumerate(self.alerts, self.first):
            try:
                earlier = CarriedOverAlert.model_validate(sent)
            except ValidationError:
                yield f"{self.router}-{number}", sent
            else:
                yield earlier.carried_over[:_LONGEST_DELIVERY], earlier.alert


class OperationStart(BaseModel):
    """An operation that an alert calls for."""

    type: str
    id: str
    node: NodeRef
    summary: str
    input: dict[str, Any]
    once: bool = True  # else it may have run under that id before


class FollowUps(BaseModel):
    starts: list[OperationStart] = []
    messages: list[Message] = []

    def __len__(self) -> int:
        return len(self.starts) + len(self.messages)


class RoutingResult(BaseModel):
    errands: FollowUps = FollowUps()
    fates: dict[str, int] = {}
    unplaced: list[str] = []  # the latest of those that no Node has a record of


class RouterStatus(Status):
    received: int = 0
    backlog: int = 0  # of those, how many it has yet to route
    fates: dict[str, int] = {}
    unplaced: list[str] = []


class RouterState(BaseModel):
    """What the router takes into its next run."""

    inbox: list[Any] = []
    errands: FollowUps = FollowUps()
    routed: int = 0
    fates: dict[str, int] = {}
    unplaced: list[str] = []
    told_since: datetime | None = None
    told: int = 0
