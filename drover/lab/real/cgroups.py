"""Manages the cgroups of a lab's real nodes, under cgroup v1 or v2. It never changes a cgroup that already exists.

`python -m drover.lab.real.cgroups FOLDER...` waits until its standard input closes, and then removes those cgroups.
This cleans up after a SIGKILL: mounts and namespaces end with their processes, but cgroups do not.
"""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from drover.lab.real import linux

MOUNT_POINT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
NEEDED_IN_V2 = ("cpu", "memory", "pids")
_USED_IN_V1 = {"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids", "hugetlb"}
_REMOVAL_SECONDS = 60


def is_v2() -> bool:
    return (MOUNT_POINT / "cgroup.controllers").exists()


def parents() -> dict[str, Path]:
    """Return the parent for a lab's cgroups in each hierarchy, keyed by its controllers. The v2 hierarchy's key is "".

    In v1 the parent is this process's cgroup. In v2 a cgroup with processes cannot delegate controllers, so the parent
    is the nearest ancestor that already delegates those that the kubelet needs. The result is empty if there is none.
    """
    lines = (line.split(":", 2) for line in OWN_CGROUPS.read_text().splitlines())
    own = {controllers: Path(path.lstrip("/")) for _, controllers, path in lines}
    if is_v2():
        candidates = (MOUNT_POINT / path for path in (own[""], *own[""].parents))
        return next(({"": folder} for folder in candidates if _passes_on_controllers(folder)), {})
    found = {}
    for controllers, path in own.items():
        hierarchy = MOUNT_POINT / controllers.partition(",")[0]
        if _USED_IN_V1.intersection(controllers.split(",")) and hierarchy.exists():
            # In a container the mount may show only the container's own part of the hierarchy.
            found[controllers] = hierarchy / path if (hierarchy / path).exists() else hierarchy
    return found


def paths_for_lab(lab_folder: Path) -> dict[str, Path]:
    name = f"drover-lab-{sha256(os.fsencode(lab_folder)).hexdigest()[:12]}"
    return {controllers: parent / name for controllers, parent in parents().items()}


def create(folders: Iterable[Path], *, for_children: bool = False) -> None:
    for folder in folders:
        folder.mkdir()
        if is_v2() and for_children:
            _pass_on_controllers(folder)
        elif not is_v2() and (folder / "cpuset.cpus").exists():  # A new cpuset is empty, so no process can join it.
            for name in ("cpuset.cpus", "cpuset.mems"):
                (folder / name).write_text((folder.parent / name).read_text())


def move_into(folders: dict[str, Path], mount_point: Path) -> None:
    """Move this process into the cgroups, make them the root of its cgroup namespace, and mount them."""
    for folder in folders.values():
        (folder / "cgroup.procs").write_text("0")
    linux.unshare(linux.NEW_CGROUPS)
    if "" in folders:
        linux.mount("cgroup2", mount_point, "cgroup2")
        (mount_point / "system").mkdir()
        (mount_point / "system/cgroup.procs").write_text("0")
        _pass_on_controllers(mount_point)
        return
    linux.mount("tmpfs", mount_point, "tmpfs", options="mode=755")
    for controllers in folders:
        (mount_point / controllers).mkdir()
        linux.mount("cgroup", mount_point / controllers, "cgroup", options=controllers)
        for alias in set(controllers.split(",")) - {controllers}:
            (mount_point / alias).symlink_to(controllers)


def remove(folders: Iterable[Path]) -> None:
    """Remove the cgroups and their children. This waits for processes that are exiting, but kills none."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    for folder in folders:
        while folder.exists():
            for below, _, _ in os.walk(folder, topdown=False):
                with suppress(OSError):
                    Path(below).rmdir()
            if folder.exists():
                if time.monotonic() > deadline:
                    raise OSError(f"The cgroup {folder} still has processes after {_REMOVAL_SECONDS} s.")
                time.sleep(0.05)


def _passes_on_controllers(folder: Path) -> bool:
    control = folder / "cgroup.subtree_control"
    return control.exists() and set(NEEDED_IN_V2) <= set(control.read_text().split())


def _pass_on_controllers(folder: Path) -> None:
    available = (folder / "cgroup.controllers").read_text().split()
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in available))


if __name__ == "__main__":
    sys.stdin.read()
    remove(map(Path, sys.argv[1:]))
