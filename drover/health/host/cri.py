"""Reads the container runtime's `Status` through the CRI API."""

from dataclasses import dataclass
from pathlib import Path

from drover.health.host.grpc import bytes_fields, decode_fields, unary_call


@dataclass(frozen=True)
class RuntimeCondition:
    name: str
    is_true: bool
    reason: str


def read_runtime_status(path: Path, seconds: float) -> list[RuntimeCondition]:
    """Raise OSError if nothing answers in time, or ValueError if the runtime returns an error or a bad response."""
    return parse_status(unary_call(path, "/runtime.v1.RuntimeService/Status", seconds))


def parse_status(response: bytes) -> list[RuntimeCondition]:
    """Decode a StatusResponse. `status` and its `conditions` are field 1. Type, status and reason are 1, 2 and 3."""
    conditions = [dict(decode_fields(item)) for status in bytes_fields(response, 1) for item in bytes_fields(status, 1)]
    return [RuntimeCondition(_text(fields.get(1)), fields.get(2) == 1, _text(fields.get(3))) for fields in conditions]


def _text(value: object) -> str:
    return value[:100].decode(errors="replace") if isinstance(value, bytes) else ""
