"""What a tool is, and how its arguments are described to a model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from drover.model.common.durations import DurationsAsWritten

Json = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Json
    run: Callable[[Json, str], Awaitable[Json]]  # is given the arguments, and who calls
    only_reads: bool = True


def schema_of(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema(schema_generator=_Plain)
    return {key: value for key, value in schema.items() if key not in ("title", "description")}


class _Plain(DurationsAsWritten):
    """Titles only repeat the names."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
