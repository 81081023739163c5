"""Follows /dev/kmsg."""

import os
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import CheckSource, Host, Unreadable
from drover.health.host.volumes import concerns_pod_volume
from drover.health.kernel.cursor import KernelLogCursor, load_cursor
from drover.health.kernel.parsing import KernelFault, KernelLogParser, host_error_kind, normalise_pci_address
from drover.model.common.text import shorten

_RECORD = re.compile(r"([0-9]{1,9}),([0-9]{1,20}),([0-9]{1,20}),[^;]*;")
_LONGEST_RECORD = 8192
_MOST_OF_A_KIND = 50
_FIRST_USER_PRIORITY = 8
_DISK_TROUBLES = ("io-error", "read-only-fs")


@dataclass(frozen=True)
class KernelEvents:
    """Both are of this boot, oldest first."""

    faults: tuple[KernelFault, ...] = ()
    # Kind (soft-lockup, hung-task, io-error or read-only-fs), seconds since boot, and text.
    host_errors: tuple[tuple[str, float, str], ...] = ()
    pod_volume_errors: frozenset[str] = frozenset()  # the texts of those whose disk is not the machine's own


class KernelLogFollower:
    """Any thread may call it. Every method raises Unreadable where the log cannot be read."""

    def __init__(self, host: Host) -> None:
        self.cursor_file: Path | None = None  # set it before the first call
        self._host = host
        self._lock = threading.Lock()
        self._file: int | None = None
        self._unfinished = b""
        self._parser = KernelLogParser()
        self._about_volumes: set[str] = set()
        self._cursor = KernelLogCursor("")
        self._others: defaultdict[str, deque[tuple[str, float, str]]] = defaultdict(
            lambda: deque(maxlen=_MOST_OF_A_KIND)
        )

    def fileno(self) -> int:
        with self._lock:
            return self._open()

    def events(self) -> KernelEvents:
        with self._lock:
            self._read_on()
            others = sorted((each for kind in self._others.values() for each in kind), key=lambda each: each[1])
            self._about_volumes &= {text for _, _, text in others}
            return KernelEvents(tuple(self._cursor.faults), tuple(others), frozenset(self._about_volumes))

    def take_new_faults(self) -> list[KernelFault]:
        """The faults that no earlier call returned."""
        with self._lock:
            self._read_on()
            new, self._cursor.untold = self._cursor.untold, []
            if new and self.cursor_file:
                self._cursor.save(self.cursor_file)
            return new

    def clear_after_reset(self, pci: str) -> None:
        """For a GPU that has been reset: what was logged of it, and a reset cures, no longer counts."""
        with self._lock:
            self._read_on()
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

    def _read_on(self) -> None:
        new_troubles: list[tuple[str, str]] = []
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
                self._others[kind].append((kind, seconds, text := shorten(message, 300)))
                new_troubles.append((kind, text))
        # A disk is looked up at once, since its name may soon be another's. Of a flood only the end is kept.
        for kind in _DISK_TROUBLES:
            for text in [text for its_kind, text in new_troubles if its_kind == kind][-_MOST_OF_A_KIND:]:
                if concerns_pod_volume(self._host, text):
                    self._about_volumes.add(text)

    def _new_lines(self, file: int) -> Iterator[str]:
        while True:
            try:
                data = os.read(file, _LONGEST_RECORD)
            except BlockingIOError:
                return
            except BrokenPipeError:  # records were overwritten, and the next read gives the oldest that is left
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
