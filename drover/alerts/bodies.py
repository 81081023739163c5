"""What the sources share: JSON within limits, and a batch that one bad alert does not spoil."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from drover.alerts.delivery import TooLarge
from drover.model.alerts.alert import Alert, Source
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import fingerprint, shorten
from drover.model.common.validation import explain

DEEPEST = 32
MOST_ALERTS = 10_000

Model = TypeVar("Model", bound=BaseModel)


def as_json(body: bytes | str, what: str = "The body") -> Any:
    """A byte order mark, a stray byte or a raw line break in a text is no reason to leave a node broken."""
    if isinstance(body, bytes):
        if body.startswith(b"\x1f\x8b"):
            raise DroverError(Code.BAD_INPUT, f"{what} is compressed.", "Send plain JSON.")
        body = body.decode(json.detect_encoding(body), errors="replace")
    if not body.strip():
        raise DroverError(Code.BAD_INPUT, f"{what} is empty.", "Send JSON.")
    too_deep = DroverError(Code.BAD_INPUT, f"{what} is nested more than {DEEPEST} deep.")
    try:
        value = json.loads(body, strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise DroverError(Code.BAD_INPUT, f"{what} is not JSON: {shorten(str(error), 100)}.") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return value
    raise too_deep


def as_model(model: type[Model], value: object, what: str = "The body") -> Model:
    if not isinstance(value, dict):
        raise DroverError(Code.BAD_INPUT, f"{what} is {shorten(json.dumps(value), 60)}, not an object.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise DroverError(Code.BAD_INPUT, explain(model, error.errors())) from None


def alert_of(**fields: object) -> Alert:
    return as_model(Alert, fields)


def each_of(items: list[Any], read: Callable[[Any], Alert], source: Source) -> list[Alert]:
    if len(items) > MOST_ALERTS:
        raise TooLarge(f"There are {len(items):,} alerts.", f"Send at most {MOST_ALERTS:,} in a request.")
    alerts = []
    for item in items:
        try:
            alerts.append(read(item))
        except DroverError as error:
            alerts.append(unusable(source, error.cause, item))
    return alerts


def unusable(source: Source, cause: str, item: object, **known: object) -> Alert:
    """Its id is its own, so that it never passes for a usable alert of the same occurrence."""
    return alert_of(source=source, unusable=cause, id=f"unusable/{fingerprint(repr((cause, item)))}", **known)
