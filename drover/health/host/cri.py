"""The container runtime's `Status`."""

from dataclasses import dataclass
from pathlib import Path

from drover.health.host.grpc import bytes_fields, decode_fields, unary_call


@dataclass(frozen=True)
class RuntimeCondition:
    name: str
    is_true: bool
    reason: str


def read_runtime_status(path: Path, seconds: float) -> list[RuntimeCondition]:
    """Raises OSError if nothing answers in time, and ValueError if the answer is not a status."""
    return parse_status(unary_call(path, "/runtime.v1.RuntimeService/Status", seconds))


def parse_status(response: bytes) -> list[RuntimeCondition]:
    """StatusResponse.status is field 1, and so are its conditions: type, status and reason are their 1, 2 and 3."""
    conditions = [dict(decode_fields(each)) for status in bytes_fields(response, 1) for each in bytes_fields(status, 1)]
    return [RuntimeCondition(_text(each.get(1)), each.get(2) == 1, _text(each.get(3))) for each in conditions]


def _text(value: bytes | int | None) -> str:
    return value[:100].decode(errors="replace") if isinstance(value, bytes) else ""
