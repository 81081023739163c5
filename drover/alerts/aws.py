"""Parses EventBridge's EC2 events: Spot interruptions, rebalance recommendations and scheduled changes."""

import re
from contextlib import suppress
from datetime import timedelta
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field
from pydantic.alias_generators import to_camel

from drover.alerts.parsing import build_alert, parse_batch, parse_json, parse_model, unusable_alert
from drover.model.alerts import alert
from drover.model.alerts.alert import Alert, AlertSource, AlertStatus, AlertText, AlertTime, CloudNotice
from drover.model.common.errors import Code, DroverError
from drover.model.common.validation import must_match

SPOT = "EC2 Spot Instance Interruption Warning"
REBALANCE = "EC2 Instance Rebalance Recommendation"
HEALTH = "AWS Health Event"
_SPOT_NOTICE = timedelta(minutes=2)
_INSTANCE_ARN = re.compile(r"^arn:aws[-a-z]*:ec2:[-a-z0-9]*:[0-9]*:instance/")

InstanceId = Annotated[str, must_match(r"i-[-0-9a-z]{1,60}", "an instance's id")]


def _parse_mail_date(text: object) -> object:
    """Parse the dates that AWS Health writes, such as `Sun, 01 Mar 2026 10:00:00 GMT`."""
    if isinstance(text, str):
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(text)
    return text


def _strip_arn(text: object) -> object:
    """Return the instance id. AWS Health gives the id in some events, and the ARN in others."""
    return _INSTANCE_ARN.sub("", text) if isinstance(text, str) else text


class _Event(BaseModel):
    id: AlertText = ""
    kind: Annotated[AlertText, Field(alias="detail-type")]
    time: AlertTime = None
    detail: dict[str, Any]


class _Instance(BaseModel):
    id: Annotated[InstanceId, Field(alias="instance-id")]


class _HealthEvent(BaseModel, alias_generator=to_camel):
    event_arn: str
    service: AlertText
    event_type_category: AlertText
    event_type_code: AlertText
    status_code: AlertText = ""
    start_time: Annotated[AlertTime, BeforeValidator(_parse_mail_date)] = None
    affected_entities: list[Any] = Field(default_factory=list)


class _Entity(BaseModel, alias_generator=to_camel):
    entity_value: Annotated[InstanceId, BeforeValidator(_strip_arn)]
    status: AlertText = ""


def parse_alerts(body: bytes | str) -> list[Alert]:
    event = parse_model(_Event, parse_json(body))
    if event.kind in (SPOT, REBALANCE):
        return [_spot_alert(event)]
    if event.kind != HEALTH:
        return [unusable_alert(AlertSource.AWS, f"Drover does not act on the event {event.kind}.", event.id)]
    change = parse_model(_HealthEvent, event.detail)
    if (change.service, change.event_type_category) != ("EC2", "scheduledChange") or not change.affected_entities:
        cause = f"{change.event_type_code} is not a scheduled change to named EC2 instances."
        return [unusable_alert(AlertSource.AWS, cause, change.event_arn)]
    return parse_batch(change.affected_entities, partial(_maintenance_alert, change), AlertSource.AWS)


def _labels(name: str, notice: CloudNotice, instance: str) -> dict[str, str]:
    return {alert.NAME_LABEL: name, alert.NOTICE_LABEL: notice, alert.INSTANCE_ID_LABEL: instance}


def _spot_alert(event: _Event) -> Alert:
    instance = parse_model(_Instance, event.detail).id
    if event.time is None:
        raise DroverError(Code.BAD_INPUT, "`time` is missing.")
    interrupted = event.kind == SPOT
    name = "SpotInterruption" if interrupted else "RebalanceRecommendation"
    notice = CloudNotice.SPOT if interrupted else CloudNotice.REBALANCE
    return build_alert(
        source=AlertSource.AWS,
        labels=_labels(name, notice, instance),
        summary=f"AWS takes {instance} back." if interrupted else f"AWS is likely to take {instance} back.",
        id=event.id and f"{instance}/{event.id}",
        starts_at=event.time,
        deadline=event.time + _SPOT_NOTICE if interrupted else None,
    )


def _maintenance_alert(change: _HealthEvent, item: object) -> Alert:
    entity = parse_model(_Entity, item, "An affected entity")
    is_over = change.status_code.lower() == "closed" or entity.status.lower() == "resolved"
    instance = entity.entity_value
    return build_alert(
        source=AlertSource.AWS,
        status=AlertStatus.RESOLVED if is_over else AlertStatus.FIRING,
        labels=_labels(change.event_type_code, CloudNotice.MAINTENANCE, instance),
        summary=f"AWS has scheduled maintenance of {instance}.",
        # An update repeats the event's ARN. If it moves the start time, it must count as a new alert.
        id=f"{instance}/{change.start_time}/{change.event_arn}",
        deadline=change.start_time,
    )
