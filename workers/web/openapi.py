"""`/openapi.json`. Our own types read queries and bodies, in their own words, so FastAPI must be told of them."""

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
    """As a route's `openapi_extra` it is empty, so no schema is made until the description is asked for."""

    path: str = ""
    query: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    options: Sequence[str] | None = None  # of a runbook's body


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


def _add_input(operation: Json, schemas: Json, takes: RouteInputs) -> None:
    parameters = operation.setdefault("parameters", [])
    if takes.path:
        parameters.append({"name": takes.path, "in": "path", "required": True, "schema": {"type": "string"}})
    for name, schema in _schema(takes.query, schemas)["properties"].items() if takes.query else ():
        parameters.append({"name": name, "in": "query", "schema": schema})
    if takes.body:
        whole = _schema(takes.body, schemas)
        names = takes.options or [name for name in takes.body.model_fields if name != "by"]
        properties = {name: whole["properties"][name] for name in names} | (
            {"dry_run": _DRY_RUN} if takes.options else {}
        )
        required = [name for name in whole.get("required", ()) if name in names]
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(required), "content": {"application/json": {"schema": schema}}}


def _schema(model: type[BaseModel], schemas: Json) -> Json:
    schema = model.model_json_schema(
        ref_template="#/components/schemas/{model}Input", schema_generator=DurationSchemaGenerator
    )
    schemas |= {f"{name}Input": each for name, each in schema.pop("$defs", {}).items()}
    return schema
