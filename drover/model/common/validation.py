"""Turns what a person typed into a model, or into an error that names the field."""

import re
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ValidationError
from pydantic_core import ErrorDetails

from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.text import shorten

_FAULTS_SHOWN = 5
_FIELDS_SHOWN = 50


def normalise_field_names(model: type[BaseModel], fields: dict[str, Any]) -> dict[str, Any]:
    """Treat `dryRun`, `Dry-Run` and `dry_run` as the same field, and drop null values so that defaults apply."""
    known = {normalise_name(name): name for name in model.model_fields}
    spelt: dict[str, Any] = {}
    for typed, value in fields.items():
        name = known.get(normalise_name(typed), typed)
        if name in spelt:
            raise ValueError(f"{name} is given twice")
        spelt[name] = value
    return {name: value for name, value in spelt.items() if value is not None}


def must_match(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{shorten(text, 60)!r} is not {what}")
        return text

    return AfterValidator(check)


def describe_errors(model: type[BaseModel], faults: list[ErrorDetails]) -> str:
    described = " ".join(_describe_error(model, fault) for fault in faults[:_FAULTS_SHOWN])
    return f"{described} And {len(faults) - _FAULTS_SHOWN} more." if len(faults) > _FAULTS_SHOWN else described


def bad_input_error(model: type[BaseModel], error: ValidationError) -> DroverError:
    """Build a `BadInput` error. Its `fields` maps each field's path to its first error; "" is the whole input."""
    faults = error.errors()
    fields: dict[str, str] = {}
    for fault in faults[:_FIELDS_SHOWN]:
        fields.setdefault(_locate(model, fault["loc"])[0], _describe_error(model, fault))
    return DroverError(Code.BAD_INPUT, describe_errors(model, faults), details={"fields": fields})


def _describe_error(model: type[BaseModel], fault: ErrorDetails) -> str:
    field, known = _locate(model, fault["loc"])
    if fault["type"] == "extra_forbidden":
        name = str(fault["loc"][-1])
        nearest = did_you_mean(name, list(known)) or _nested_in(name, known) or f"The fields are {', '.join(known)}."
        return f"There is no field `{field}`. {nearest}"
    if fault["type"] == "missing":
        return f"`{field}` is missing."
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ").rstrip(". ")
    if fault["type"] in ("model_type", "dict_type", "model_attributes_type"):
        message = "must be a YAML mapping of `name: value` fields"
    if "input" in fault and fault["type"] not in ("value_error", "string_too_long", "too_long"):
        message += f", not {shorten(repr(fault['input']), 60)}"
    stop = "" if message.endswith("?") else "."
    return f"`{field}`: {message}{stop}" if field else f"{message}{stop}"


def _nested_in(name: str, siblings: dict[str, Any]) -> str:
    """Point to the one field, beside the unknown one, that has a field of that name."""
    models = {parent: kind for parent, annotation in siblings.items() if _is_model(kind := _choices(annotation)[0])}
    parents = [key for key, kind in models.items() if normalise_name(name) in map(normalise_name, kind.model_fields)]
    return f"Put it under `{parents[0]}`." if len(parents) == 1 else ""


def _locate(model: type[BaseModel], place: tuple[int | str, ...]) -> tuple[str, dict[str, Any]]:
    """Return the field's path as a file spells it, and the types of the fields beside it."""
    path, siblings = "", dict[str, Any]()
    inside: Any = model
    for part in place:
        choices = _choices(inside)
        if tagged := [kind for kind in choices if _is_model(kind) and len(choices) > 1 and _has_tag(kind, part)]:
            inside = tagged[0]
            continue
        inside, name = choices[0], part
        if _is_model(inside):
            required_first = sorted(inside.model_fields.items(), key=lambda pair: not pair[1].is_required())
            fields = {field.alias or key: field.annotation for key, field in required_first}
            name = next((key for key in fields if normalise_name(key) == normalise_name(part)), part)
            siblings, inside = fields, fields.get(str(name))
        else:
            inside = (get_args(inside) or [None])[-1]
        if part != "[key]":
            path += f"[{part}]" if isinstance(part, int) else f".{shorten(str(name), 60)}"
    return path.removeprefix("."), siblings


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _choices(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [choice for member in get_args(annotation) if member is not NoneType for choice in _choices(member)]
    return [annotation]


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _has_tag(model: type[BaseModel], tag: object) -> bool:
    return any(get_args(field.annotation) == (tag,) for field in model.model_fields.values())


def normalise_name(name: object) -> str:
    return str(name).strip().lower().replace("-", "").replace("_", "").replace(" ", "")
