"""Reads a saved kernel log, from dmesg, the journal, syslog, /dev/kmsg or nvidia-bug-report.sh.

A log is reported as free of faults only if it is a kernel log and all of it was read.
"""

import codecs
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from xopen import xopen

from drover.health.kernel.classification import classify_fault, remedy_for_fault
from drover.health.kernel.parsing import KernelFault, KernelLogParser
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some
from drover.model.health.rules import HealthThresholds

MAX_BYTES = 1 << 30  # after decompression
MAX_FAULTS = 500_000
MAX_LINE_LENGTH = 1 << 22
_CHUNK = 1 << 16

_PRIORITY = re.compile(r"[\s\ufeff]*(?:<([0-9]{1,4})>|([0-9]{1,4}),[0-9]+,[0-9]+,[^;]{0,80};)")
_OTHER_FACILITY = re.compile(r"\ufeff?(?:user|daemon|syslog|auth|authpriv|local[0-7]) *: *[a-z]+ *:")
_PROCESS_NAME = re.compile(r"name=.{0,15},")
_MISREAD_AS_UTF16 = [word.decode(order) for word in (b"NVRM", b"VRM:") for order in ("utf-16-le", "utf-16-be")]
_COLOR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_START_OF_AN_XID = re.compile(r"(?:NVRM: +Xid|SXid) +\(")
# Compressed or other binary data has control characters close together, which no terminal or logger writes.
_BINARY = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f](?:.{0,20}?[\x01-\x06\x0e-\x1a\x1c-\x1f]){2}", re.DOTALL)
_KERNEL_LINE = re.compile(
    r"\[ *[0-9]+\.[0-9]+\]"  # the uptime
    r"|\[\w+\.? +\w+\.? +[0-9]+ [0-9:]{8} [0-9]{4}\]|[0-9]T[0-9:]{8},[0-9]{6}"  # the times of dmesg's other formats
    r"|(?m:^(?:<[0-7]>|[0-7],[0-9]+,[0-9]+,))"  # the priority of a raw record
    r"|kern(?:el)? *:|_TRANSPORT\W+kernel"  # how syslog and the journal name the kernel
    r"|NVRM:|SXid|nvidia-\w+:|Linux version|[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"  # lines with no prefix
)

_GIVE_A_LOG = "Give the output of `dmesg` or `journalctl -k`, as text or compressed with gzip, bzip2, xz or zstd."
_UNPACK = (
    "Unpack an archive first, as in `tar -xOf ARCHIVE PATH | drover probe --kmsg -`. "
    "Convert a journal with `journalctl -k --file FILE`."
)
_FILTER = "Give a part of it, such as the lines that `grep -aE 'NVRM|SXid'` prints."


class _IncompleteRead(Exception):
    """Some of the log was not read or not understood."""

    def __init__(self, cause: str, way_out: str) -> None:
        self.cause, self.way_out = cause, way_out


def faults_in_file(path: Path | None, limits: HealthThresholds) -> list[dict[str, str | int | None]]:
    """List the faults in a file, or in standard input if there is no path."""
    faults: list[KernelFault] = []
    try:
        _scan(path, limits, faults)
    except _IncompleteRead as error:
        cause = f"Cannot judge {path or 'standard input'}: {error.cause}."
        if faults:
            cause += f" The part that was read shows: {join_some(list(dict.fromkeys(fault.name for fault in faults)))}."
        raise DroverError(Code.BAD_INPUT, cause, error.way_out) from None
    return [_as_row(fault, limits) for fault in faults]


def _as_row(fault: KernelFault, limits: HealthThresholds) -> dict[str, str | int | None]:
    xid_class = classify_fault(fault, limits).value
    return {"line": fault.sequence, "xid": fault.xid, "sxid": fault.sxid, "pci": fault.pci or None, "class": xid_class}


def _scan(path: Path | None, limits: HealthThresholds, faults: list[KernelFault]) -> None:
    """Append each fault to `faults` as it is found, so that the caller has it even if a later part is unreadable."""
    parser, number, is_empty, is_kernel_log = KernelLogParser(), 0, True, False
    damage: _IncompleteRead | None = None
    for lines in _batches_of_lines(_chunks(path)):
        text, first, number = "\n".join(lines), number + 1, number + len(lines)
        is_empty = is_empty and not text.strip("\ufeff \t\r\n")
        is_kernel_log = is_kernel_log or bool(_KERNEL_LINE.search(text))
        damage = damage or _find_damage(text)
        if "NVRM:" not in text and "SXid" not in text:
            continue
        for line_number, line in enumerate(lines, first):
            if ("NVRM:" not in line and "SXid" not in line) or _is_from_user_space(line):
                continue
            if fault := parser.parse_line(line, line_number):
                faults.append(fault)
            elif not damage and _START_OF_AN_XID.search(line):
                damage = _IncompleteRead(f"the Xid on line {line_number} is cut short or garbled", _GIVE_A_LOG)
        if len(faults) > MAX_FAULTS:
            raise _IncompleteRead(f"it has more than {MAX_FAULTS:,} faults", "Give its `head` or its `tail`.")
    # A crash often leaves a few damaged lines. They do not change the result if the log already calls for a repair.
    if damage and not any(remedy_for_fault(fault, limits) for fault in faults):
        raise damage
    if is_empty:
        raise _IncompleteRead("it is empty", "If it comes from `dmesg`, run that as root.")
    if not is_kernel_log:
        raise _IncompleteRead("none of its lines is from a kernel", _GIVE_A_LOG)


def _find_damage(text: str) -> _IncompleteRead | None:
    if _BINARY.search(_PROCESS_NAME.sub("", text)):
        return _IncompleteRead("it holds binary data, which may hide a fault", _UNPACK)
    if any(word in text for word in _MISREAD_AS_UTF16):
        return _IncompleteRead("it begins as UTF-16 and goes on in another encoding", "Give each part by itself.")
    return None


def _is_from_user_space(line: str) -> bool:
    found = _PRIORITY.match(line)
    return int(found[1] or found[2]) >= 8 if found else bool(_OTHER_FACILITY.match(line))


def _chunks(path: Path | None) -> Iterator[bytes]:
    size = 0
    try:
        with xopen(path or sys.stdin.buffer, "rb", threads=0) as file:
            while size <= MAX_BYTES and (chunk := file.read(_CHUNK)):
                size += len(chunk)
                yield chunk
    except Exception as error:  # Each decompressor has exceptions of its own.
        raise _IncompleteRead(str(getattr(error, "strerror", None) or error).rstrip("."), _GIVE_A_LOG) from None
    if size > MAX_BYTES:
        raise _IncompleteRead(f"it is larger than {MAX_BYTES >> 20:,} MiB", _FILTER)


def _batches_of_lines(chunks: Iterator[bytes]) -> Iterator[list[str]]:
    first = next(chunks, b"")
    unfinished, end = "", ""
    for chunk in codecs.iterdecode(chain([first], chunks), _encoding(first), errors="replace"):
        # Zeros are what a crash leaves in a file, and no-break spaces come from pasting a web page.
        text = _COLOR.sub("", unfinished + chunk.replace("\0", "").replace("\xa0", " "))
        if end != "\n" and "\n" not in text:  # A carriage return in a process's name does not end the line.
            text = _PROCESS_NAME.sub(lambda name: name[0].replace("\r", " "), text)
        end = end or ("\r" if "\r" in text and "\n" not in text else "\n")
        *lines, unfinished = text.split(end)
        yield lines
        if len(unfinished) > MAX_LINE_LENGTH:
            raise _IncompleteRead(f"it has a line of more than {MAX_LINE_LENGTH >> 20} MiB", _GIVE_A_LOG)
    yield [unfinished]


def _encoding(start: bytes) -> str:
    """Detect UTF-16, which PowerShell saves, by its byte order mark or by every other byte being zero."""
    even, odd = start[0:64:2], start[1:64:2]
    if start.startswith(codecs.BOM_UTF16_LE) or (odd and all(even) and not any(odd)):
        return "utf-16-le"
    if start.startswith(codecs.BOM_UTF16_BE) or (all(odd) and not any(even)):
        return "utf-16-be"
    return "utf-8"
