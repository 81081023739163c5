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
    """`dryRun`, `Dry-Run` and `dry_run` are one field. A field left empty takes its default."""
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
    more = len(faults) - _FAULTS_SHOWN
    return " ".join([_fault(model, fault) for fault in faults[:_FAULTS_SHOWN]] + [f"And {more} more."] * (more > 0))


def bad_input_error(model: type[BaseModel], error: ValidationError) -> DroverError:
    """Its `fields` has the first fault of each field, by its path. A fault of the whole has no path."""
    faults = error.errors()
    fields = {_locate(model, fault["loc"])[0]: _fault(model, fault) for fault in reversed(faults[:_FIELDS_SHOWN])}
    return DroverError(
        Code.BAD_INPUT, describe_errors(model, faults), details={"fields": dict(reversed(fields.items()))}
    )


def _fault(model: type[BaseModel], fault: ErrorDetails) -> str:
    field, known = _locate(model, fault["loc"])
    if fault["type"] == "extra_forbidden":
        nearest = did_you_mean(str(fault["loc"][-1]), known) or f"The fields are {', '.join(known)}."
        return f"There is no field `{field}`. {nearest}"
    if fault["type"] == "missing":
        return f"`{field}` is missing."
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ").rstrip(". ")
    if fault["type"] in ("model_type", "dict_type", "model_attributes_type"):
        message = "should hold `key: value` lines"
    if "input" in fault and fault["type"] not in ("value_error", "string_too_long", "too_long"):
        message += f", not {shorten(repr(fault['input']), 60)}"
    stop = "" if message.endswith("?") else "."
    return f"`{field}`: {message}{stop}" if field else f"{message}{stop}"


def _locate(model: type[BaseModel], place: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """The field's path as a file spells it, and the names of its siblings."""
    path, siblings = "", []
    inside: Any = model
    for part in place:
        choices = _choices(inside)
        if tagged := [each for each in choices if _is_model(each) and len(choices) > 1 and _has_tag(each, part)]:
            inside = tagged[0]
            continue
        inside, name = choices[0], part
        if _is_model(inside):
            required_first = sorted(inside.model_fields.items(), key=lambda pair: not pair[1].is_required())
            fields = {each.alias or key: each.annotation for key, each in required_first}
            name = next((each for each in fields if normalise_name(each) == normalise_name(part)), part)
            siblings, inside = list(fields), fields.get(str(name))
        else:
            inside = (get_args(inside) or [None])[-1]
        if part != "[key]":
            path += f"[{part}]" if isinstance(part, int) else f".{shorten(str(name), 60)}"
    return path.removeprefix("."), siblings


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _choices(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [choice for each in get_args(annotation) if each is not NoneType for choice in _choices(each)]
    return [annotation]


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _has_tag(model: type[BaseModel], tag: object) -> bool:
    return any(get_args(field.annotation) == (tag,) for field in model.model_fields.values())


def normalise_name(name: object) -> str:
    return str(name).strip().lower().replace("-", "").replace("_", "").replace(" ", "")
