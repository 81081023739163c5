"""What `deploy/datadog-webhook.json` makes of a monitor's notification."""

from itertools import islice

from pydantic import BaseModel

from drover.alerts.parsing import build_alert, parse_model, unusable_alert
from drover.model.alerts.alert import MAX_LABELS, NAME_LABEL, Alert, AlertSource, AlertStatus, AlertText
from drover.model.common.validation import normalise_name

KEY = "datadog"
_FIRING = ("triggered", "retriggered", "renotify")
_WARNING = ("warn", "rewarn")
_FIRST = ("severity", "remedy", "node", "kube_node", "xid", "err_code")  # a host may have more tags than are kept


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
    told = parse_model(_Notification, item, f"`{KEY}`")
    transition, labels = normalise_name(told.transition), _labels(told)
    if transition not in (*_FIRING, *_WARNING, "recovered"):
        cause = f"Datadog's transition {told.transition!r} says nothing of a node."
        return unusable_alert(AlertSource.GENERIC, cause, told.cycle, labels=labels)
    # A monitor has the same tags at its warning threshold, and the same cycle when it then passes the critical one.
    if transition in _WARNING or (transition == "renotify" and told.type != "error"):
        return unusable_alert(AlertSource.GENERIC, "Datadog's monitor only warns.", told.cycle, labels=labels)
    return build_alert(
        source=AlertSource.GENERIC,
        status=AlertStatus.FIRING if transition in _FIRING else AlertStatus.RESOLVED,
        node=labels.get("kube_node"),
        labels=labels,
        summary=told.title,
        id=told.cycle and f"{KEY}/{told.cycle}/{','.join(sorted(map(str.strip, told.scope.split(','))))}",
    )


def _labels(told: _Notification) -> dict[str, str]:
    """The scope says what alerted, so it wins over a tag of the same name."""
    tags = _pairs(told.tags)
    labels = {NAME_LABEL: f"Datadog monitor {told.monitor}".strip()} | ({"hostname": told.host} if told.host else {})
    labels |= {name: tags[name] for name in (NAME_LABEL, *_FIRST) if name in tags} | _pairs(told.scope)
    labels |= {name: value for name, value in tags.items() if name not in labels}
    return dict(islice(labels.items(), MAX_LABELS))


def _pairs(text: str) -> dict[str, str]:
    tags = (tag.strip().partition(":") for tag in text.split(","))
    return {name: value for name, _, value in tags if name and value}
