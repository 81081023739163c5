"""Checks that the node's file systems have free space and are still writable."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings, Unreadable
from drover.health.host.evaluation import build_finding
from drover.health.host.files import MOUNTINFO, exists, malformed_error, read_mountinfo, real_path, unreadable_error

_MOUNT = re.compile(r"^\d+ \d+ \S+ \S+ (/\S*) (\S+)(?: \S+){0,8}? - (\S+) \S* (\S+)", re.MULTILINE)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2})")
_WRITABLE_KINDS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs"}


@dataclass(frozen=True)
class Mount:
    path: str  # The watched path, which is at or under the mount point.
    read_only: bool
    forced: bool  # It was mounted writable, and the file system has since become read-only.


@dataclass(frozen=True)
class DiskSpace:
    path: str
    free_mb: int
    free_percent: float
    inodes_free_percent: float | None  # None if the file system creates inodes on demand.


def _watched_paths(host: Host) -> dict[str, str]:
    """Map each of `disk_paths` that exists to its real path."""
    real = {path: real_path(host, path) for path in host.limits.host.disk_paths}
    if found := {path: target for path, target in real.items() if exists(host.path(target))}:
        return found
    raise Unreadable(f"None of the paths in disk_paths exists under {host.root}")


def read_mounts(host: Host) -> tuple[Mount, ...]:
    """Read the watched mounts from `mountinfo`, which unlike `mounts` separates a mount's options from its disk's."""
    text = read_mountinfo(host)
    table = {_ESCAPE.sub(lambda code: chr(int(code[1], 8)), line[1]): line for line in _MOUNT.finditer(text)}
    mounts = []
    for path, target in _watched_paths(host).items():
        line = next((table[at] for at in (target, *map(str, PurePosixPath(target).parents)) if at in table), None)
        if line is None:
            raise malformed_error(host.path(MOUNTINFO), text)
        _, mount_options, kind, disk_options = line.groups()
        mounted_ro = "ro" in mount_options.split(",")
        disk_ro = not {"ro", "emergency_ro"}.isdisjoint(disk_options.split(","))
        mounts.append(Mount(path, mounted_ro or disk_ro, disk_ro and not mounted_ro and kind in _WRITABLE_KINDS))
    return tuple(mounts)


def read_space(host: Host) -> tuple[DiskSpace, ...]:
    """Read the free space of the writable paths. Read-only paths are skipped, because an OS image is always full."""
    # statvfs cannot tell which paths are read-only, because the agent mounts the whole host read-only.
    try:
        read_only = {mount.path for mount in read_mounts(host) if mount.read_only}
    except Unreadable:
        read_only = set()  # The `disk-writable` check reports the cause.
    spaces = tuple(_space(host, path, target) for path, target in _watched_paths(host).items() if path not in read_only)
    if not spaces:
        raise NotApplicable("Every path in disk_paths is read-only")
    return spaces


def _space(host: Host, path: str, target: str) -> DiskSpace:
    try:
        stats = os.statvfs(host.path(target))
    except OSError as error:
        raise unreadable_error(host.path(target), error) from None
    usable = stats.f_blocks - stats.f_bfree + stats.f_bavail  # Like df, leave out the blocks reserved for root.
    if not stats.f_blocks:
        raise Unreadable(f"The file system of {path} does not report its size")
    return DiskSpace(
        path,
        free_mb=stats.f_bavail * stats.f_frsize // 10**6,
        free_percent=round(100 * stats.f_bavail / max(1, usable), 1),
        inodes_free_percent=round(100 * stats.f_favail / stats.f_files, 1) if stats.f_files else None,
    )


MOUNTS = CheckSource("mounts", read_mounts)
SPACE = CheckSource("disk-space", read_space)


def evaluate_space(spaces: tuple[DiskSpace, ...], context: CheckContext) -> CheckFinding:
    limits, low = context.limits.host, []
    for space in spaces:
        if space.free_percent < limits.min_disk_free_percent or space.free_mb < limits.min_disk_free_mb:
            low.append(f"{space.path} has {space.free_mb:,} MB free ({space.free_percent:g}%)")
        if space.inodes_free_percent is not None and space.inodes_free_percent < limits.min_inodes_free_percent:
            low.append(f"{space.path} has {space.inodes_free_percent:g}% of its inodes free")
    fullest = min(spaces, key=lambda space: space.free_percent)
    inodes = [space.inodes_free_percent for space in spaces if space.inodes_free_percent is not None]
    readings: Readings = {
        "fullest": fullest.path,
        "free_percent": fullest.free_percent,
        "free_mb": fullest.free_mb,
        "inodes_free_percent": min(inodes, default=None),
    }
    return build_finding(readings, degraded=low)


def evaluate_mounts(mounts: tuple[Mount, ...], context: CheckContext) -> CheckFinding:
    written = context.history.setdefault("written", set())
    writable = [mount.path for mount in mounts if not mount.read_only]
    written.update(writable)
    turned = [mount.path for mount in mounts if mount.forced or (mount.read_only and mount.path in written)]
    readings: Readings = {"writable": len(writable), "read_only": len(mounts) - len(writable)}
    return build_finding(readings, failed=[f"{path} has turned read-only" for path in turned])
