"""Lists the processes that have an NVIDIA GPU open. The driver refuses to reset a GPU that is open."""

import re
from contextlib import suppress
from pathlib import Path

from drover.health.check import CheckSource, Host, Unreadable
from drover.health.host.files import list_dir, open_files, read_text
from drover.model.health.agent_api import GpuClient

_GPU_DEVICE = re.compile(r"/dev/nvidia[0-9]+( \(deleted\))?$")
_UID = "[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}"  # systemd's cgroup names use underscores.
# A kubelet that makes no cgroup for a pod still gives each of its containers the pod's hosts file.
_POD_UID_IN = {"cgroup": re.compile(f"pod({_UID})"), "mountinfo": re.compile(f"/({_UID})/etc-hosts /etc/hosts ")}
_MAX_BYTES = 2**20


def _read(host: Host) -> list[GpuClient]:
    clients, processes = [], host.path("/proc")
    for pid in filter(str.isdecimal, list_dir(processes)):
        process = processes / pid
        with suppress(OSError, Unreadable):  # The process has just exited.
            if any(map(_GPU_DEVICE.search, open_files(process))):
                clients.append(GpuClient(pid=int(pid), name=read_text(process / "comm"), pod_uid=_pod_uid(process)))
    return clients


def _pod_uid(process: Path) -> str:
    for file, pattern in _POD_UID_IN.items():
        if found := pattern.search(read_text(process / file, _MAX_BYTES)):
            return found[1].replace("_", "-")
    return ""


GPU_CLIENTS: CheckSource[list[GpuClient]] = CheckSource("gpu-clients", _read, timeout_seconds=10)
