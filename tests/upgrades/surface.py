"""Lists everything that a program or a stored file may rely on in one flat table, and finds what a change removes.

A row is named by its place, such as `DrainNode input.timeout`, and never by a class, so code may be renamed freely.
"""

import re
from datetime import timedelta
from functools import cache
from pathlib import PurePath
from typing import get_type_hints

import typer
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from temporalio import activity, workflow

from drover.control.proposals import Proposer
from drover.control.runbooks import RUNBOOKS
from drover.control.temporal_connection import TemporalConnection
from drover.health.checks import CHECKS
from drover.health.kernel.cursor import KernelLogCursor
from drover.kube.drain.ledger import CapacityBooking
from drover.manifests.own import NodeGroup
from drover.model.alerts.alert import Alert
from drover.model.alerts.payloads import RouterState
from drover.model.autoscaling.payloads import ProvisionRequest
from drover.model.budgets.slots import NodeBudgetState
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common import marks, temporal_names
from drover.model.common.durations import DurationSchemaGenerator
from drover.model.common.errors import Code
from drover.model.common.notifications import Notification
from drover.model.common.requests import ApprovalDecision
from drover.model.defrag.payloads import DefragProgress
from drover.model.drain.requests import DrainNodeRequest
from drover.model.groups.status import GroupStatus
from drover.model.health import agent_api
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord
from drover.model.repair.payloads import RecallProgress
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.model.rollout.reboot import RebootProgress
from drover.model.rollout.replace_payloads import RolloutProgress
from drover.model.scaling.lifecycle_payloads import ScaleToZeroProgress
from drover.model.scaling.payloads import ScaleDownProgress
from drover.model.views.find import FindRequest
from drover.settings import Settings
from starters.cli import app
from tests.support.clients.web import every_route
from workers.assistant.proposal_tools import ProposalTools
from workers.assistant.read_tools import ReadTools
from workers.runbook_worker import ACTIVITY_CLASSES, WORKFLOWS, activities_of
from workers.web import api
from workers.web.openapi import build_openapi

# Workflows take untyped arguments so that they can refuse a bad one with a clear message. They parse them as these.
INPUTS = {runbook.workflow_type: runbook.request for runbook in RUNBOOKS} | {
    temporal_names.DRAIN_NODE: DrainNodeRequest,
    temporal_names.RECALL_NODE: RecallRequest,
    temporal_names.FIND_NODES: FindRequest,
    temporal_names.READ_CATALOG: CatalogQuery,
    temporal_names.NOTIFY: Notification,
    temporal_names.BUY_NODES: ProvisionRequest,
}
CARRIED = {  # the last argument of a run that continues another
    temporal_names.RECALL_NODE: RecallProgress,
    temporal_names.APPLY_GROUP: RolloutProgress,
    temporal_names.SCALE_GROUP: ScaleDownProgress,
    temporal_names.REBOOT_GROUP: RebootProgress,
    temporal_names.DELETE_GROUP: ScaleToZeroProgress,
    temporal_names.HIBERNATE_GROUPS: ScaleToZeroProgress,
    temporal_names.DEFRAG_GROUP: DefragProgress,
    temporal_names.ALERT_ROUTER: RouterState,
}
_OTHER_INPUTS = {
    "signal alert": Alert,
    "signal approve": ApprovalDecision,
    "signal repair": StageRequest,
    "manifest": NodeGroup,
    "settings": Settings,
    "NodeGroup status": GroupStatus,
    "node record": NodeRecord,
    "budget ConfigMap": NodeBudgetState,
    "room ConfigMap": CapacityBooking,
    "job ConfigMap": JobMove,
    "agent's cursor": KernelLogCursor,
    "agent about": agent_api.AgentInfo,
    "agent cards": agent_api.AgentGpus,
    "agent reset": agent_api.AgentResetRequest,
}
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_FREE_DEFAULTS = ("settings.placeholder_image",)


def definitions():
    return {item.name: item for item in map(workflow._Definition.must_from_class, WORKFLOWS)}


@cache
def activity_types():
    """Return each activity's input type and result type, by name."""
    found = (
        activity._Definition.must_from_callable(item) for group in ACTIVITY_CLASSES for item in activities_of(group)
    )
    return {item.name: (item.arg_types[-1], item.ret_type) for item in found}


@cache
def current_surface():
    rows = [*_commands(typer.main.get_command(app), "drover"), *_routes(), *_workflows(), *_tools(), *_names()]
    rows += [row for name, kind in _OTHER_INPUTS.items() for row in rows_of(name, kind)]
    return dict(sorted(rows, key=lambda row: row[0]))


def losses(saved, now):
    """Describe each thing that worked with `saved` and would not work with `now`."""
    found = []
    for name, was in saved.items():
        if name in now:
            found += [f"{name} {how}" for how in _narrowings(name, was, now[name])]
        elif (parent := _parent(name)) == name or parent in now or parent not in saved:
            found.append(f"{name} is gone")
    new = (name for name, row in now.items() if row.get("required") and name not in saved)
    return found + [f"{name} is new, and has no default" for name in new if _parent(name) in saved]


def _parent(name):
    return re.sub(r"(\.[^.]*|\[\]|: [^:]*)$", "", name)


def _narrowings(name, was, now):
    if now.get("required") and not was.get("required"):
        yield "has lost its default"
    if "default" in was and was["default"] != now.get("default") and name not in _FREE_DEFAULTS:
        yield f"has the default {now.get('default')!r}, and had {was['default']!r}"
    for kind in ("takes", "choices"):
        if kind in now and (lost := [value for value in was.get(kind, ["anything"]) if value not in now[kind]]):
            yield f"no longer has {lost} among what it {'takes' if kind == 'takes' else 'may be'}"
    if "gives" in was and (new := set(now.get("gives", ["anything"])) - set(was["gives"])):
        yield f"may now be {sorted(new)}"
    tighter = [key for key in _UPPER_BOUNDS if key in now and now[key] < was.get(key, float("inf"))]
    tighter += [key for key in _LOWER_BOUNDS if key in now and now[key] > was.get(key, float("-inf"))]
    yield from (f"has the tighter {key} {now[key]}" for key in tighter)
    if was.get("is") != now.get("is"):
        yield f"is {now.get('is')!r}, and was {was.get('is')!r}"


def rows_of(name, kind, *, given=False):
    """Return a type's rows.

    `given` means that Drover writes the type for others to read, and otherwise Drover reads it.
    """
    schema = _schema(kind, "serialization" if given else "validation")
    return _rows(name, [schema], schema.get("$defs", {}), given)


@cache
def _schema(kind, mode):
    return TypeAdapter(kind).json_schema(mode=mode, schema_generator=DurationSchemaGenerator)


def _rows(name, schemas, known, given, required=False):
    choices = [choice for schema in schemas for choice in _choices(schema, known)]
    real = [option for option in choices if option.get("type") != "null"]
    row = {}
    if all("type" in option for option in choices):
        types = {
            kind for option in choices for kind in ([option["type"]] if type(option["type"]) is str else option["type"])
        }
        row["gives" if given else "takes"] = sorted(types | ({"integer"} if "number" in types else set()))
    if real and all("enum" in option or "const" in option for option in real):
        row["choices"] = sorted(
            {value for option in real for value in option.get("enum", [option.get("const")])}, key=str
        )
    if not given:
        row |= {
            key: real[0][key]
            for key in (*_UPPER_BOUNDS, *_LOWER_BOUNDS)
            if real and all(key in option for option in real)
        }
        row |= {"required": True} if required else {}
        # A dict's fields have their own rows.
        if "default" in schemas[0] and not isinstance(schemas[0]["default"], dict):
            row["default"] = schemas[0]["default"]
    yield name, row
    objects = [option for option in real if "properties" in option]
    for field in dict.fromkeys(field for option in objects for field in option["properties"]):
        inner = [option["properties"][field] for option in objects if field in option["properties"]]
        needed = all(field in option.get("required", ()) for option in objects)
        yield from _rows(f"{name}.{field}", inner, known, given, needed)
    within = [option.get("items") or option.get("additionalProperties") for option in real]
    if within := [option for option in within if isinstance(option, dict) and option]:
        yield from _rows(f"{name}[]", within, known, given)


def _choices(schema, known):
    if "$ref" in schema:
        return _choices(known[schema["$ref"].rpartition("/")[2]], known)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for option in options for choice in _choices(option, known)]
    return [schema]


def _commands(command, name):
    yield name, {}
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    for param in command.params:
        row = {"required": param.required, "default": _plain(param.default)}
        if param in arguments:
            yield f"{name}: argument {arguments.index(param) + 1}", row
            yield from [(f"{name}: any number of arguments", {})] if param.nargs == -1 else []
        else:
            row["is"] = "a switch" if param.is_flag else "a value"
            yield from [(f"{name}: {param.opts[0]}, repeated", {})] if param.multiple else []
            yield from ((f"{name}: {flag}", row) for flag in (*param.opts, *param.secondary_opts))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _plain(default):
    return None if isinstance(default, PurePath) else to_jsonable_python(default, fallback=lambda _: None)


def _routes():
    yield from ((f"route {method} {re.sub(r'{.*?}', '{}', path)}", {}) for method, path in every_route())
    document = build_openapi(api.routes)
    known = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            name = f"route {method.upper()} {re.sub(r'{.*?}', '{}', path)}"
            for param in route.get("parameters", ()):
                if param["in"] == "query":
                    yield from _rows(f"{name}: {param['name']}", [param["schema"]], known, False, param.get("required"))
            bodies = {"body": route.get("requestBody", {})}
            bodies |= {f"answer {status}": answer for status, answer in route["responses"].items()}
            for what, body in bodies.items():
                if schema := body.get("content", {}).get("application/json", {}).get("schema"):
                    yield from _rows(f"{name} {what}", [schema], known, given=what != "body")


def _workflows():
    for name, found in definitions().items():
        yield f"workflow {name}", {}
        for kind, handlers in {"signal": found.signals, "update": found.updates, "query": found.queries}.items():
            for handler in filter(None, handlers):
                yield f"workflow {name}: {kind} {handler}", {}
                if kind != "signal":
                    answer = get_type_hints(handlers[handler].fn)["return"]
                    yield from rows_of(f"answer to {kind} {handler}, as {name} gives it", answer, given=True)
        yield from rows_of(f"{name} result", found.ret_type, given=True)
        yield from rows_of(f"{name} input", INPUTS[name]) if name in INPUTS else ()
        yield from rows_of(f"{name} carries", CARRIED[name]) if name in CARRIED else ()
    for name, (argument, result) in activity_types().items():
        yield f"activity {name}", {}
        for place, row in (*rows_of(f"activity {name} input", argument), *rows_of(f"activity {name} result", result)):
            # Payloads are sent in full, so their defaults do not matter.
            yield place, {key: value for key, value in row.items() if key != "default"}


def _tools():
    settings = Settings.model_construct()
    temporal = TemporalConnection(settings)
    for tool in (
        *ReadTools(settings, temporal).tools(),
        *ProposalTools(Proposer(timedelta(hours=1)), temporal).tools(),
    ):
        yield from _rows(f"assistant's tool {tool.name}", [tool.schema], tool.schema.get("$defs", {}), False)


def _names():
    yield from ((f"error {code}", {"is": f"exit status {code.exit:d}"}) for code in Code)
    yield from ((f"check {check.name}", {}) for check in CHECKS)
    own_marks = [value for value in _constants(marks) if "drover" in value]
    conditions = [marks.DRAIN_IN_PROGRESS, marks.DRAINED, *marks.HEALTH_CONDITIONS.values()]
    yield from ((f"mark `{value}`", {}) for value in (*own_marks, *conditions))
    for kind, module in {"name in Temporal": temporal_names, "agent's word": agent_api}.items():
        yield from ((f"{kind} `{value}`", {}) for value in _constants(module))


def _constants(module):
    return [value for key, value in vars(module).items() if re.match("[A-Z]", key) and isinstance(value, str)]
