"""How the alert router's state follows from its signals and its steps.

The router goes by these functions, and so does the worker that reads the history of a router which has ended.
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
_ALERTS_TOLD, _TOLD_WITHIN = 20, timedelta(minutes=10)


def router_name(first_run_id: str) -> str:
    """Return what tells one router's deliveries from another's."""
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
    state.errands.messages += [message for message in routed.errands.messages if _within_the_cap(state, message, now)]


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


def _within_the_cap(state: RouterState, message: Message, now: datetime) -> bool:
    """A storm of alerts must not become a storm of messages. The last one that is sent is reworded to say so."""
    if message.topic is not NotificationTopic.ALERT:
        return True
    if not state.told_since or now - state.told_since >= _TOLD_WITHIN:
        state.told_since, state.told = now, 0
    state.told += 1
    if state.told == _ALERTS_TOLD + 1:
        until = f"{state.told_since + _TOLD_WITHIN:%H:%M} UTC"
        message.title = f"More than {_ALERTS_TOLD} alerts: no more are told until {until}"
        message.way_out = "`drover history NODE` shows each node's."
    return state.told <= _ALERTS_TOLD + 1
