"""Checks that saved data is read with nothing lost."""

import json

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from drover.model.common.record_base import StoredModel


def lost(saved, read, path=""):
    """Describe each part of the JSON `saved` that is missing or different in the object `read`."""
    return [*_unknown(read), *_differences(saved, to_jsonable_python(read, by_alias=True), path)]


def _differences(saved, read, path):
    if isinstance(saved, dict) and isinstance(read, dict):
        for key, value in saved.items():
            yield from _differences(value, read[key], f"{path}.{key}") if key in read else [f"{path}.{key} is dropped"]
    elif isinstance(saved, list) and isinstance(read, list) and len(saved) == len(read):
        for index, pair in enumerate(zip(saved, read, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif saved != read:
        yield f"{path} was {json.dumps(saved)[:200]}, and is read as {json.dumps(read)[:200]}"


def _unknown(value):
    """Yield the unknown fields in a record. A record keeps such a field, but that does not mean it is understood."""
    if isinstance(value, StoredModel):
        yield from (f"{type(value).__name__} does not know `{name}`" for name in value.model_extra)
    inside = dict(value) if isinstance(value, BaseModel) else value
    for item in inside.values() if isinstance(inside, dict) else inside if isinstance(inside, list | tuple) else ():
        yield from _unknown(item)
