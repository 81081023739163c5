"""The definition of an MCP tool, and the JSON schema of its arguments."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from drover.model.common.durations import DurationSchemaGenerator

Json = dict[str, Any]


@dataclass(frozen=True)
class McpTool:
    name: str
    description: str
    schema: Json
    run: Callable[[Json, str], Awaitable[Json]]  # takes the arguments and the caller's name
    read_only: bool = True


def schema_of(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema(schema_generator=_UntitledSchemaGenerator)
    return {key: value for key, value in schema.items() if key not in ("title", "description")}


class _UntitledSchemaGenerator(DurationSchemaGenerator):
    """Omits the fields' titles, which only repeat their names."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
