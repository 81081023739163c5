"""Distinguishes the disks of pods' volumes from the machine's own, because a reboot does not repair a volume."""

import re
from contextlib import suppress

from drover.health.check import Host, Unreadable
from drover.health.host.files import exists, list_dir_if_exists, read_mountinfo, real_path

_BLOCK_DEVICES = "/sys/class/block"
_DEVICE = re.compile(r"(?:\bdev |\bdevice |-fs \()([a-z][-a-z0-9]{1,30})")
_NVME_PATH = re.compile(r"(?<=[0-9])c[0-9]+(?=n[0-9])")  # nvme1c2n1 is one path to nvme1n1
_REMOTE = re.compile(r"/session[0-9]+/|/rport-|/nvme-fabrics/")  # iSCSI, Fibre Channel and NVMe over fabrics
_MOUNT = re.compile(r"^(?:\S+ ){4}(\S+) .*? - \S+ /dev/(\S+)", re.MULTILINE)
_OF_A_POD = re.compile(r"/kubernetes\.io[/~]")


def concerns_pod_volume(host: Host, message: str) -> bool:
    """Return whether the disk that a kernel message names is remote, is mounted only for pods, or has been detached."""
    with suppress(Unreadable):
        if found := _DEVICE.search(message):
            return _is_volume(host, found[1])
    return False


def _is_volume(host: Host, device: str) -> bool:
    if _REMOTE.search(real_path(host, f"{_BLOCK_DEVICES}/{device}")):
        return True
    device = _NVME_PATH.sub("", device)
    mounts = _MOUNT.findall(read_mountinfo(host))
    disk_or_partition = re.compile(re.escape(device) + (r"(p[0-9]+)?" if device[-1].isdigit() else "[0-9]*"))
    if points := [point for point, source in mounts if disk_or_partition.fullmatch(source)]:
        return all(_OF_A_POD.search(point) for point in points)
    folder = host.path(_BLOCK_DEVICES)
    return bool(list_dir_if_exists(folder)) and not exists(folder / device)
