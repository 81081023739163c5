"""Decides what becomes of the fields of another tool's file that Drover did not read.

Each format has a rule for every field that it knows. A field with no rule is refused, because it may change the nodes.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from drover.manifests.foreign import FieldPath, as_boolean
from drover.model.common.errors import did_you_mean
from drover.model.common.validation import normalise_name

FieldRule = Callable[[Any], str]  # Returns why a field's value is refused, or an empty string if it can be ignored.


def ignore_field(_: Any) -> str:
    """Accept any value, because the field has no effect on a group's nodes."""
    return ""


def refuse_if_set(why: str) -> FieldRule:
    """Return the rule for a field that Drover cannot honour. An empty, zero or false value asks for nothing."""
    return lambda value: "" if not value or as_boolean(value) is False or value == "0" else why


def accept_only(accepted: object, why: str) -> FieldRule:
    """Return the rule for a field whose one accepted value describes what Drover does anyway."""
    return lambda value: "" if accepted in (value, as_boolean(value)) else why


class FieldRules:
    """A format's rules, by dotted path from the top of its document. Paths leave out the indexes of lists."""

    def __init__(self, rules: Mapping[str, FieldRule]) -> None:
        self._paths = [path.split(".") for path in rules]
        self._rules = {tuple(map(normalise_name, path.split("."))): rule for path, rule in rules.items()}

    def check(self, path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, str]]:
        """Yield each field at or under `path`, with why it is refused, or an empty string if it can be ignored."""
        names = tuple(normalise_name(part) for part in path if isinstance(part, str))
        if value is None:
            return
        if rule := self._rules.get(names):
            yield path, rule(value)
        elif not self._names_under(names):
            hint = did_you_mean(str(path[-1]), self._names_under(names[:-1])) or "Leave it out."
            yield path, f"Drover does not know this field, so it cannot tell whether it changes the nodes. {hint}"
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from self.check((*path, str(key)), item)
        else:
            yield path, "It must be a YAML mapping of `name: value` fields."

    def _names_under(self, path: tuple[str, ...]) -> list[str]:
        longer = (known for known in self._paths if len(known) > len(path))
        return sorted({known[len(path)] for known in longer if tuple(map(normalise_name, known[: len(path)])) == path})
