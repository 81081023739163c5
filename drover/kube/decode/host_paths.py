"""Finds the host paths in which a pod can keep data."""

import posixpath
import re
from collections.abc import Mapping

from drover.kube.client import Json
from drover.kube.decode.images import containers_of
from drover.model.common import marks
from drover.model.nodes.local_data import is_path_under

_NOT_FILES = ("Socket", "CharDevice", "BlockDevice")
# The kernel's file systems, and what belongs to the operating system, Kubernetes and the GPU driver. A new machine has
# its own. /usr and /var are not listed whole, because databases keep their data there.
_SYSTEM_PATHS = (
    *("/dev", "/sys", "/proc", "/run", "/var/run", "/var/lock", "/tmp/.X11-unix", "/tmp/nvidia-mps"),
    *("/boot", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/var/log"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/src", "/usr/local/bin"),
    *("/usr/share/ca-certificates", "/usr/share/zoneinfo", "/opt/cni", "/var/lib/cni"),
    *("/var/lib/kubelet", "/var/lib/kube-proxy", "/var/lib/containerd", "/var/lib/containers", "/var/lib/docker"),
    *("/usr/local/nvidia", "/usr/local/cuda", "/home/kubernetes/bin", "/var/lib/nvidia", "/var/lib/tcpx"),
    *("/opt/amazon/efa", "/opt/rocm"),
)
# Provisioners such as local-path and OpenEBS make and remove a volume's directory with a pod that is named after it.
_PROVISIONERS_HELPER = re.compile(r".+-pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def writable_host_paths(item: Json) -> tuple[str, ...]:
    """Return the host paths that any container mounts writable, except devices, sockets and system paths."""
    meta, spec = item["metadata"], item["spec"]
    sources = {volume["name"]: volume["hostPath"] for volume in spec.get("volumes") or () if "hostPath" in volume}
    if not sources or _PROVISIONERS_HELPER.fullmatch(meta.get("name", "")):
        return ()
    mounts = (mount for container in containers_of(spec) for mount in container.get("volumeMounts") or ())
    paths = {
        normalise_path(f"{source['path']}/{mount.get('subPath', '')}")
        for mount in mounts
        if (source := sources.get(mount["name"])) and _can_hold_data(source, mount)
    }
    return tuple(sorted(path for path in paths if not _is_system_path(path)))


def declared_cache_paths(annotations: Mapping[str, str]) -> tuple[str, ...]:
    """Return the paths under which a pod says that it keeps only caches. `true` stands for every path."""
    if is_declared_cache(annotations):
        return ("/",)
    listed = (path.strip() for path in annotations.get(marks.CACHE, "").split(","))
    return tuple(normalise_path(path) for path in listed if path.startswith("/"))


def is_declared_cache(annotations: Mapping[str, str]) -> bool:
    return annotations.get(marks.CACHE, "").strip().lower() == "true"


def normalise_path(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _can_hold_data(source: Json, mount: Json) -> bool:
    """A bidirectional mount is how a storage driver shows the host a file system that it has mounted from elsewhere."""
    is_mount_point = mount.get("mountPropagation") == "Bidirectional"
    return not (mount.get("readOnly") or is_mount_point or source.get("type") in _NOT_FILES)


def _is_system_path(path: str) -> bool:
    """The root directory is mounted to administer the node, as `kubectl debug node` does."""
    return path == "/" or path.endswith((".sock", ".socket")) or is_path_under(path, _SYSTEM_PATHS)
