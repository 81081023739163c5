"""Forms that show each error beside its field, and keep what the user typed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from starlette.datastructures import FormData

from drover.model.common.errors import DroverError
from drover.model.common.validation import normalise_name

Kind = Literal["text", "number", "lines", "yaml", "tick", "ticks", "choice", "files", "hidden"]


@dataclass
class FormField:
    name: str
    label: str
    kind: Kind = "text"
    hint: str = ""
    choices: Sequence[tuple[str, str]] = ()  # value and label
    values: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    advanced: bool = False
    required: bool = False

    @property
    def value(self) -> str:
        return self.values[-1] if self.values else ""


class Form:
    def __init__(self, *fields: FormField) -> None:
        self.fields = {field.name: field for field in fields}
        self.errors: list[DroverError] = []  # the errors that belong to no field
        self._defaults = {field.name: field.value for field in fields}

    def __getitem__(self, name: str) -> FormField:
        return self.fields[name]

    @property
    def first_invalid_field(self) -> str:
        return next((field.name for field in self.fields.values() if field.errors), "")

    @property
    def has_errors(self) -> bool:
        return bool(self.errors or self.first_invalid_field)

    @property
    def has_advanced_values(self) -> bool:
        """Whether a field in the collapsed "More options" section differs from its default."""
        advanced = (field for field in self.fields.values() if field.advanced and field.kind != "hidden")
        return any(field.value != self._defaults[field.name] for field in advanced)

    def fill(self, sent: FormData) -> None:
        """Set every field from a submitted form. A browser omits an unticked box, so a missing field is cleared."""
        for form_field in self.fields.values():
            form_field.values = []
        self.prefill(sent)

    def prefill(self, sent: FormData | Mapping[str, str]) -> None:
        """Set the fields that `sent` names, and leave the others at their defaults."""
        for name in self.fields.keys() & sent.keys():
            values = sent.getlist(name) if isinstance(sent, FormData) else [sent[name]]
            self[name].values = [value.replace("\r\n", "\n") for value in values if isinstance(value, str)]

    def attach_error(self, error: DroverError, aliases: Mapping[str, str] = {}) -> None:
        """Put each validation message beside its field. `aliases` maps a path to a field that has another name."""
        messages: dict[str, str] = error.details.get("fields") or {"": ""}
        known = {**{name: name for name, field in self.fields.items() if field.kind != "hidden"}, **aliases}
        for path, message in messages.items():
            parents = (parent for parent in known if _is_within(path, parent))
            if parent := max(parents, key=len, default="") or _first_field_named(message, known):
                self[known[parent]].errors.append(_without_path(message, parent))
            else:
                self.errors.append(DroverError(error.code, message) if message else error)


def _is_within(path: str, parent: str) -> bool:
    return bool(re.match(rf"{re.escape(normalise_name(parent))}($|[.\[])", normalise_name(path)))


def _first_field_named(message: str, known: Mapping[str, str]) -> str:
    """A rule that covers several fields has no path. Its message names the field to correct first."""
    return next((name for name in re.findall(r"`(\w+)`", message) if name in known), "")


def _without_path(message: str, path: str) -> str:
    """Reword a message to be shown beside its field, where the field's name is redundant."""
    if message == f"`{path}` is missing.":
        return "This field is required."
    text = re.sub(rf"^`{re.escape(path)}(\[\d+\])?`: ", "", message)
    text = text.replace("a valid integer, unable to parse string as an integer", "a whole number")
    return text[:1].upper() + text[1:]
