"""Turns another tool's node group into ours, and remembers where each field came from and which were left."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from drover.model.common.validation import normalise_name

FieldPath = tuple[int | str, ...]
_BOOLEAN = TypeAdapter(bool)


class SourceDocument:
    """One document, which notes what is read from it."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._read: set[FieldPath] = set()
        self._entered: set[FieldPath] = set()  # what holds something that was read
        self._by_letters: dict[int, dict[str, Any]] = {}  # by a mapping's id

    def peek(self, place: FieldPath) -> Any:
        value = self._value
        for part in place:
            if isinstance(value, dict):
                if id(value) not in self._by_letters:
                    self._by_letters[id(value)] = {normalise_name(key): item for key, item in reversed(value.items())}
                value = self._by_letters[id(value)].get(normalise_name(part))
            else:
                value = value[part] if isinstance(value, list) and isinstance(part, int) else None
        return value

    def consume(self, place: FieldPath) -> Any:
        self._read.add(plain := _plain(place))
        self._entered.update(plain[:length] for length in range(len(plain)))
        return self.peek(place)

    def item_paths(self, place: FieldPath) -> list[FieldPath]:
        found = self.peek(place)
        return [(*place, index) for index in range(len(found))] if isinstance(found, list) else []

    def unread_fields(self) -> Iterator[tuple[FieldPath, Any]]:
        """Each part of the document of which nothing was read, with its value."""
        return self._unread(self._value, ())

    def duplicate_keys(self, place: FieldPath) -> Iterator[FieldPath]:
        """The keys of a mapping that differ from an earlier one only in spelling, and so were never read."""
        mapping, seen = self.peek(place), set[str]()
        for key in mapping if isinstance(mapping, dict) else ():
            if normalise_name(key) in seen:
                yield (*place, str(key))
            seen.add(normalise_name(key))

    def _unread(self, value: Any, place: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
        here = _plain(place)
        if here in self._read or value is None:
            return
        if here not in self._entered or not isinstance(value, dict | list):
            yield place, value
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self._unread(item, (*place, key if isinstance(value, list) else str(key)))


@dataclass
class ManifestDraft:
    """Our manifest, as it is being put together from the group at `place`."""

    source: SourceDocument
    place: FieldPath
    manifest: dict[str, Any] = field(default_factory=lambda: {"kind": "NodeGroup", "metadata": {}, "spec": {}})
    origins: dict[FieldPath, FieldPath] = field(default_factory=dict)
    assumed: list[list[str]] = field(default_factory=list)  # the fields of `spec` that hold the other tool's defaults
    initial_nodes: int | None = None  # the size of the new group, if that is not its minimum
    refusals: list[tuple[FieldPath, str]] = field(default_factory=list)

    def peek(self, theirs: str) -> Any:
        return self.source.peek(self._theirs(theirs))

    def consume(self, theirs: str) -> Any:
        return self.source.consume(self._theirs(theirs))

    def refuse(self, theirs: str, why: str) -> None:
        self.refusals.append((self._theirs(theirs), why))

    def set_default(self, path: tuple[str, ...], default: Any) -> None:
        """Gives a field of `spec` the other tool's default, unless the file has set it."""
        inside = self.manifest["spec"]
        for parent in path[:-1]:  # each is copied, because YAML's aliases let groups share one mapping
            if not isinstance(present := inside.get(parent, {}), dict):
                return
            inside[parent] = dict(present)
            inside = inside[parent]
        if path[-1] not in inside:
            inside[path[-1]] = default
            self.assumed.append(list(path))

    def copy(self, theirs: str, ours: str, convert: Callable[[Any], Any] = lambda value: value) -> None:
        """Dotted paths. Theirs is within the group, or from the document's top if it begins with a slash."""
        place = self._theirs(theirs)
        if (value := self.source.peek(place)) is not None and (value := convert(value)) is not None:
            self.source.consume(place)
            self.put(ours, value)
            self.origins[_plain(tuple(ours.split(".")))] = place

    def put(self, ours: str, value: Any) -> None:
        *parents, last = ours.split(".")
        inside = self.manifest
        for parent in parents:
            inside = inside.setdefault(parent, {})
        inside[last] = value

    def source_path(self, ours: FieldPath) -> FieldPath:
        for length in range(len(ours), 0, -1):
            if found := self.origins.get(_plain(ours[:length])):
                return (*found, *ours[length:])
        return self.place

    def _theirs(self, path: str) -> FieldPath:
        return tuple(path[1:].split(".")) if path.startswith("/") else (*self.place, *path.split("."))


def as_boolean(value: Any) -> bool | None:
    """None for a value that is neither true nor false."""
    try:
        return _BOOLEAN.validate_python(value.strip() if isinstance(value, str) else value)
    except ValidationError:
        return None


def format_path(place: FieldPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")


def _plain(place: FieldPath) -> FieldPath:
    return tuple(part if isinstance(part, int) else normalise_name(part) for part in place)
