"""The machine's own network links. Those of pods, bridges and tunnels have no device, and are passed over."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import Absent, Context, Finding, Host, Source, Unreadable
from drover.health.host.files import exists, names_in, read_match, read_number, read_number_if_there
from drover.health.host.judging import rise, verdict
from drover.model.health.results import Reading

_STATE = re.compile("up|unknown|down|lowerlayerdown|dormant|testing|notpresent")
_UP = ("up", "unknown")  # some drivers never say


@dataclass(frozen=True)
class Link:
    name: str
    state: str
    errors: int
    carrier_changes: int


def read_links(host: Host) -> tuple[Link, ...]:
    folder, links = host.path("/sys/class/net"), []
    for name in names_in(folder):
        try:
            if name in host.limits.host.interfaces or exists(folder / name / "device"):
                links.append(_link(folder / name))
        except Unreadable:
            if exists(folder / name):  # else it has just been detached, or moved into a pod
                raise
    return tuple(links)


def _link(folder: Path) -> Link:
    return Link(
        folder.name,
        state=read_match(folder / "operstate", _STATE)[0],
        errors=read_number(folder / "statistics/rx_errors") + read_number(folder / "statistics/tx_errors"),
        carrier_changes=read_number_if_there(folder / "carrier_changes") or 0,
    )


LINKS = Source("network", read_links)


def judge_links(links: tuple[Link, ...], context: Context) -> Iterator[Finding]:
    limits = context.limits.host
    if not links and not limits.interfaces:
        raise Absent("No network link has a device of its own")
    states = {link.name: link.state for link in links}
    up = [link.name for link in links if link.state in _UP]
    used = context.memory.setdefault("used", set())
    used.update(up)
    failed = [f"{name} is {states.get(name, 'missing')}" for name in limits.interfaces if name not in up]
    degraded = [] if up else ["No network link is up"]
    for link in links:
        if link.name not in used:
            continue
        if link.state not in _UP and not limits.interfaces:
            degraded.append(f"{link.name} was up, and is {link.state}")
        if (errors := rise(context, (link.name, "errors"), link.errors)) >= limits.network_errors:
            degraded.append(f"{link.name} has {errors:,} new errors")
        if (flaps := rise(context, (link.name, "changes"), link.carrier_changes) // 2) >= limits.link_flaps:
            degraded.append(f"{link.name} went down and up {flaps} times")
    readings: dict[str, Reading] = {"up": len(up), "links": len(links), "errors": sum(link.errors for link in links)}
    yield verdict(readings, failed=failed, degraded=degraded)
