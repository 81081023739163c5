"""Finds the faults in the kernel's messages."""

import re
from dataclasses import dataclass

from drover.model.common.text import shorten

_HEX = "[0-9a-fA-F]"
_ADDRESS = rf"(?:{_HEX}{{4,8}}:)?{_HEX}{{2,4}}:{_HEX}{{2}}(?:\.[0-7])?"
# The driver logs these without an Xid, and without the GPU's address.
_NVLINK_FAILURES = (
    "Failed to update Rx Detect Link mask"
    "|Getting peer[0-9]{1,3}(?:'s)? postRxDetLinkMask failed"
    "|GPU[0-9]{1,3} marked Degraded"
    "|Failed to recover from uncontained NVLINK error"
    "|FAILED TO TRAIN CPU/SYSMEM LINKS"
)
_MESSAGE = re.compile(
    rf"NVRM: +Xid +\((?:PCI:)?(?P<gpu>{_ADDRESS})(?: [^)]{{0,40}})?\): +(?P<xid>[0-9]{{1,9}})\b"
    rf"|(?:nvidia-nvswitch[0-9]{{1,4}}: +)?SXid +\((?:PCI:)?(?P<switch>{_ADDRESS})\): +(?P<sxid>[0-9]{{1,9}})\b"
    rf"|NVRM: +GPU (?:at )?(?:PCI:)?(?P<fallen>{_ADDRESS})(?:: GPU)? has fallen off the bus"
    rf"|NVRM: +GPU at (?:PCI:)?(?P<named>{_ADDRESS}): (?P<uuid>GPU-[0-9a-fA-F-]{{36}})"
    rf"|NVRM: +The NVIDIA GPU (?P<heading>{_ADDRESS})"
    r"|NVRM: +(?P<sequel>\(PCI ID|installed in this system|fallen off the bus)"
    rf"|NVRM: +(?:GPU[0-9]{{1,3}} )?knvlink\w{{1,80}}: +(?P<nvlink>{_NVLINK_FAILURES})"
    rf"|NVRM: +(?:GPU (?P<unstarted>{_ADDRESS}): )?(?P<start>RmInitAdapter failed!|The NVIDIA probe routine failed)"
)
_PROCESS = re.compile(r"^,? *(?:pid=[^,]*,? *)?(?:name=[^,]*,? *)?")
_SEVERITY = re.compile(r"\b(?:Fatal|Non-?fatal)\b")
_NEW_ACTION = re.compile(rf"\bto (0x{_HEX}{{1,8}})\b")
_MAX_TEXT = 2000

# A drive with no medium, or a loop device that is being detached, logs errors on a healthy machine.
_REAL_DISK = r"(?!(?:loop|sr|fd)[0-9])"
_HOST_ERRORS = {
    "soft-lockup": re.compile(r"(?:(?:NMI )?watchdog: )?BUG: soft lockup"),
    "hung-task": re.compile(r"INFO: task .{1,40} blocked for more than"),
    "io-error": re.compile(
        rf"(?:\w+: )?(?:I/O|critical (?:medium|target)) error, dev {_REAL_DISK}"
        rf"|Buffer I/O error on dev(?:ice)? {_REAL_DISK}"
    ),
    "read-only-fs": re.compile(
        rf"EXT[234]-fs \({_REAL_DISK}[^)]*\): (?:error: )?[Rr]emounting filesystem read-only"
        rf"|BTRFS\b[^(]*\(device {_REAL_DISK}[^)]*\): forced readonly"
    ),
}

RECOVERY_XID = 154


@dataclass(frozen=True, slots=True)
class KernelFault:
    """A logged GPU fault. With no Xid, SXid, `nvlink` or `failed_start`, the GPU has fallen off the bus."""

    pci: str
    xid: int | None = None
    sxid: int | None = None
    fatal: bool = False  # The driver logged the fault as fatal.
    action: int | None = None  # The recovery action that the line announces.
    text: str = ""
    sequence: int = 0  # The record's sequence number, or the line number in a file.
    seconds: float = 0  # The time since boot.
    uuid: str = ""
    times: int = 1  # How often the same fault was logged.
    nvlink: bool = False  # The driver could not bring NVLink up, and did not say on which GPU.
    failed_start: bool = False  # The driver could not initialise the GPU.

    @property
    def name(self) -> str:
        if self.nvlink:
            return "NVLink failure"
        if self.failed_start:
            return "Failed start"
        if self.sxid is not None:
            return f"SXid {self.sxid}"
        return "Fallen off the bus" if self.xid is None else f"Xid {self.xid}"


def normalise_pci_address(written: str) -> str:
    """Convert the kernel's forms of an address, and NVML's `00000000:3B:00.0`, to the form `0000:3b:00`."""
    domain, bus, device = (int(part, 16) for part in ["0", *written.partition(".")[0].split(":")][-3:])
    return f"{domain:04x}:{bus:02x}:{device:02x}"


def host_error_kind(message: str) -> str | None:
    return next((kind for kind, pattern in _HOST_ERRORS.items() if pattern.match(message)), None)


class KernelLogParser:
    """Parses a log's lines, which must be given in order because some depend on earlier lines."""

    def __init__(self) -> None:
        self.uuids: dict[str, str] = {}  # by PCI address
        self._heading: tuple[str, int] | None = None
        self._fatal_sxids: set[tuple[str, int]] = set()

    def parse_line(self, line: str, sequence: int, seconds: float = 0, *, prefixed: bool = True) -> KernelFault | None:
        """Return the line's fault, if any. An unprefixed line must match at its start, as others may quote a user."""
        found = _MESSAGE.search(line) if prefixed else _MESSAGE.match(line)
        if not found:
            return None
        rest = line[found.end() : found.end() + _MAX_TEXT]
        text = shorten((found[0] + rest).strip(), 300)
        if found["nvlink"]:
            return KernelFault("", text=text, sequence=sequence, seconds=seconds, nvlink=True)
        if found["start"]:
            pci = normalise_pci_address(found["unstarted"]) if found["unstarted"] else ""
            uuid = self.uuids.get(pci, "")
            return KernelFault(pci, text=text, sequence=sequence, seconds=seconds, uuid=uuid, failed_start=True)
        xid = sxid = action = None
        fatal = False
        if address := found["gpu"]:
            # A process's name may contain a comma, but the driver's own text always comes after the name.
            xid, details = int(found["xid"]), _PROCESS.sub("", rest)
            fatal = _SEVERITY.findall(details)[-1:] == ["Fatal"]
            if xid == RECOVERY_XID and (actions := _NEW_ACTION.findall(details)):
                action = int(actions[-1], 16)
        elif address := found["switch"]:
            sxid = int(found["sxid"])
            fatal = self._is_fatal((normalise_pci_address(address), sxid), rest.lstrip(", "))
        elif found["named"]:
            self.uuids[normalise_pci_address(found["named"])] = found["uuid"]
            return None
        elif not (address := found["fallen"]):
            if found["heading"]:
                self._heading = found["heading"], sequence
            if not self._heading or "fallen off the bus" not in found[0] + rest:
                return None
            (address, sequence), self._heading = self._heading, None
        pci = normalise_pci_address(address)
        return KernelFault(pci, xid, sxid, fatal, action, text, sequence, seconds, self.uuids.get(pci, ""))

    def _is_fatal(self, error: tuple[str, int], details: str) -> bool:
        """Track whether an SXid is fatal. `Severity` and `Data` lines take the severity of the line before them."""
        if details.startswith("Fatal"):
            self._fatal_sxids.add(error)
        elif not details.startswith(("Severity", "Data")):
            self._fatal_sxids.discard(error)
        return error in self._fatal_sxids
