"""What Drover tells people."""

from datetime import datetime, timedelta
from enum import StrEnum

from pydantic import BaseModel

from drover.model.common.requests import Request
from drover.model.common.text import printable, shorten


class NotificationTopic(StrEnum):
    ALERT = "alert"
    REPAIR_STARTED = "repair-started"
    REPAIR_ENDED = "repair-ended"
    NEEDS_PERSON = "needs-person"
    DRAIN_BLOCKED = "drain-blocked"
    RECALL_OVERDUE = "recall-overdue"
    APPROVAL_WAITS = "approval-waits"
    BREAKER_OPEN = "breaker-open"


class Message(BaseModel):
    key: str  # the same for a repeated step, so that it is sent once
    topic: NotificationTopic
    at: datetime
    title: str
    cause: str = ""
    way_out: str = ""
    node: str = ""
    group: str = ""
    workflow_id: str = ""  # what the link leads to

    def sanitised(self) -> "Message":
        """Its words may be an alert's: each becomes one line, of a length that chat services take."""
        most = {"title": 150, "cause": 2000, "way_out": 1000, "node": 253, "group": 253}
        return self.model_copy(update={name: shorten(printable(getattr(self, name)), most[name]) for name in most})


class OutgoingMessage(BaseModel):
    """A message, as it leaves."""

    id: str
    message: Message
    cluster: str  # its task queue
    link: str | None = None


class Notification(Request):
    letter: OutgoingMessage
    webhooks: dict[str, timedelta]  # by name, never by URL: for how long each is tried


class DeliveryInput(BaseModel):
    letter: OutgoingMessage
    webhook: str
