"""The alert router's state and its activities' inputs and results. A new field needs a default."""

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

    carried_over: str  # The original delivery id, by which the Node's record shows whether the alert took effect.
    alert: Any


class AlertBatch(BaseModel):
    router: str  # Distinguishes this router's delivery ids from an earlier router's.
    first: int  # How many alerts the router has routed before this batch.
    alerts: list[Any]  # The payloads as they were sent, not yet validated.

    def deliveries(self) -> Iterator[tuple[str, Any]]:
        """Yield each alert with its delivery id, which stays the same however often the alert is routed."""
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
    once: bool = True  # If False, the workflow id may have been used before.


class FollowUps(BaseModel):
    starts: list[OperationStart] = []
    messages: list[Message] = []

    def __len__(self) -> int:
        return len(self.starts) + len(self.messages)


class RoutingResult(BaseModel):
    errands: FollowUps = FollowUps()  # The follow-up work. The name is stored.
    fates: dict[str, int] = {}  # The number of alerts for each `AlertOutcome` and `SkipReason`.
    unplaced: list[str] = []  # Describes the latest alerts that were recorded on no Node.


class RouterStatus(Status):
    received: int = 0
    backlog: int = 0  # How many of the received alerts are not yet routed.
    fates: dict[str, int] = {}
    unplaced: list[str] = []


class RouterState(BaseModel):
    """What the router carries through a continue-as-new."""

    inbox: list[Any] = []
    errands: FollowUps = FollowUps()  # The follow-up work. The name is stored.
    routed: int = 0
    fates: dict[str, int] = {}
    unplaced: list[str] = []
    told_since: datetime | None = None  # When the current window of the notification rate limit began.
    told: int = 0  # The number of notifications in that window.
