"""Parsing that the sources share: JSON within limits, and batches in which one bad alert does not fail the rest."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from drover.alerts.request import BodyTooLarge
from drover.model.alerts.alert import Alert, AlertSource
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import fingerprint, shorten
from drover.model.common.validation import describe_errors

MAX_JSON_DEPTH = 32
MAX_ALERTS = 10_000

Model = TypeVar("Model", bound=BaseModel)


def parse_json(body: bytes | str, what: str = "The body") -> Any:
    """Parse leniently, so that a byte order mark, a stray byte or a raw line break does not lose an alert."""
    if isinstance(body, bytes):
        if body.startswith(b"\x1f\x8b"):
            raise DroverError(Code.BAD_INPUT, f"{what} is compressed.", "Send plain JSON.")
        body = body.decode(json.detect_encoding(body), errors="replace")
    if not body.strip():
        raise DroverError(Code.BAD_INPUT, f"{what} is empty.", "Send JSON.")
    too_deep = DroverError(Code.BAD_INPUT, f"{what} is nested more than {MAX_JSON_DEPTH} deep.")
    try:
        value = json.loads(body, strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise DroverError(Code.BAD_INPUT, f"{what} is not JSON: {shorten(str(error), 100)}.") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [item for items in children for item in items if isinstance(item, dict | list)]
        if not level:
            return value
    raise too_deep


def parse_model(model: type[Model], value: object, what: str = "The body") -> Model:
    if not isinstance(value, dict):
        raise DroverError(Code.BAD_INPUT, f"{what} is {shorten(json.dumps(value), 60)}, not an object.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise DroverError(Code.BAD_INPUT, describe_errors(model, error.errors())) from None


def build_alert(**fields: object) -> Alert:
    return parse_model(Alert, fields)


def parse_batch(items: list[Any], parse: Callable[[Any], Alert], source: AlertSource) -> list[Alert]:
    if len(items) > MAX_ALERTS:
        raise BodyTooLarge(f"There are {len(items):,} alerts.", f"Send at most {MAX_ALERTS:,} in a request.")
    alerts = []
    for item in items:
        try:
            alerts.append(parse(item))
        except DroverError as error:
            alerts.append(unusable_alert(source, error.cause, item))
    return alerts


def unusable_alert(source: AlertSource, cause: str, item: object, **known: object) -> Alert:
    """Return an alert that cannot be acted on. Its id never equals that of a usable alert for the same occurrence."""
    return build_alert(source=source, unusable=cause, id=f"unusable/{fingerprint(repr((cause, item)))}", **known)
