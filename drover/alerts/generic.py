"""Drover's own JSON, one alert or a list; and the body of the Datadog template."""

from drover.alerts import datadog
from drover.alerts.bodies import as_json, as_model, each_of
from drover.model.alerts.alert import Alert, Source
from drover.model.common.errors import Code, DroverError
from drover.model.common.validation import letters


def read(body: bytes) -> list[Alert]:
    value = as_json(body)
    return each_of(value, _alert, Source.GENERIC) if isinstance(value, list) else [_alert(value, "The body")]


def _alert(item: object, what: str = "An alert") -> Alert:
    if isinstance(item, dict):
        if datadog.KEY in item:
            return datadog.read(item[datadog.KEY])
        # The router trusts some sources more than others, so none is the sender's to claim.
        item = {name: value for name, value in item.items() if letters(name) != "source"} | {"source": Source.GENERIC}
    alert = as_model(Alert, item, what)
    if not (alert.node or alert.labels):
        raise DroverError(Code.BAD_INPUT, f"{what} has neither `node` nor `labels`.", f"Send {Alert.example}.")
    return alert
