"""Parses Prometheus Alertmanager's webhook. One request holds a group of alerts, each with its own status."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, Field

from drover.alerts.parsing import build_alert, parse_batch, parse_json, parse_model, unusable_alert
from drover.model.alerts.alert import Alert, AlertSource, AlertText, AlertTime
from drover.model.common.text import pluralise


class AlertmanagerPayload(BaseModel):
    alerts: list[Any]
    key: Annotated[AlertText | None, Field(alias="groupKey")] = None
    truncated: Annotated[int | None, Field(alias="truncatedAlerts")] = None


class AlertmanagerAlert(BaseModel):
    status: str
    labels: dict[str, Any]
    annotations: dict[str, Any] | None = None
    fingerprint: AlertText | None = None
    starts_at: Annotated[AlertTime, Field(alias="startsAt")] = None

    def annotation(self, *names: str) -> str:
        texts = ((self.annotations or {}).get(name) for name in names)
        return next((text for text in texts if text and isinstance(text, str)), "")

    def as_alert(self, source: AlertSource) -> Alert:
        return build_alert(
            source=source,
            status=self.status,
            labels=self.labels,
            summary=self.annotation("summary", "description", "message"),
            # The fingerprint covers only the labels, so it is the same for every occurrence.
            id=self.fingerprint and f"{self.fingerprint}/{self.starts_at.isoformat() if self.starts_at else ''}",
            starts_at=self.starts_at,
        )


def parse_alerts(body: bytes) -> list[Alert]:
    return parse_alert_group(body, AlertSource.ALERTMANAGER, lambda member: member.as_alert(AlertSource.ALERTMANAGER))


def parse_alert_group(body: bytes, source: AlertSource, convert: Callable[[AlertmanagerAlert], Alert]) -> list[Alert]:
    group = parse_model(AlertmanagerPayload, parse_json(body))
    alerts = parse_batch(group.alerts, lambda item: convert(parse_model(AlertmanagerAlert, item, "An alert")), source)
    if group.truncated:
        cause = f"The sender left {pluralise(group.truncated, 'alert')} out. Lift its limit on the alerts in a message."
        alerts.append(unusable_alert(source, cause, group.key))
    return alerts
