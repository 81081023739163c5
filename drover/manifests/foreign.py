"""Converts another tool's node group to a NodeGroup, and tracks where each field came from and which were not read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from drover.model.common.validation import normalise_name

FieldPath = tuple[int | str, ...]
_BOOLEAN = TypeAdapter(bool)


class SourceDocument:
    """A document that tracks which of its fields have been read."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._read: set[FieldPath] = set()
        self._entered: set[FieldPath] = set()  # The ancestors of the fields that were read.
        self._normalised: dict[int, dict[str, Any]] = {}  # Each mapping with its keys normalised, by the mapping's id.

    def peek(self, path: FieldPath) -> Any:
        value = self._value
        for part in path:
            if isinstance(value, dict):
                if id(value) not in self._normalised:
                    self._normalised[id(value)] = {normalise_name(key): item for key, item in reversed(value.items())}
                value = self._normalised[id(value)].get(normalise_name(part))
            else:
                value = value[part] if isinstance(value, list) and isinstance(part, int) else None
        return value

    def consume(self, path: FieldPath) -> Any:
        self._read.add(normalised := _normalise(path))
        self._entered.update(normalised[:length] for length in range(len(normalised)))
        return self.peek(path)

    def item_paths(self, path: FieldPath) -> list[FieldPath]:
        found = self.peek(path)
        return [(*path, index) for index in range(len(found))] if isinstance(found, list) else []

    def unread_fields(self) -> Iterator[tuple[FieldPath, Any]]:
        """Yield each part of the document of which nothing was read, with its value."""
        return self._unread(self._value, ())

    def duplicate_keys(self, path: FieldPath) -> Iterator[FieldPath]:
        """Yield the keys of a mapping that differ from an earlier key only in spelling, and so were never read."""
        mapping, seen = self.peek(path), set[str]()
        for key in mapping if isinstance(mapping, dict) else ():
            if normalise_name(key) in seen:
                yield (*path, str(key))
            seen.add(normalise_name(key))

    def _unread(self, value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
        here = _normalise(path)
        if here in self._read or value is None:
            return
        if here not in self._entered or not isinstance(value, dict | list):
            yield path, value
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self._unread(item, (*path, key if isinstance(value, list) else str(key)))


@dataclass
class ManifestDraft:
    """A NodeGroup manifest that is being built from the group at `group_path` in another tool's document."""

    source: SourceDocument
    group_path: FieldPath
    manifest: dict[str, Any] = field(default_factory=lambda: {"kind": "NodeGroup", "metadata": {}, "spec": {}})
    origins: dict[FieldPath, FieldPath] = field(default_factory=dict)
    assumed: list[list[str]] = field(default_factory=list)  # The fields of `spec` that hold the other tool's defaults.
    initial_nodes: int | None = None  # The size of the new group, if that is not its minimum.
    refusals: list[tuple[FieldPath, str]] = field(default_factory=list)

    def peek(self, source: str) -> Any:
        return self.source.peek(self._resolve(source))

    def consume(self, source: str) -> Any:
        return self.source.consume(self._resolve(source))

    def refuse(self, source: str, why: str) -> None:
        self.refusals.append((self._resolve(source), why))

    def set_default(self, path: tuple[str, ...], default: Any) -> None:
        """Give a field of `spec` the other tool's default, unless the file has set it."""
        mapping = self.manifest["spec"]
        for parent in path[:-1]:  # Each parent is copied, because YAML's aliases let groups share one mapping.
            if not isinstance(present := mapping.get(parent, {}), dict):
                return
            mapping[parent] = dict(present)
            mapping = mapping[parent]
        if path[-1] not in mapping:
            mapping[path[-1]] = default
            self.assumed.append(list(path))

    def copy(self, source: str, target: str, convert: Callable[[Any], Any] = lambda value: value) -> None:
        """Copy between dotted paths. `source` is relative to the group, or to the document if it starts with `/`."""
        if (value := self.peek(source)) is not None and (value := convert(value)) is not None:
            self.consume(source)
            self.put(target, value)
            self.origins[_normalise(tuple(target.split(".")))] = self._resolve(source)

    def put(self, target: str, value: Any) -> None:
        *parents, last = target.split(".")
        mapping = self.manifest
        for parent in parents:
            mapping = mapping.setdefault(parent, {})
        mapping[last] = value

    def source_path(self, target: FieldPath) -> FieldPath:
        for length in range(len(target), 0, -1):
            if found := self.origins.get(_normalise(target[:length])):
                return (*found, *target[length:])
        return self.group_path

    def _resolve(self, path: str) -> FieldPath:
        return tuple(path[1:].split(".")) if path.startswith("/") else (*self.group_path, *path.split("."))


def as_boolean(value: Any) -> bool | None:
    try:
        return _BOOLEAN.validate_python(value.strip() if isinstance(value, str) else value)
    except ValidationError:
        return None


def format_path(path: FieldPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def _normalise(path: FieldPath) -> FieldPath:
    return tuple(part if isinstance(part, int) else normalise_name(part) for part in path)
