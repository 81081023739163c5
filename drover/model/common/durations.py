"""Durations as operators write them: `90s`, `30m`, `1h30m`, `2d`."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer
from pydantic.json_schema import GenerateJsonSchema

MAX_DURATION = timedelta(days=30)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ms|[dhms]) ?")


def parse_duration(value: object) -> timedelta:
    """Parse a duration. A JSON or YAML number is seconds, but text needs a unit, because `30` could mean minutes."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif isinstance(value, str) and 0 < len(text := value.strip().lower()) <= 40 and not _PART.sub("", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    else:
        raise ValueError(f"{str(value)[:40]!r} is not a duration such as 90s, 30m or 1h30m")
    if not 0.001 <= seconds <= MAX_DURATION.total_seconds():
        raise ValueError(f"must be more than 0 and at most {MAX_DURATION.days}d")
    return timedelta(milliseconds=round(seconds * 1000))


def format_duration(duration: timedelta, parts: int = len(_SECONDS)) -> str:
    left = round(duration.total_seconds() * 1000)
    amounts: list[str] = []
    for unit, seconds in _SECONDS.items():
        amount, left = divmod(left, round(seconds * 1000))
        if amount or amounts:
            amounts.append(f"{amount}{unit}" if amount else "")
    return "".join(amounts[:parts]) or "0s"


def format_age(age: timedelta) -> str:
    return format_duration(timedelta(seconds=max(0, int(age.total_seconds()))), parts=2)


def parse_delay(value: object) -> timedelta:
    """Parse a duration that may be zero."""
    is_zero = re.fullmatch(r"0+(:00:00| ?(ms|[dhms]))?", str(value).strip().lower())
    return timedelta(0) if is_zero else parse_duration(value)


_AS_TEXT = PlainSerializer(lambda value: format_duration(value))
Duration = Annotated[timedelta, BeforeValidator(parse_duration), _AS_TEXT]
Delay = Annotated[timedelta, BeforeValidator(parse_delay), _AS_TEXT]


class DurationSchemaGenerator(GenerateJsonSchema):
    """Describes durations in JSON schemas. Pydantic's own schema asks for ISO 8601, which Drover does not read."""

    def timedelta_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": ["string", "number"], "description": "Such as 90s or 1h30m, or a number of seconds"}

    def encode_default(self, dft: Any) -> Any:
        return format_duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)
