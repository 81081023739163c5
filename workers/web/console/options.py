"""A runbook's form, from its request's type: a new field shows without a word here."""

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
from drover.model.groups.requests import MAX_ATTACHED_BYTES
from drover.yaml_files import parse_mapping
from workers.web.console.forms import Form, FormField

_WORDS = {
    "reason": ("Reason", "Kept in the history, with your name."),
    "count": ("Nodes", "The size to reach, not a step."),
    "comment": ("Comment", "What it is for, and when."),
    "attachments": ("Attachments", "Up to 5 files, of 1 MiB together."),
    "spec": ("Manifest", "The group's spec, as YAML."),
    "policy": ("Policy", "Graceful moves each pod while its work keeps running."),
    "allow": ("Go past these blockers", ""),
    "timeout": ("Timeout", "When it gives up and undoes itself: 90s, 30m, 2h."),
    "urgent": ("Urgent", "Wait for no maintenance window, and go ahead in the queue."),
    "surge": ("With no room, buy a node first", ""),
    "force": ("Force", "Do not wait for what runs there."),
    "auto": ("Repair it automatically", "And return it once it passes its checks."),
    "override": ("Override the checks", "Return it although they fail. Needs a reason."),
    "forget": ("Only forget it", "Its nodes and its pool stay as they are."),
    "delete_adopted_pool": ("Delete the adopted pool", "Drover did not create it, and something else may manage it."),
    "accept_fewer": ("Accept fewer nodes", "Wake with those that the cloud can give."),
    "skip_recent": ("Skip nodes rebooted within", "Such as 2h, to go on after a reboot that stopped."),
    "take_from": ("Take from a running Drover", "The id of its Temporal namespace, which the plan shows."),
    "region": ("Region", "Where to buy or release, on Lambda."),
    "require_approval": ("Wait for approval", "It waits, with its plan, until a person approves."),
    "approve_within": ("Approval expires after", "Such as 4h. Empty: never."),
}
_UP_FRONT = ("count", "spec", "comment", "attachments", "auto", "override", "forget", "reason")
_YES_OR_NO = [("", "As the group says"), ("true", "Yes"), ("false", "No")]
_NOT_FOR = {
    "repair": ("override",),
    "undo": ("override",),
    "request": ("require_approval", "approve_within"),
    "scale": ("only",),
}


def runbook_form(runbook: RunbookEntry) -> Form:
    names = [name for name in runbook.options if name not in _NOT_FOR.get(runbook.name, ())]
    if "spec" not in names:  # only a manifest is filled in before its plan is made, and can be older than that
        names = [name for name in names if name != "revision"]
    names.sort(key=lambda name: _UP_FRONT.index(name) if name in _UP_FRONT else len(_UP_FRONT) + ("approv" in name))
    return Form(*(_field(runbook, name, runbook.request.model_fields[name]) for name in names))


async def read_uploads(form: Form, sent: FormData) -> None:
    """A page cannot fill a file input, so files that were sent once travel on in the form until others are chosen."""
    for each in (each for each in form.fields.values() if each.kind == "files"):
        if chosen := [file for file in sent.getlist(each.name) if isinstance(file, UploadFile) and file.filename]:
            contents = [await file.read(MAX_ATTACHED_BYTES + 1) for file in chosen]
            if sum(map(len, contents)) > MAX_ATTACHED_BYTES:
                each.values, each.errors = [], [f"They are larger than {MAX_ATTACHED_BYTES // 2**20} MiB together."]
                continue
            pairs = zip(chosen, contents, strict=True)
            each.values = [json.dumps({"name": it.filename, "content": b64encode(data).decode()}) for it, data in pairs]
        each.choices = [(text, str(file.get("name"))) for text in each.values if (file := _attachment(text))]


def form_options(form: Form) -> dict[str, Any]:
    """A field that is left empty takes its default."""
    options: dict[str, Any] = {}
    for each in form.fields.values():
        if each.kind == "tick":
            options[each.name] = bool(each.values)
        elif each.kind == "ticks":
            options[each.name] = each.values
        elif each.kind == "files":
            options[each.name] = [_attachment(text) for text, _ in each.choices]
        elif each.kind == "yaml":
            options[each.name] = parse_yaml_field(each)
        elif each.value.strip():
            options[each.name] = each.value.strip()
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
    label, hint = _WORDS.get(name, (name.replace("_", " ").capitalize(), info.description or ""))
    field = FormField(name, label, hint=hint, required=info.is_required())
    field.advanced = name not in _UP_FRONT and not field.required
    kind, is_optional = _plain(info.annotation)
    item = _plain(get_args(kind)[0])[0] if get_origin(kind) is list else None
    if name in ("uid", "revision"):
        field.kind = "hidden"
    elif kind is bool:
        field.kind, field.choices = ("choice", _YES_OR_NO) if is_optional else ("tick", ())
        field.values = ["on"] * (info.default is True)
    elif _is(kind, Enum):
        chosen = [each for each in kind if each is not Policy.WAIT or runbook.name == "recall"]
        field.kind, field.choices = "choice", [("", "Default")] * is_optional + [(it, it.capitalize()) for it in chosen]
        field.values = [info.default.value] if isinstance(info.default, Enum) else []
    elif item and _is(item, Enum):
        field.kind, field.choices = "ticks", [(each, each) for each in item]
    elif _is(item, BaseModel):
        field.kind = "files"
    elif _is(kind, BaseModel):
        field.kind = "yaml"
    elif isinstance(info.default, timedelta):
        field.values = [format_duration(info.default)]
    else:
        field.kind = "number" if kind is int else "lines" if name == "comment" else "text"
    return field


def _plain(annotation: Any) -> tuple[Any, bool]:
    """The type without its rules, and whether it may be None."""
    if get_origin(annotation) is Annotated:
        return _plain(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return _plain(get_args(annotation)[0])[0], NoneType in get_args(annotation)
    return annotation, False


def _is(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
