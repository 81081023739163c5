"""Reads the YAML and JSON files that people write, in whichever encoding their editor saved them."""

import codecs
import gc
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from drover.model.common.errors import Code, DroverError
from drover.model.common.validation import normalise_name

STANDARD_INPUT = "standard input"
MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 200_000
_ESCAPE = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML 1.1 would turn the names `007`, `1.10` and `1:30` into 7, 1.1 and 90. Here they stay text, as dates do."""

    def construct_as_written(self, node: yaml.ScalarNode) -> object:
        text: str = self.construct_scalar(node)
        for number in (int, float):
            with suppress(ValueError):
                if str(number(text)) == text:
                    return number(text)
        return text


for _kind in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_as_written)


class _WordLoader(_Loader):
    """Reads `yes`, `no`, `on` and `off` as strings, as YAML 1.2 does, because in a label they are not booleans."""

    def construct_word(self, node: yaml.ScalarNode) -> object:
        text: str = self.construct_scalar(node)
        return {"true": True, "false": False}.get(text, text)


_WordLoader.add_constructor("tag:yaml.org,2002:bool", _WordLoader.construct_word)


def expand_path(text: str) -> Path:
    """Return the path with `~` expanded, or unchanged if that home directory is unknown."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)


@dataclass(frozen=True)
class YamlDocument:
    value: Any
    _root: yaml.Node

    def line_of(self, place: Iterable[int | str]) -> int:
        """Return the line of a field, ignoring case. If the file lacks the field, use its nearest ancestor."""
        node, line = self._root, self._root.start_mark.line
        for part in place:
            found: tuple[yaml.Node, yaml.Node] | None = None
            if isinstance(node, yaml.MappingNode):
                name = normalise_name(part)
                found = next((pair for pair in node.value if normalise_name(pair[0].value) == name), None)
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                found = next(((item, item) for item in node.value[part : part + 1]), None)
            if not found:
                break
            line, node = found[0].start_mark.line, found[1]
        return int(line) + 1


def read_documents(path: Path | None, code: Code, *, keep_words: bool = False) -> list[YamlDocument]:
    """Return the non-empty documents of a file, or of standard input if `path` is None. Errors have this `code`."""
    source = path or STANDARD_INPUT
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DroverError(code, f"Cannot read {source}: {error.strerror}.") from error
    return _documents(data, source, code, _WordLoader if keep_words else _Loader)


def _documents(data: bytes, source: object, code: Code, loader: type[_Loader]) -> list[YamlDocument]:
    try:
        return [document for document in _parse(data, loader) if document.value is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise DroverError(code, f"{source}, line {line + 1}: {error.problem}.", _hint(_decode(data), line)) from error
    except (KeyError, AttributeError) as error:  # A tag such as !!bool is on a value of another type.
        raise DroverError(code, f"{source}: a value does not fit its `!!` tag.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise DroverError(code, f"{source}: {str(error).splitlines()[0]}.") from error


def read_mapping(path: Path, code: Code) -> dict[str, Any]:
    return _one_mapping(read_documents(path, code), path, code)


def parse_mapping(text: str, what: str) -> dict[str, Any]:
    """Parse the YAML mapping that was typed into a form's field."""
    documents = _documents(text.encode(errors="replace"), what, Code.BAD_INPUT, _WordLoader)
    return _one_mapping(documents, what, Code.BAD_INPUT)


def _one_mapping(found: list[YamlDocument], path: object, code: Code) -> dict[str, Any]:
    documents = [document.value for document in found]
    if len(documents) > 1:
        raise DroverError(code, f"{path} holds {len(documents)} YAML documents.", "Remove all but one of them.")
    if documents and not isinstance(documents[0], dict):
        actual = "a list" if isinstance(documents[0], list) else "a single value"
        way_out = "Write each field on its own line as `name: value`, with a space after the colon."
        raise DroverError(code, f"{path} must be a YAML mapping, but it is {actual}.", way_out)
    return {str(key): value for key, value in documents[0].items()} if documents else {}


def _hint(text: str, line: int) -> str:
    """Point out a character that pasting leaves behind and that is hard to see. The parser may fail a line after it."""
    suspects = {"\t": "a tab", "\xa0": "a no-break space", "```": "a Markdown fence"}
    for number, content in list(enumerate(text.splitlines(), start=1))[max(0, line - 1) : line + 1]:
        for suspect, name in suspects.items():
            if suspect in content:
                return f"Line {number} has {name}; remove it."
    return ""


def _parse(data: bytes, loader: type[_Loader]) -> list[YamlDocument]:
    if len(data) > MAX_BYTES:
        raise ValueError(f"the file is larger than {MAX_BYTES // 2**20} MiB")
    text = _join_surrogates(_decode(data))
    _check_shape(text)
    with _gc_paused():
        roots, constructor = list(yaml.compose_all(text, loader)), loader("")
        for root in roots:
            _refuse_repeated_keys(root)
        return [YamlDocument(constructor.construct_document(root), root) for root in roots]


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly scan the million live objects that a large file makes."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _join_surrogates(text: str) -> str:
    """Join the two escapes that JSON uses for a character such as an emoji, because YAML rejects them."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    return _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"') if found[1] else found[0], text)


def _check_shape(text: str) -> None:
    """Raise if the document nests too deeply, or would be too large with its aliases expanded."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor would expand for ever.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(open_collections) > MAX_DEPTH:
            raise ValueError(f"the file nests deeper than {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            raise ValueError(f"the file holds more than {MAX_VALUES:,} values, aliases expanded")


def _refuse_repeated_keys(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
            _refuse_repeated_keys(value)
