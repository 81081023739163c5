"""Reads the host's small files. A missing or malformed file raises `Unreadable`, with its path and the cause."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from drover.health.check import Host, Unreadable

MOUNTINFO = "/proc/1/mountinfo"  # The mounts of process 1 are the host's.
_MAX_BYTES = 65536
_MAX_LINKS = 40  # The kernel has the same limit.
_NUMBER = re.compile(r"[0-9]{1,20}")


class FileMissing(Unreadable):
    """The file does not exist, which some readers expect."""


def real_path(host: Host, absolute: str) -> str:
    """Follow symbolic links as the host would, so that /var/run -> /run leads to the host's /run, not the agent's."""
    found: list[str] = []
    left, links = absolute.split("/")[::-1], 0
    while left:
        if (part := left.pop()) == "..":
            del found[-1:]
        elif part not in ("", "."):
            try:
                target = str(host.root.joinpath(*found, part).readlink())
            except OSError:
                found.append(part)
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise Unreadable(f"The symbolic links of {absolute} form a loop")
            found = [] if target.startswith("/") else found
            left += target.split("/")[::-1]
    return "/" + "/".join(found)


def resolve_on_host(host: Host, absolute: str) -> Path:
    return host.path(real_path(host, absolute))


def exists(path: Path) -> bool:
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise unreadable_error(path, error) from None
    return True


def any_exists(host: Host, paths: Iterable[str]) -> bool:
    return any(exists(resolve_on_host(host, path)) for path in paths)


def read_bytes(path: Path, limit: int = _MAX_BYTES) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:  # A buffer would read ahead, which is slow on a PCI device.
            content = bytearray()
            while len(content) < limit and (chunk := file.read(min(limit - len(content), _MAX_BYTES))):
                content += chunk
            return bytes(content)
    except OSError as error:
        raise unreadable_error(path, error) from None


def read_text(path: Path, limit: int = _MAX_BYTES) -> str:
    return read_bytes(path, limit).decode(errors="replace").strip()


def read_mountinfo(host: Host) -> str:
    return read_text(host.path(MOUNTINFO), 16 * 2**20)  # Each container adds a long line.


def read_match(path: Path, pattern: re.Pattern[str]) -> re.Match[str]:
    """Match the pattern against the whole file, or raise Unreadable."""
    if found := pattern.fullmatch(text := read_text(path)):
        return found
    raise malformed_error(path, text)


def read_number(path: Path) -> int:
    return int(read_match(path, _NUMBER)[0])


def list_dir(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (/proc has thousands, and a Path for each is slow)
    except OSError as error:
        raise unreadable_error(folder, error) from None


def list_dir_if_exists(folder: Path) -> list[str]:
    with suppress(FileMissing):
        return list_dir(folder)
    return []


@contextmanager
def skip_if_removed(folder: Path) -> Iterator[None]:
    """Ignore a failed read if the folder has just gone, as when a device is detached or is moved into a pod."""
    try:
        yield
    except Unreadable:
        if exists(folder):
            raise


def open_files(process: Path) -> Iterator[str]:
    """Yield the path behind each of a process's file descriptors, or raise OSError."""
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            yield str(descriptor.readlink())


def unreadable_error(path: Path, error: OSError) -> Unreadable:
    gone = isinstance(error, FileNotFoundError | NotADirectoryError | ProcessLookupError)
    return (FileMissing if gone else Unreadable)(f"Cannot read {path}: {error.strerror or error}")


def malformed_error(path: Path, text: str) -> Unreadable:
    return Unreadable(f"Cannot parse {path}: {text[:40]!r}")
