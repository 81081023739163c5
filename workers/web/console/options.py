"""Builds a runbook's form from its request model, so that a new request field appears without a change here."""

import json
from base64 import b64encode
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from starlette.datastructures import FormData, UploadFile

from drover.control.runbooks import RunbookEntry
from drover.model.common.durations import format_duration
from drover.model.common.enums import Policy
from drover.model.common.errors import DroverError
from drover.model.defrag.plan import DOWNTIME
from drover.model.groups.requests import MAX_ATTACHED_BYTES
from drover.yaml_files import parse_mapping
from workers.web.console.forms import Form, FormField

_LABELS_AND_HINTS = {
    "reason": ("Reason", "Kept in the history, with your name."),
    "count": ("Nodes", "The total size to reach, not the number to add or remove."),
    "comment": ("Comment", "What the capacity is for, and when you need it."),
    "attachments": ("Attachments", "Up to 5 files, of 1 MiB together."),
    "spec": ("Manifest", "The group's spec, as YAML."),
    "policy": ("Policy", "Graceful moves each pod while its work keeps running."),
    "allow": ("Override these blockers", ""),
    "timeout": ("Timeout", "After this long, the operation stops and undoes its changes. For example: 90s, 30m, 2h."),
    "urgent": ("Urgent", "Do not wait for a maintenance window, and queue ahead of non-urgent operations."),
    "surge": ("Buy a node first if the pods fit nowhere else", ""),
    "force": ("Force", "Do not drain first. The node's running pods are interrupted."),
    "power_cycle": ("Power-cycle", "Cut the power and restore it, with no shutdown. Needs a BMC, or Lambda."),
    "auto": ("Repair it automatically", "Drover returns the node to production once it passes its checks."),
    "override": ("Override the checks", "Return the node to production although its checks fail. Needs a reason."),
    "forget": ("Only forget it", "The group's nodes and its pool stay as they are."),
    "delete_adopted_pool": ("Delete the adopted pool", "Drover did not create it, and something else may manage it."),
    "accept_fewer": ("Accept fewer", "If not all the nodes can be had, go ahead with as many as can."),
    "free": ("Nodes to free", "Includes those that are free already. Leave empty to make room for the Pending pods."),
    "skip_recent": ("Skip nodes rebooted within", "For example 2h, to continue a group reboot that stopped."),
    "take_from": ("Take from a running Drover", "The id of its Temporal namespace, which the plan shows."),
    "region": ("Region", "The Lambda region in which to buy or release nodes."),
    "require_approval": ("Wait for approval", "The operation changes nothing until a person approves its plan."),
    "approve_within": ("Approval expires after", "For example 4h. Leave empty to wait without a limit."),
}
_BASIC_OPTIONS = ("count", "free", "spec", "comment", "attachments", "auto", "override", "forget", "reason")
_YES_OR_NO = [("", "Use the group's setting"), ("true", "Yes"), ("false", "No")]
_HIDDEN_OPTIONS = {
    "repair": ("override",),
    "undo": ("override",),
    "request": ("require_approval", "approve_within"),
    "scale": ("only",),
}


def runbook_form(runbook: RunbookEntry) -> Form:
    names = [name for name in runbook.options if name not in _HIDDEN_OPTIONS.get(runbook.name, ())]
    if "spec" not in names:  # Only a manifest is filled in before the plan is made, so only it can be out of date.
        names = [name for name in names if name != "revision"]
    names.sort(key=_position)
    return Form(*(_field(runbook, name, runbook.request.model_fields[name]) for name in names))


def _position(option: str) -> int:
    """The basic options come first, and the options about approval last."""
    return _BASIC_OPTIONS.index(option) if option in _BASIC_OPTIONS else len(_BASIC_OPTIONS) + ("approv" in option)


async def read_uploads(form: Form, sent: FormData) -> None:
    """Read the uploaded files. A page cannot fill a file input, so the form carries them until others are chosen."""
    for field in (field for field in form.fields.values() if field.kind == "files"):
        if files := [file for file in sent.getlist(field.name) if isinstance(file, UploadFile) and file.filename]:
            contents = [await file.read(MAX_ATTACHED_BYTES + 1) for file in files]
            if sum(map(len, contents)) > MAX_ATTACHED_BYTES:
                field.values, field.errors = [], [f"They are larger than {MAX_ATTACHED_BYTES // 2**20} MiB together."]
                continue
            pairs = zip(files, map(b64encode, contents), strict=True)
            field.values = [json.dumps({"name": file.filename, "content": data.decode()}) for file, data in pairs]
        field.choices = [(text, str(file.get("name"))) for text in field.values if (file := _attachment(text))]


def form_options(form: Form) -> dict[str, Any]:
    """Return the request's options. An empty field is left out, so that it takes its default."""
    options: dict[str, Any] = {}
    for field in form.fields.values():
        if field.kind == "tick":
            options[field.name] = bool(field.values)
        elif field.kind == "ticks":
            options[field.name] = field.values
        elif field.kind == "files":
            options[field.name] = [_attachment(text) for text, _ in field.choices]
        elif field.kind == "yaml":
            options[field.name] = parse_yaml_field(field)
        elif field.value.strip():
            options[field.name] = field.value.strip()
    return options


def parse_yaml_field(field: FormField) -> dict[str, Any]:
    try:
        return parse_mapping(field.value, "The text")
    except DroverError as error:
        field.errors.append(str(error))
        return {}


def _attachment(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _field(runbook: RunbookEntry, name: str, info: FieldInfo) -> FormField:
    label, hint = _LABELS_AND_HINTS.get(name, (name.replace("_", " ").capitalize(), info.description or ""))
    field = FormField(name, label, hint=hint, required=info.is_required())
    field.advanced = name not in _BASIC_OPTIONS and not field.required
    kind, is_optional = _unwrap(info.annotation)
    item = _unwrap(get_args(kind)[0])[0] if get_origin(kind) is list else None
    if name in ("uid", "revision"):
        field.kind = "hidden"
    elif kind is bool:
        field.kind, field.choices = ("choice", _YES_OR_NO) if is_optional else ("tick", ())
        field.values = ["on"] if info.default is True else []
    elif _is_subclass(kind, Enum):
        members = [member for member in kind if member is not Policy.WAIT or runbook.name == "recall"]
        choices = [(member, member.capitalize()) for member in members]
        field.kind, field.choices = "choice", [("", "Default"), *choices] if is_optional else choices
        field.values = [info.default.value] if isinstance(info.default, Enum) else []
    elif item and _is_subclass(item, Enum):
        field.kind, field.choices = "ticks", [(member, member) for member in item]
        field.choices = [(DOWNTIME, DOWNTIME), *field.choices] if runbook.name == "defrag" else field.choices
    elif _is_subclass(item, BaseModel):
        field.kind = "files"
    elif _is_subclass(kind, BaseModel):
        field.kind = "yaml"
    elif isinstance(info.default, timedelta):
        field.values = [format_duration(info.default)]
    else:
        field.kind = "number" if kind is int else "lines" if name == "comment" else "text"
    return field


def _unwrap(annotation: Any) -> tuple[Any, bool]:
    """Return the type without its `Annotated` constraints, and whether it is optional."""
    if get_origin(annotation) is Annotated:
        return _unwrap(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return _unwrap(get_args(annotation)[0])[0], NoneType in get_args(annotation)
    return annotation, False


def _is_subclass(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
