"""Checks for congested FUSE mounts, such as object stores whose daemons have fallen behind."""

from dataclasses import dataclass

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings
from drover.health.host.evaluation import build_finding, track_faults
from drover.health.host.files import list_dir_if_exists, read_number, skip_if_removed
from drover.model.health.host_thresholds import HostThresholds
from drover.model.health.results import Remedy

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
        with skip_if_removed(folder / name):
            connections.append(FuseConnection(name, *(read_number(folder / name / file) for file in _FILES)))
    if not connections:
        raise NotApplicable("Nothing is mounted with FUSE")
    return tuple(connections)


FUSE = CheckSource("fuse", read_connections)


def evaluate_connections(connections: tuple[FuseConnection, ...], context: CheckContext) -> CheckFinding:
    limits = context.limits.host
    congested = {fuse.name: fuse.waiting for fuse in connections if _is_congested(fuse, limits)}
    seconds = track_faults(context, congested)
    degraded = [
        f"FUSE connection {name} stays congested, with {waiting} requests waiting"
        for name, waiting in congested.items()
        if seconds[name] >= limits.fuse_congested_for.total_seconds()
    ]
    most_waiting = max(fuse.waiting for fuse in connections)
    readings: Readings = {"connections": len(connections), "congested": len(congested), "most_waiting": most_waiting}
    return build_finding(readings, degraded=degraded, if_degraded=Remedy.RESTART_APP)


def _is_congested(connection: FuseConnection, limits: HostThresholds) -> bool:
    congestion = connection.congestion_threshold * limits.fuse_congestion_percent
    background = connection.max_background * limits.fuse_background_percent
    return any(0 < threshold < connection.waiting * 100 for threshold in (congestion, background))
