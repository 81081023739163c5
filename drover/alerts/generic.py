"""Parses Drover's own JSON format, with one alert or a list, and the body of the Datadog template."""

from drover.alerts import datadog
from drover.alerts.parsing import parse_batch, parse_json, parse_model
from drover.model.alerts.alert import Alert, AlertSource
from drover.model.common.errors import Code, DroverError
from drover.model.common.validation import normalise_name


def parse_alerts(body: bytes) -> list[Alert]:
    value = parse_json(body)
    return parse_batch(value, _alert, AlertSource.GENERIC) if isinstance(value, list) else [_alert(value, "The body")]


def _alert(item: object, what: str = "An alert") -> Alert:
    if isinstance(item, dict):
        if datadog.KEY in item:
            return datadog.parse_alert(item[datadog.KEY])
        # The router trusts some sources more than others, so a sender may not choose its source.
        item = {name: value for name, value in item.items() if normalise_name(name) != "source"}
        item["source"] = AlertSource.GENERIC
    alert = parse_model(Alert, item, what)
    if not (alert.node or alert.labels):
        raise DroverError(Code.BAD_INPUT, f"{what} has neither `node` nor `labels`.", f"Send {Alert.example}.")
    return alert
