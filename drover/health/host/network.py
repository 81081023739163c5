"""Checks the machine's own network links. The links of pods, bridges and tunnels have no device, and are skipped."""

import re
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings
from drover.health.host.evaluation import build_finding, track_counter
from drover.health.host.files import exists, list_dir, read_match, read_number, skip_if_removed

_STATE = re.compile("up|unknown|down|lowerlayerdown|dormant|testing|notpresent")
_UP = ("up", "unknown")  # Some drivers never report a state.


@dataclass(frozen=True)
class NetworkLink:
    name: str
    state: str
    errors: int
    carrier_changes: int


def read_links(host: Host) -> tuple[NetworkLink, ...]:
    folder, links = host.path("/sys/class/net"), []
    for name in list_dir(folder):
        with skip_if_removed(folder / name):
            if name in host.limits.host.interfaces or exists(folder / name / "device"):
                links.append(_read_link(folder / name))
    return tuple(links)


def _read_link(folder: Path) -> NetworkLink:
    return NetworkLink(
        folder.name,
        state=read_match(folder / "operstate", _STATE)[0],
        errors=read_number(folder / "statistics/rx_errors") + read_number(folder / "statistics/tx_errors"),
        carrier_changes=read_number(folder / "carrier_changes") if exists(folder / "carrier_changes") else 0,
    )


LINKS = CheckSource("network", read_links)


def evaluate_links(links: tuple[NetworkLink, ...], context: CheckContext) -> CheckFinding:
    limits = context.limits.host
    if not links and not limits.interfaces:
        raise NotApplicable("No network link has a device of its own")
    states = {link.name: link.state for link in links}
    up = [link.name for link in links if link.state in _UP]
    used = context.history.setdefault("used", set())
    used.update(up)
    failed = [f"{name} is {states.get(name, 'missing')}" for name in limits.interfaces if name not in up]
    degraded = [] if up else ["No network link is up"]
    for link in links:
        if link.name not in used:
            continue
        if link.state not in _UP and not limits.interfaces:
            degraded.append(f"{link.name} was up, and is {link.state}")
        if (errors := track_counter(context, (link.name, "errors"), link.errors)) >= limits.network_errors:
            degraded.append(f"{link.name} has {errors:,} new errors")
        if (flaps := track_counter(context, (link.name, "changes"), link.carrier_changes) // 2) >= limits.link_flaps:
            degraded.append(f"{link.name} went down and up {flaps} times")
    readings: Readings = {"up": len(up), "links": len(links), "errors": sum(link.errors for link in links)}
    return build_finding(readings, failed=failed, degraded=degraded)
