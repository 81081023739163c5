"""Follows /dev/kmsg."""

import os
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from drover.health.check import CheckSource, Host, Unreadable
from drover.health.host.volumes import concerns_pod_volume
from drover.health.kernel.cursor import KernelLogCursor, load_cursor
from drover.health.kernel.parsing import KernelFault, KernelLogParser, host_error_kind, normalise_pci_address
from drover.model.common.text import shorten

_RECORD = re.compile(r"([0-9]{1,9}),([0-9]{1,20}),([0-9]{1,20}),[^;]*;")
_LONGEST_RECORD = 8192
_MAX_PER_KIND = 50
_FIRST_USER_PRIORITY = 8
_DISK_ERROR_KINDS = ("io-error", "read-only-fs")

HostError = tuple[str, float, str]  # The kind (see `host_error_kind`), the seconds since boot, and the text.


@dataclass(frozen=True)
class KernelEvents:
    """The faults and host errors of this boot, oldest first."""

    faults: tuple[KernelFault, ...] = ()
    host_errors: tuple[HostError, ...] = ()
    pod_volume_errors: frozenset[str] = frozenset()  # The texts of the host errors that concern a pod's volume.


class KernelLogFollower:
    """A thread-safe reader of the kernel log. Every method raises Unreadable if the log cannot be read."""

    def __init__(self, host: Host) -> None:
        self.cursor_file: Path | None = None  # Set this before the first read.
        self._host = host
        self._lock = threading.Lock()
        self._file: int | None = None
        self._unfinished = b""
        self._parser = KernelLogParser()
        self._volume_errors: set[str] = set()
        self._cursor = KernelLogCursor("")
        self._host_errors: defaultdict[str, deque[HostError]] = defaultdict(lambda: deque(maxlen=_MAX_PER_KIND))

    def fileno(self) -> int:
        with self._lock:
            return self._open()

    def events(self) -> KernelEvents:
        with self._lock:
            self._catch_up()
            errors = sorted(chain.from_iterable(self._host_errors.values()), key=lambda error: error[1])
            self._volume_errors &= {text for _, _, text in errors}
            return KernelEvents(tuple(self._cursor.faults), tuple(errors), frozenset(self._volume_errors))

    def take_new_faults(self) -> list[KernelFault]:
        """Return the faults that no earlier call has returned."""
        with self._lock:
            self._catch_up()
            new, self._cursor.untold = self._cursor.untold, []
            if new and self.cursor_file:
                self._cursor.save(self.cursor_file)
            return new

    def clear_after_reset(self, pci: str) -> None:
        """Forget those faults of a GPU that its reset has repaired."""
        with self._lock:
            self._catch_up()
            self._cursor.clear_after_reset(normalise_pci_address(pci), self._host.limits)
            if self.cursor_file:
                self._cursor.save(self.cursor_file)

    def _open(self) -> int:
        if self._file is None:
            path = self._host.path(self._host.limits.gpu.kernel_log)
            try:
                self._file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            except OSError as error:
                raise Unreadable(f"Cannot open {path}: {error.strerror}") from None
            self._cursor = load_cursor(self.cursor_file, self._host.boot_id())
        return self._file

    def _catch_up(self) -> None:
        new_errors: list[tuple[str, str]] = []
        for line in self._new_lines(self._open()):
            record = _RECORD.match(line)
            if not record or int(record[1]) >= _FIRST_USER_PRIORITY:
                continue
            message, sequence, seconds = line[record.end() :], int(record[2]), int(record[3]) / 1e6
            fault = self._parser.parse_line(message, sequence, seconds, prefixed=False)
            if fault and sequence > self._cursor.sequence:
                self._cursor.sequence = sequence
                self._cursor.add(fault, self._host.limits)
            elif kind := host_error_kind(message):
                self._host_errors[kind].append((kind, seconds, text := shorten(message, 300)))
                new_errors.append((kind, text))
        # Look each disk up now, because its name may soon be reused. Only the latest errors of a flood are kept.
        for kind in _DISK_ERROR_KINDS:
            for text in [text for error_kind, text in new_errors if error_kind == kind][-_MAX_PER_KIND:]:
                if concerns_pod_volume(self._host, text):
                    self._volume_errors.add(text)

    def _new_lines(self, file: int) -> Iterator[str]:
        while True:
            try:
                data = os.read(file, _LONGEST_RECORD)
            except BlockingIOError:
                return
            except BrokenPipeError:  # Records were overwritten. The next read returns the oldest that remains.
                continue
            except OSError as error:
                raise Unreadable(f"Cannot read the kernel log: {error.strerror}") from None
            if not data:
                return
            *lines, self._unfinished = (self._unfinished[:_LONGEST_RECORD] + data).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)


def kernel_log_follower(host: Host) -> KernelLogFollower:
    follower: KernelLogFollower = host.source_state.setdefault(KERNEL_LOG.name, KernelLogFollower(host))
    return follower


KERNEL_LOG: CheckSource[KernelEvents] = CheckSource("kernel-log", lambda host: kernel_log_follower(host).events())
