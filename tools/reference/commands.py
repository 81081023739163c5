"""Generates the reference of commands and options from the CLI.

An option that many commands share is described once.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from typer.main import get_command

from starters.cli import app
from tools.reference.markdown import table

_SHARED_FROM = 5  # An option counts as shared once this many commands have it.
_HEAD = ("Takes", "Default", "Meaning")


@dataclass(frozen=True)
class _Parameter:
    name: str
    usage: str
    default: str
    meaning: str

    @property
    def row(self) -> tuple[str, str, str]:
        return f"`{self.usage}`", self.default, self.meaning


def commands_reference() -> str:
    root = get_command(app)
    commands = list(_leaves(root, "drover", ""))
    uses = Counter(param for _, name, command in commands for param in _parameters(name, command))
    shared = [param for param, count in uses.items() if count >= _SHARED_FROM]
    blocks = ["## Shared arguments and options", table(_HEAD, (param.row for param in shared))]
    blocks += ["And of `drover` itself:", table(_HEAD, (param.row for param in _parameters("drover", root)))]
    for panel in dict.fromkeys(panel for panel, _, _ in commands):
        blocks.append(f"## {panel}")
        for _, name, command in (entry for entry in commands if entry[0] == panel):
            blocks += _section(name, command, shared)
    return "\n\n".join(blocks)


def _section(name: str, command: Any, shared: list[_Parameter]) -> Iterator[str]:
    parameters = _parameters(name, command)
    yield f"### `{name}`"
    yield " ".join(command.help.split())
    if own := [param for param in parameters if param not in shared]:
        yield table(_HEAD, (param.row for param in own))
    if also := [f"`{param.name}`" for param in parameters if param in shared]:
        yield f"Shared: {', '.join(also)}."


def _leaves(command: Any, name: str, panel: str) -> Iterator[tuple[str, str, Any]]:
    if not hasattr(command, "commands"):
        yield panel, name, command
        return
    for word, inner in command.commands.items():
        yield from _leaves(inner, f"{name} {word}", panel or inner.rich_help_panel)


def _parameters(name: str, command: Any) -> list[_Parameter]:
    return [_parameter(name, param) for param in command.params]


def _parameter(command: str, found: Any) -> _Parameter:
    is_option = found.opts[0].startswith("-")
    takes_value = not getattr(found, "is_flag", False)
    if not found.help or (takes_value and not found.metavar):
        raise ValueError(f"{found.opts[0]} of `{command}` needs `help` and, for a value, `metavar`.")
    flags = ", ".join([*found.opts, *found.secondary_opts]) if is_option else ""
    value = f"{found.metavar}{'...' if found.nargs < 0 else ''}" if takes_value else ""
    meaning, _, stated_default = f" {found.help}".partition(" Default: ")
    default = "" if found.default in (None, "", False) else "on" if found.default is True else f"`{found.default}`"
    default = "required" if found.required else stated_default.removesuffix(".") or default
    return _Parameter(found.opts[0] if is_option else value, f"{flags} {value}".strip(), default, meaning.strip())
