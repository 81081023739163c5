"""Evaluates the CEL selectors of DeviceClasses and ResourceClaims, with the functions that Kubernetes adds to CEL."""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any, TypeVar

from drover.model.cluster.devices import Device
from drover.model.cluster.quantities import parse_quantity

Value = TypeVar("Value")
_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_TOKEN = re.compile(rf"{_STRING}|cel\s*\.\s*bind\s*\(|.", re.DOTALL)
_OPTIONAL = re.compile(rf"{_STRING}|\.\?\s*(\w+)|\.\s*(orValue|hasValue)\b")
_DOMAIN = re.compile(r"""\[\s*["']([^"']+)["']\s*\]""")
_READS_UNNAMED_KEYS = re.compile(r"\b(all|exists|exists_one|filter|map|size)\s*\(|\+")
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([-.\w]+))?(?:\+[-.\w]+)?")


class SelectorResult(Enum):
    YES = auto()
    NO = auto()
    FAILS = auto()  # It reads an attribute that the device lacks, and the scheduler then gives up on the node.
    UNKNOWN = auto()  # It uses a part of CEL that Drover does not have.


def evaluate_selector(expression: str, device: Device) -> SelectorResult:
    """Evaluate a selector. Every device has its own UUID, so results are cached by only the values that it can read."""
    reads_all = _may_read_unnamed_keys(expression)

    def read(values: Mapping[str, Value]) -> tuple[tuple[str, Value], ...]:
        return tuple(pair for pair in values.items() if reads_all or pair[0].rpartition("/")[2] in expression)

    values = read(device.attributes), read(device.versions), read(device.capacity)
    return _evaluate(expression, device.driver, device.shareable, *values)


@lru_cache(maxsize=1024)
def _may_read_unnamed_keys(expression: str) -> bool:
    return bool(_READS_UNNAMED_KEYS.search(expression))


@lru_cache(maxsize=16_384)
def _evaluate(
    expression: str,
    driver: str,
    shareable: bool,
    attributes: tuple[tuple[str, object], ...],
    versions: tuple[tuple[str, str], ...],
    capacity: tuple[tuple[str, int], ...],
) -> SelectorResult:
    import cel  # Only a cluster that uses DRA pays for loading it.

    def by_domain(values: Mapping[str, object]) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {domain: {} for domain in _DOMAIN.findall(expression)}
        for full_name, value in values.items():
            domain, _, name = full_name.partition("/")
            domains.setdefault(domain, {})[name] = value
        return domains

    try:
        device = {
            "driver": driver,
            "allowMultipleAllocations": shareable,
            "attributes": by_domain(dict(attributes) | {name: _semver(version) for name, version in versions}),
            "capacity": by_domain({name: _quantity(amount) for name, amount in capacity}),
        }
        result = cel.evaluate(_in_plain_cel(expression), cel.Context({"device": device}, _functions()))
    except KeyError:
        return SelectorResult.FAILS
    except Exception:  # The library raises a different built-in type for each kind of fault in an expression.
        return SelectorResult.UNKNOWN
    return SelectorResult.YES if result is True else SelectorResult.NO if result is False else SelectorResult.UNKNOWN


@lru_cache(maxsize=1024)
def _in_plain_cel(expression: str) -> str:
    """Rewrite the two extensions of the syntax that the library lacks. An optional value becomes a short list."""

    def as_a_call(found: re.Match[str]) -> str:
        return f".optionalField('{found[1]}')" if found[1] else f".{found[2]}InList" if found[2] else found[0]

    return _without_bindings(_TOKEN.findall(_OPTIONAL.sub(as_a_call, expression)))


def _without_bindings(tokens: list[str]) -> str:
    """`cel.bind(name, value, body)` becomes `[value].map(name, body)[0]`."""
    open_brackets: list[tuple[str, list[str]]] = [("", [""])]  # each with the arguments that have been read so far
    for token in tokens:
        if token in "([{" or token.startswith("cel"):
            open_brackets.append((token, [""]))
        elif token in ")]}":
            opening, parts = open_brackets.pop()
            bound = opening.startswith("cel")
            text = "[{1}].map({0}, {2})[0]".format(*parts) if bound else f"{opening}{','.join(parts)}{token}"
            open_brackets[-1][1][-1] += text
        elif token == ",":
            open_brackets[-1][1].append("")
        else:
            open_brackets[-1][1][-1] += token
    ((_, (text,)),) = open_brackets
    return text


def _quantity(written: object) -> dict[str, Any]:
    return {"amount": float(parse_quantity(str(written)))}


def _semver(written: str) -> dict[str, Any]:
    if not (parts := _VERSION.fullmatch(written)):
        raise ValueError(f"{written} is not a semantic version")
    return {"numbers": [int(parts[1]), int(parts[2]), int(parts[3])], "prerelease": parts[4] or ""}


def _compare(first: dict[str, Any], second: dict[str, Any]) -> int:
    def order(value: dict[str, Any]) -> Any:
        if "amount" in value:
            return value["amount"]
        names = [(0, int(name), "") if name.isdecimal() else (1, 0, name) for name in value["prerelease"].split(".")]
        return value["numbers"], not value["prerelease"], names

    return int(order(first) > order(second)) - int(order(first) < order(second))


def _amount(value: dict[str, Any] | int) -> float:
    return float(value["amount"] if isinstance(value, dict) else value)


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    from cel.stdlib import STDLIB_FUNCTIONS

    return {
        **STDLIB_FUNCTIONS,
        "quantity": _quantity,
        "semver": _semver,
        "compareTo": _compare,
        "isGreaterThan": lambda first, second: _compare(first, second) > 0,
        "isLessThan": lambda first, second: _compare(first, second) < 0,
        "asInteger": lambda quantity: int(quantity["amount"]),
        "asApproximateFloat": _amount,
        "add": lambda first, second: {"amount": _amount(first) + _amount(second)},
        "sub": lambda first, second: {"amount": _amount(first) - _amount(second)},
        "major": lambda version: version["numbers"][0],
        "minor": lambda version: version["numbers"][1],
        "patch": lambda version: version["numbers"][2],
        "optionalField": lambda fields, name: [fields[name]] if name in fields else [],
        "orValueInList": lambda found, otherwise: found[0] if found else otherwise,
        "hasValueInList": bool,
    }
