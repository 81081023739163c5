"""The options that many commands take together."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from starters._support import options


@dataclass(frozen=True)
class NodeSelection:
    nodes: options.Nodes = None
    selector: options.Selector = ""


@dataclass(frozen=True)
class DrainFlags:
    policy: options.Policy = "graceful"
    allow: options.Allow = None
    timeout: options.Timeout = "30m"
    surge: options.Surge = None
    urgent: options.Urgent = False


@dataclass(frozen=True)
class GroupDrainFlags:
    policy: options.Policy = "graceful"
    allow: options.Allow = None
    timeout: options.ReleaseTimeout = "45m"
    urgent: options.Urgent = False


@dataclass(frozen=True)
class RequestFlags:
    reason: options.Reason = ""
    require_approval: options.RequireApproval = False


@dataclass(frozen=True)
class CommonFlags:
    dry_run: options.DryRun = False
    no_wait: options.NoWait = False
    yes: options.Yes = False
    as_json: options.Json = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as separate options, and pass the command the dataclass."""
    parameters = signature(command).parameters.values()
    groups: dict[str, Any] = {param.name: param.annotation for param in parameters if is_dataclass(param.annotation)}
    fields = {name: signature(group).parameters for name, group in groups.items()}
    flat = [field for param in parameters for field in fields.get(param.name, {param.name: param}).values()]

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in fields[name]})
        command(**arguments)

    wrapper.__signature__ = Signature([param.replace(kind=Parameter.KEYWORD_ONLY) for param in flat])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {param.name: param.annotation for param in flat}
    return wrapper
