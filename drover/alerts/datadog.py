"""What `deploy/datadog-webhook.json` makes of a monitor's notification."""

from itertools import islice

from pydantic import BaseModel

from drover.alerts.bodies import alert_of, as_model, unusable
from drover.model.alerts.alert import MOST_LABELS, NAME, Alert, AlertStatus, Line, Source
from drover.model.common.validation import letters

KEY = "datadog"
_FIRING = ("triggered", "retriggered", "renotify")
_WARNING = ("warn", "rewarn")
_FIRST = ("severity", "remedy", "node", "kube_node", "xid", "err_code")  # a host may have more tags than are kept


class _Notification(BaseModel, coerce_numbers_to_str=True):
    cycle: Line
    transition: Line
    type: Line = ""
    monitor: Line = ""
    title: Line = ""
    host: Line = ""
    scope: str = ""
    tags: str = ""


def read(item: object) -> Alert:
    told = as_model(_Notification, item, f"`{KEY}`")
    transition, labels = letters(told.transition), _labels(told)
    if transition not in (*_FIRING, *_WARNING, "recovered"):
        cause = f"Datadog's transition {told.transition!r} says nothing of a node."
        return unusable(Source.GENERIC, cause, told.cycle, labels=labels)
    # A monitor has the same tags at its warning threshold, and the same cycle when it then passes the critical one.
    if transition in _WARNING or (transition == "renotify" and told.type != "error"):
        return unusable(Source.GENERIC, "Datadog's monitor only warns.", told.cycle, labels=labels)
    return alert_of(
        source=Source.GENERIC,
        status=AlertStatus.FIRING if transition in _FIRING else AlertStatus.RESOLVED,
        node=labels.get("kube_node"),
        labels=labels,
        summary=told.title,
        id=told.cycle and f"{KEY}/{told.cycle}/{','.join(sorted(map(str.strip, told.scope.split(','))))}",
    )


def _labels(told: _Notification) -> dict[str, str]:
    """The scope says what alerted, so it wins over a tag of the same name."""
    tags = _pairs(told.tags)
    labels = {NAME: f"Datadog monitor {told.monitor}".strip()} | ({"hostname": told.host} if told.host else {})
    labels |= {name: tags[name] for name in (NAME, *_FIRST) if name in tags} | _pairs(told.scope)
    labels |= {name: value for name, value in tags.items() if name not in labels}
    return dict(islice(labels.items(), MOST_LABELS))


def _pairs(text: str) -> dict[str, str]:
    tags = (tag.strip().partition(":") for tag in text.split(","))
    return {name: value for name, _, value in tags if name and value}
