"""Derives the alert router's state from its signals and its activities' results.

The router uses these functions, and so does the worker that recovers an ended router's work from its history.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from drover.model.alerts.alert import MAX_ALERTS_PER_SIGNAL, MAX_BYTES_PER_SIGNAL, Alert
from drover.model.alerts.payloads import AlertBatch, CarriedOverAlert, RouterState, RoutingResult
from drover.model.common.errors import DroverError
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.requests import UnreadablePayload

MAX_UNPLACED_KEPT = 20
_MAX_NOTIFICATIONS, _NOTIFICATION_WINDOW = 20, timedelta(minutes=10)


def router_name(first_run_id: str) -> str:
    """Return the prefix that distinguishes this router's delivery ids from another router's."""
    return first_run_id[-8:]


def alerts_in_signal(arguments: Sequence[Any]) -> list[Any]:
    """Return what a signal with those arguments adds to the inbox, whatever they are."""
    alerts: list[Any] = []
    for sent in arguments or [{"unusable": "The signal has no payload"}]:
        if isinstance(sent, UnreadablePayload):
            sent = {"unusable": f"The payload is not JSON: {sent.why}"}
        alerts.extend(sent if isinstance(sent, list) else [sent])
    return alerts


def next_batch(inbox: Iterable[Any]) -> list[Any]:
    """Return as many of the first alerts as fit a payload."""
    alerts = list(islice(inbox, MAX_ALERTS_PER_SIGNAL))
    while len(alerts) > 1 and len(json.dumps(alerts, default=str)) > MAX_BYTES_PER_SIGNAL:
        del alerts[len(alerts) // 2 :]
    return alerts


def record_routing_result(state: RouterState, alerts: int, routed: RoutingResult, now: datetime) -> None:
    state.routed += alerts
    state.fates = dict(Counter(state.fates) + Counter(routed.fates))
    state.unplaced = [*state.unplaced, *routed.unplaced][-MAX_UNPLACED_KEPT:]
    state.errands.starts += routed.errands.starts
    for message in routed.errands.messages:
        _queue_notification(state, message, now)


def wrap_for_next_router(unrouted: AlertBatch) -> list[dict[str, Any]]:
    """Wrap an ended router's alerts for the next one. Each is parsed, which cuts it to a size that any signal takes."""
    wrapped = []
    for delivery, sent in unrouted.deliveries():
        try:
            alert = Alert.parse(sent)
        except DroverError as error:
            alert = Alert(unusable=error.cause)
        wrapped.append(CarriedOverAlert(carried_over=delivery, alert=alert.to_payload()).model_dump())
    return wrapped


def _queue_notification(state: RouterState, message: Message, now: datetime) -> None:
    """Queue the message, subject to a rate limit on alerts. The last message that is sent announces the limit."""
    if message.topic is NotificationTopic.ALERT:
        if not state.told_since or now - state.told_since >= _NOTIFICATION_WINDOW:
            state.told_since, state.told = now, 0
        state.told += 1
        if state.told > _MAX_NOTIFICATIONS + 1:
            return
        if state.told > _MAX_NOTIFICATIONS:
            until = f"{state.told_since + _NOTIFICATION_WINDOW:%H:%M} UTC"
            message.title = f"More than {_MAX_NOTIFICATIONS} alerts: no more are sent until {until}"
            message.way_out = "Run `drover history NODE` to see a node's alerts."
    state.errands.messages.append(message)
