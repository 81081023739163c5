"""The manual's table of how the clouds differ."""

from collections.abc import Callable

from drover.clouds.provider import CanPowerOff, CanStart, Provider
from drover.clouds.registry import provider_class
from drover.model.common.enums import Cloud
from tools.reference.markdown import table

_ROWS: dict[str, Callable[[type[Provider]], str | bool]] = {
    "Kubernetes service": lambda it: it.traits.service,
    "A group's name": lambda it: it.traits.name_rule,
    "Capacity types": lambda it: ", ".join(it.traits.capacity_types),
    "Several machine types in a group": lambda it: it.traits.many_machine_types,
    "Zones": lambda it: it.traits.has_zones,
    "Quota is checked beforehand": lambda it: it.traits.reads_quota,
    "Takes a token with a reboot and a release": lambda it: it.traits.repeats_are_safe,
    "Drover can power a machine off": lambda it: issubclass(it, CanPowerOff),
    "Drover can start a stopped machine": lambda it: issubclass(it, CanStart),
    "Minor versions that a new pool may be behind": lambda it: str(it.traits.version_skew),
    "Changed tags reach running machines": lambda it: it.traits.can_retag_machines,
    "Manifest fields that it refuses": lambda it: ", ".join(f"`{path}`" for path in it.traits.unsupported_fields),
    "A hazard that cannot be turned off": lambda it: it.traits.unavoidable_hazard,
}


def capability_table() -> str:
    """In Markdown. Imports every cloud's SDK."""
    providers = [provider_class(cloud) for cloud in Cloud]
    rows = ([title, *(_cell(read(each)) for each in providers)] for title, read in _ROWS.items())
    return table(["", *(each.traits.title for each in providers)], rows)


def _cell(value: str | bool) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value.rstrip(".") or "-"
