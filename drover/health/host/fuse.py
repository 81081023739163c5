"""FUSE mounts, such as those of object stores, whose daemons can fall behind."""

from collections.abc import Iterator
from dataclasses import dataclass

from drover.health.check import Absent, Context, Finding, Host, Source, Unreadable
from drover.health.host.files import exists, names_if_there, read_number
from drover.health.host.judging import lasting, verdict
from drover.model.health.host_thresholds import HostLimits
from drover.model.health.results import Reading, Remedy

_FILES = ("waiting", "congestion_threshold", "max_background")


@dataclass(frozen=True)
class Connection:
    name: str
    waiting: int
    congestion_threshold: int
    max_background: int


def read_connections(host: Host) -> tuple[Connection, ...]:
    folder, connections = host.path("/sys/fs/fuse/connections"), []
    for name in names_if_there(folder):
        try:
            connections.append(Connection(name, *(read_number(folder / name / file) for file in _FILES)))
        except Unreadable:
            if exists(folder / name):  # else it has just been unmounted
                raise
    if not connections:
        raise Absent("Nothing is mounted with FUSE")
    return tuple(connections)


FUSE = Source("fuse", read_connections)


def judge_connections(connections: tuple[Connection, ...], context: Context) -> Iterator[Finding]:
    limits = context.limits.host
    congested = {each.name: each.waiting for each in connections if _is_congested(each, limits)}
    seconds = lasting(context, congested)
    degraded = [
        f"FUSE connection {name} stays congested, with {waiting} requests waiting"
        for name, waiting in congested.items()
        if seconds[name] >= limits.fuse_congested_for.total_seconds()
    ]
    readings: dict[str, Reading] = {
        "connections": len(connections),
        "congested": len(congested),
        "most_waiting": max(each.waiting for each in connections),
    }
    yield verdict(readings, degraded=degraded, if_degraded=Remedy.RESTART_APP)


def _is_congested(connection: Connection, limits: HostLimits) -> bool:
    return (
        0 < connection.congestion_threshold * limits.fuse_congestion_percent < connection.waiting * 100
        or 0 < connection.max_background * limits.fuse_background_percent < connection.waiting * 100
    )
