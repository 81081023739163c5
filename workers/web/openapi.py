"""Builds `/openapi.json`. Drover parses queries and bodies itself, for its own messages, so they are added here."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import BaseModel

from drover.model.common.durations import DurationSchemaGenerator

Json = dict[str, Any]
_DRY_RUN = {"type": "boolean", "default": False, "description": "Answer with the plan, and change nothing"}


@dataclass(kw_only=True)
class RouteInputs(Json):
    """A route's inputs. FastAPI sees an empty `openapi_extra`, so no schema is built until the document is read."""

    path: str = ""
    query: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    options: Sequence[str] | None = None  # the fields of a runbook's body that a user may set


def build_openapi(routes: APIRouter) -> Json:
    about = "Operates GPU nodes on Kubernetes. A viewer may GET, and an operator may also POST."
    document = get_openapi(title="Drover", version=version("gpu-drover"), description=about, routes=routes.routes)
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    for route in routes.routes:
        if isinstance(route, APIRoute) and isinstance(route.openapi_extra, RouteInputs):
            [operation] = document["paths"][route.path_format].values()
            _add_input(operation, document["components"]["schemas"], route.openapi_extra)
    return document


def _add_input(operation: Json, schemas: Json, inputs: RouteInputs) -> None:
    parameters = operation.setdefault("parameters", [])
    if inputs.path:
        parameters.append({"name": inputs.path, "in": "path", "required": True, "schema": {"type": "string"}})
    for name, schema in _schema(inputs.query, schemas)["properties"].items() if inputs.query else ():
        parameters.append({"name": name, "in": "query", "schema": schema})
    if inputs.body:
        body = _schema(inputs.body, schemas)
        names = inputs.options or [name for name in inputs.body.model_fields if name != "by"]
        properties = {name: body["properties"][name] for name in names}
        properties |= {"dry_run": _DRY_RUN} if inputs.options else {}
        required = [name for name in body.get("required", ()) if name in names]
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(required), "content": {"application/json": {"schema": schema}}}


def _schema(model: type[BaseModel], schemas: Json) -> Json:
    template = "#/components/schemas/{model}Input"
    schema = model.model_json_schema(ref_template=template, schema_generator=DurationSchemaGenerator)
    schemas |= {f"{name}Input": definition for name, definition in schema.pop("$defs", {}).items()}
    return schema
