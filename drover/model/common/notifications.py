"""The notifications that Drover sends to webhooks."""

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
    key: str  # the same when an activity is retried, so that the message is sent once
    topic: NotificationTopic
    at: datetime
    title: str
    cause: str = ""
    way_out: str = ""
    node: str = ""
    group: str = ""
    workflow_id: str = ""  # the workflow that the message links to

    def sanitised(self) -> "Message":
        """Make each text one line, short enough for chat services. It may have come from an outside alert."""
        limits = {"title": 150, "cause": 2000, "way_out": 1000, "node": 253, "group": 253}
        return self.model_copy(update={name: shorten(printable(getattr(self, name)), limits[name]) for name in limits})


class OutgoingMessage(BaseModel):
    id: str
    message: Message
    cluster: str  # the name of the cluster's task queue
    link: str | None = None


class Notification(Request):
    letter: OutgoingMessage  # The message to deliver. The name is stored.
    webhooks: dict[str, timedelta]  # how long to retry each webhook, by its name (never its URL)


class DeliveryInput(BaseModel):
    letter: OutgoingMessage  # The message to deliver. The name is stored.
    webhook: str
