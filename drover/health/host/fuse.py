"""FUSE mounts, such as those of object stores, whose daemons can fall behind."""

from collections.abc import Iterator
from dataclasses import dataclass

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Unreadable
from drover.health.host.evaluation import build_finding, track_faults
from drover.health.host.files import exists, list_dir_if_exists, read_number
from drover.model.health.host_thresholds import HostThresholds
from drover.model.health.results import ReadingValue, Remedy

_FILES = ("waiting", "congestion_threshold", "max_background")


@dataclass(frozen=True)
class FuseConnection:
    name: str
    waiting: int
    congestion_threshold: int
    max_background: int


def read_connections(host: Host) -> tuple[FuseConnection, ...]:
    folder, connections = host.path("/sys/fs/fuse/connections"), []
    for name in list_dir_if_exists(folder):
        try:
            connections.append(FuseConnection(name, *(read_number(folder / name / file) for file in _FILES)))
        except Unreadable:
            if exists(folder / name):  # else it has just been unmounted
                raise
    if not connections:
        raise NotApplicable("Nothing is mounted with FUSE")
    return tuple(connections)


FUSE = CheckSource("fuse", read_connections)


def evaluate_connections(connections: tuple[FuseConnection, ...], context: CheckContext) -> Iterator[CheckFinding]:
    limits = context.limits.host
    congested = {each.name: each.waiting for each in connections if _is_congested(each, limits)}
    seconds = track_faults(context, congested)
    degraded = [
        f"FUSE connection {name} stays congested, with {waiting} requests waiting"
        for name, waiting in congested.items()
        if seconds[name] >= limits.fuse_congested_for.total_seconds()
    ]
    readings: dict[str, ReadingValue] = {
        "connections": len(connections),
        "congested": len(congested),
        "most_waiting": max(each.waiting for each in connections),
    }
    yield build_finding(readings, degraded=degraded, if_degraded=Remedy.RESTART_APP)


def _is_congested(connection: FuseConnection, limits: HostThresholds) -> bool:
    return (
        0 < connection.congestion_threshold * limits.fuse_congestion_percent < connection.waiting * 100
        or 0 < connection.max_background * limits.fuse_background_percent < connection.waiting * 100
    )
