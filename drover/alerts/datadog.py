"""Parses a Datadog monitor's notification, in the format of `deploy/datadog-webhook.json`."""

from itertools import islice

from pydantic import BaseModel

from drover.alerts.parsing import build_alert, parse_model, unusable_alert
from drover.model.alerts.alert import MAX_LABELS, NAME_LABEL, Alert, AlertSource, AlertStatus, AlertText
from drover.model.common.validation import normalise_name

KEY = "datadog"
_FIRING = ("triggered", "retriggered", "renotify")
_WARNING = ("warn", "rewarn")
_KEPT_FIRST = ("severity", "remedy", "node", "kube_node", "xid", "err_code")


class _Notification(BaseModel, coerce_numbers_to_str=True):
    cycle: AlertText
    transition: AlertText
    type: AlertText = ""
    monitor: AlertText = ""
    title: AlertText = ""
    host: AlertText = ""
    scope: str = ""
    tags: str = ""


def parse_alert(item: object) -> Alert:
    event = parse_model(_Notification, item, f"`{KEY}`")
    transition, labels = normalise_name(event.transition), _labels(event)
    if transition not in (*_FIRING, *_WARNING, "recovered"):
        cause = f"Datadog's transition {event.transition!r} says nothing of a node."
        return unusable_alert(AlertSource.GENERIC, cause, event.cycle, labels=labels)
    # A monitor has the same tags at its warning threshold, and the same cycle when it then passes the critical one.
    if transition in _WARNING or (transition == "renotify" and event.type != "error"):
        return unusable_alert(AlertSource.GENERIC, "Datadog's monitor only warns.", event.cycle, labels=labels)
    return build_alert(
        source=AlertSource.GENERIC,
        status=AlertStatus.FIRING if transition in _FIRING else AlertStatus.RESOLVED,
        node=labels.get("kube_node"),
        labels=labels,
        summary=event.title,
        id=event.cycle and f"{KEY}/{event.cycle}/{','.join(sorted(map(str.strip, event.scope.split(','))))}",
    )


def _labels(event: _Notification) -> dict[str, str]:
    """Return at most `MAX_LABELS` labels. The scope and the tags that Drover reads are kept first.

    The scope says what alerted, so it overrides a tag of the same name.
    """
    tags = _parse_tags(event.tags)
    labels = {NAME_LABEL: f"Datadog monitor {event.monitor}".strip()} | ({"hostname": event.host} if event.host else {})
    labels |= {name: tags[name] for name in (NAME_LABEL, *_KEPT_FIRST) if name in tags} | _parse_tags(event.scope)
    labels |= {name: value for name, value in tags.items() if name not in labels}
    return dict(islice(labels.items(), MAX_LABELS))


def _parse_tags(text: str) -> dict[str, str]:
    tags = (tag.strip().partition(":") for tag in text.split(","))
    return {name: value for name, _, value in tags if name and value}
