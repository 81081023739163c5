"""Prometheus Alertmanager's webhook. One request holds a whole group, and each alert has its own status."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, Field

from drover.alerts.bodies import alert_of, as_json, as_model, each_of, unusable
from drover.model.alerts.alert import Alert, Line, Moment, Source
from drover.model.common.text import count


class Group(BaseModel):
    alerts: list[Any]
    key: Annotated[Line | None, Field(alias="groupKey")] = None
    cut: Annotated[int | None, Field(alias="truncatedAlerts")] = None


class Member(BaseModel):
    status: str
    labels: dict[str, Any]
    annotations: dict[str, Any] | None = None
    fingerprint: Line | None = None
    starts_at: Annotated[Moment, Field(alias="startsAt")] = None

    def annotation(self, *names: str) -> str:
        texts = ((self.annotations or {}).get(name) for name in names)
        return next((text for text in texts if text and isinstance(text, str)), "")

    def as_alert(self, source: Source) -> Alert:
        return alert_of(
            source=source,
            status=self.status,
            labels=self.labels,
            summary=self.annotation("summary", "description", "message"),
            # The fingerprint is of the labels alone: it comes back with each new occurrence.
            id=self.fingerprint and f"{self.fingerprint}/{self.starts_at.isoformat() if self.starts_at else ''}",
            starts_at=self.starts_at,
        )


def read(body: bytes) -> list[Alert]:
    return read_group(body, Source.ALERTMANAGER, lambda member: member.as_alert(Source.ALERTMANAGER))


def read_group(body: bytes, source: Source, convert: Callable[[Member], Alert]) -> list[Alert]:
    group = as_model(Group, as_json(body))
    alerts = each_of(group.alerts, lambda item: convert(as_model(Member, item, "An alert")), source)
    if group.cut:
        cause = f"The sender left {count(group.cut, 'alert')} out. Lift its limit on the alerts in a message."
        alerts.append(unusable(source, cause, group.key))
    return alerts
