"""Forms whose errors stand beside their fields, and which keep what was typed."""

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
        self.fields = {each.name: each for each in fields}
        self.errors: list[DroverError] = []  # that belong to no field
        self._defaults = {each.name: each.value for each in fields}

    def __getitem__(self, name: str) -> FormField:
        return self.fields[name]

    @property
    def first_invalid_field(self) -> str:
        return next((each.name for each in self.fields.values() if each.errors), "")

    @property
    def has_errors(self) -> bool:
        return bool(self.errors or self.first_invalid_field)

    @property
    def has_advanced_values(self) -> bool:
        """Whether something was chosen that would else be folded away."""
        folded = (each for each in self.fields.values() if each.advanced and each.kind != "hidden")
        return any(each.value != self._defaults[each.name] for each in folded)

    def fill(self, sent: FormData | Mapping[str, str], *, whole: bool) -> None:
        """A browser leaves out a box that is not ticked, so only the whole form says that one was cleared."""
        for each in self.fields.values():
            if whole or each.name in sent:
                values = sent.getlist(each.name) if isinstance(sent, FormData) else [sent[each.name]]
                each.values = [value.replace("\r\n", "\n") for value in values if isinstance(value, str)]

    def attach_error(self, error: DroverError, places: Mapping[str, str] = {}) -> None:
        """Puts each fault beside its field. `places` has the field for each path that is not its name."""
        faults: dict[str, str] = error.details.get("fields") or {"": ""}
        known = {**{name: name for name, each in self.fields.items() if each.kind != "hidden"}, **places}
        for path, fault in faults.items():
            under = (
                each for each in known if re.match(rf"{re.escape(normalise_name(each))}($|[.\[])", normalise_name(path))
            )
            if place := max(under, key=len, default="") or _named_in(fault, known):
                self[known[place]].errors.append(_beside(fault, place))
            else:
                self.errors.append(DroverError(error.code, fault) if fault else error)


def _named_in(fault: str, known: Mapping[str, str]) -> str:
    """A rule over several fields has no path, and names the one to mend first."""
    return next((name for name in re.findall(r"`(\w+)`", fault) if name in known), "")


def _beside(fault: str, path: str) -> str:
    """Beside its field, a fault need not name it."""
    if fault == f"`{path}` is missing.":
        return "This is needed."
    text = re.sub(rf"^`{re.escape(path)}(\[\d+\])?`: ", "", fault).replace(
        "should be a valid integer, unable to parse string as an integer", "should be a whole number"
    )
    return text[:1].upper() + text[1:]
