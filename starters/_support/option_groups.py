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
    """Typer sees a bundle's fields in the place of the parameter that has its type."""
    own = signature(command).parameters.values()
    bundles: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    fields = {name: signature(bundle).parameters for name, bundle in bundles.items()}
    shown = [it for each in own for it in (fields[each.name].values() if each.name in bundles else [each])]

    @wraps(command)
    def bundled(**given: Any) -> None:
        for name, bundle in bundles.items():
            given[name] = bundle(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    bundled.__signature__ = Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in shown])  # type: ignore[attr-defined]
    bundled.__annotations__ = {each.name: each.annotation for each in shown}
    return bundled
