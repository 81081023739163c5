"""Finds the NVIDIA driver's files on the host, wherever the driver was installed.

Nothing is remembered between calls, because an upgrade replaces the files while the agent runs.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import Host, Unreadable
from drover.health.host.files import exists, read_bytes, resolve_on_host

NVML_LIBRARY = "libnvidia-ml.so.1"
_OTHER_SYSTEMS_FOLDERS = (
    *("/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu"),  # Debian's and Ubuntu's, where /usr is not merged
    *("/usr/lib", "/usr/lib/nvidia/tesla"),  # Bottlerocket
    *("/usr/local/glibc/usr/lib", "/usr/local/lib"),  # Talos
)
_ELF_64 = b"\x7fELF\x02"
_LARGEST_LINKER_CACHE = 4 * 2**20
_VERSION = re.compile(r"NVRM version:.*? ([0-9]{3,}\.[0-9.]+)\s")


@dataclass(frozen=True)
class DriverLibrary:
    root: Host  # The driver root that contains the library.
    file: Path  # Symbolic links are resolved, so the name usually ends in the driver's version.


def driver_roots(host: Host) -> list[Host]:
    return [Host(resolve_on_host(host, root), host.limits) for root in host.limits.host.driver_roots]


def find_library(host: Host, name: str) -> DriverLibrary | None:
    """Find a library, preferring the copy that matches the loaded kernel module, because no other copy can work."""
    first, version = None, module_version(host)
    try:
        for root in driver_roots(host):
            for file in _copies_under(root, name):
                if not version or file.name.endswith(f".so.{version}"):
                    return DriverLibrary(root, file)
                first = first or DriverLibrary(root, file)
    except Unreadable:
        if not first:
            raise
    return first


def _copies_under(root: Host, name: str) -> Iterator[Path]:
    cache = resolve_on_host(root, "/etc/ld.so.cache")
    strings = read_bytes(cache, _LARGEST_LINKER_CACHE).decode(errors="replace").split("\0") if exists(cache) else []
    cached = [path for path in strings if path.endswith(f"/{name}")]
    folders = (*root.limits.host.library_dirs, *_OTHER_SYSTEMS_FOLDERS)
    for path in (*cached, *(f"{folder}/{name}" for folder in folders)):
        if exists(file := resolve_on_host(root, path)) and read_bytes(file, len(_ELF_64)) == _ELF_64:
            yield file


def module_version(host: Host) -> str | None:
    with suppress(OSError), host.path(host.limits.gpu.driver_version_file).open(errors="replace") as file:
        if found := _VERSION.match(file.read(1000)):
            return found[1]
    return None
