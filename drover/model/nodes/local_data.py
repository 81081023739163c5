"""Data that a pod has written to its node's own disks."""

from collections.abc import Iterable
from typing import Annotated

from drover.model.common.record_base import StoredValue
from drover.model.common.validation import must_match

HostPath = Annotated[str, must_match(r"/[^\x00-\x1f]{0,500}", "an absolute path, such as /mnt/cache")]


class WrittenPath(StoredValue, frozen=True):
    """A host path that a pod has written to. It is recorded on the Node, because the data outlasts the pod."""

    path: str
    owner: str  # in words, such as "StatefulSet default/db"
    owner_uid: str
    volume: str = ""  # the PersistentVolume, if the pod reached the path through one that is tied to no node


def is_path_under(path: str, directories: Iterable[str]) -> bool:
    """Return whether the path is one of the directories, or lies inside one."""
    return any(f"{path}/".startswith(directory.rstrip("/") + "/") for directory in directories)
