"""Checks InfiniBand ports, including the RoCE and EFA ports that the kernel lists with them."""

import re
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings
from drover.health.host import files
from drover.health.host.evaluation import build_finding, track_counter, track_fault
from drover.health.host.files import exists, list_dir, list_dir_if_exists, read_match, read_number, read_text
from drover.model.common.text import join_some

_STATE = re.compile(r"[0-9]{1,2}: ([\w <>]{1,40})")
_RATE = re.compile(r"([0-9]{1,6}(?:\.[0-9])?) Gb/sec.*")


@dataclass(frozen=True)
class InfinibandPort:
    name: str  # For example, mlx5_0/1.
    state: str
    physical: str
    layer: str
    gbps: float | None  # Read only for an active port, because the kernel may refuse to report it otherwise.
    downed: int | None  # How often the link was lost. EFA has no such counter.
    virtual: bool = False  # An SR-IOV function, which goes up and down with the pod that uses it.

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE" and self.physical == "LinkUp"


def read_ports(host: Host) -> tuple[InfinibandPort, ...]:
    folder = host.path("/sys/class/infiniband")
    ports: list[InfinibandPort] = []
    for device in list_dir_if_exists(folder):
        with files.skip_if_removed(folder / device):
            ports += [_read_port(folder / device / "ports" / number) for number in list_dir(folder / device / "ports")]
    return tuple(ports)


def _read_port(folder: Path) -> InfinibandPort:
    state, counter = read_match(folder / "state", _STATE)[1], folder / "counters/link_downed"
    counted = exists(counter) and not read_text(counter).startswith("N/A")
    return InfinibandPort(
        name=f"{folder.parents[1].name}/{folder.name}",
        state=state,
        physical=read_match(folder / "phys_state", _STATE)[1],
        layer=read_text(folder / "link_layer", 20),
        gbps=float(read_match(folder / "rate", _RATE)[1]) if state == "ACTIVE" else None,
        downed=read_number(counter) if counted else None,
        virtual=exists(folder.parents[1] / "device/physfn"),
    )


PORTS = CheckSource("infiniband", read_ports)


def evaluate_ports(ports: tuple[InfinibandPort, ...], context: CheckContext) -> CheckFinding:
    limits, active = context.limits.host, [port for port in ports if port.active]
    if not ports and not limits.infiniband_ports:
        raise NotApplicable("This machine has no InfiniBand port")
    lost, suspect = _find_down_ports(ports, context)
    too_long = track_fault(context, bool(lost)) >= limits.infiniband_down_for.total_seconds()
    degraded = suspect + [
        f"{port.name} runs at {port.gbps:g} Gb/s, under {limits.min_infiniband_gbps:g}"
        for port in active
        if port.gbps is not None and port.gbps < limits.min_infiniband_gbps
    ]
    for port in ports:
        if port.downed is not None and (flaps := track_counter(context, port.name, port.downed)) >= limits.link_flaps:
            degraded.append(f"{port.name} lost its link {flaps} times")
    readings: Readings = {
        "active": len(active),
        "ports": len(ports),
        "slowest_gbps": min((port.gbps for port in active if port.gbps is not None), default=None),
        "layer": ", ".join(sorted({port.layer for port in ports})),
    }
    failed, failing = (lost, []) if too_long else ([], lost)
    return build_finding(readings, failed=failed, failing=failing, degraded=degraded)


def _find_down_ports(ports: tuple[InfinibandPort, ...], context: CheckContext) -> tuple[list[str], list[str]]:
    """Describe the down ports that should be active, and those that only seem cabled. Uncabled ports are ignored."""
    active, down = [port for port in ports if port.active], [port for port in ports if not port.active]
    if (expected := context.limits.host.infiniband_ports) is not None:
        names = f" (not {join_some([port.name for port in down])})" if down else ""
        return [f"{len(active)} of {expected} ports are active{names}"] if len(active) < expected else [], []
    used = context.history.setdefault("used", set())
    used.update(port.name for port in active)
    lost, suspect = [], []
    for port in (port for port in down if not port.virtual):
        if port.name in used:
            lost.append(f"{port.name} was active, and is {port.state} ({port.physical})")
        elif port.downed or port.physical == "LinkUp":
            suspect.append(f"{port.name} has had a link, and is {port.state} ({port.physical})")
    return lost, suspect
