"""The system calls for namespaces and mounts, which Python 3.11 does not offer."""

import ctypes
import os
from pathlib import Path

NEW_MOUNTS, NEW_CGROUPS, NEW_NETWORK = 0x20000, 0x2000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, SLAVE, SHARED = 0x1, 0x20, 0x1000, 0x4000, 0x80000, 0x100000
_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


def unshare(namespaces: int) -> None:
    _check(_libc.unshare(namespaces), "make namespaces")


def enter(namespace_file: int) -> None:
    _check(_libc.setns(namespace_file, 0), "enter a namespace")


def mount(source: Path | str, target: Path | str, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode()
    _check(_libc.mount(*arguments), f"mount {source} on {target}")


def bind(source: Path, target: Path, *, read_only: bool = False) -> None:
    """Bind-mount `source` on `target`, creating `target` first if it does not exist."""
    if not target.exists():
        (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
        if not source.is_dir():
            target.touch()
    mount(source, target, flags=BIND)
    if read_only:
        mount(source, target, flags=BIND | REMOUNT | READ_ONLY)


def change_root(root: Path) -> None:
    """Make the mount the root, and drop every mount outside it from this namespace."""
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."), f"make {root} the root")
    _check(_libc.umount2(b".", _DETACH), "detach the host's root")
    os.chdir("/")


def _check(result: int, action: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"Cannot {action}: {os.strerror(number)}")
