"""Saves the position in the kernel log and the faults so far, because the log is a ring buffer that loses old lines."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from drover.health.kernel.classification import CLASS_SEVERITY, classify_fault, survives_gpu_reset
from drover.health.kernel.parsing import KernelFault
from drover.model.health.rules import HealthThresholds

MAX_FAULTS = 256

_log = logging.getLogger(__name__)


@dataclass
class KernelLogCursor:
    boot_id: str
    sequence: int = -1
    faults: list[KernelFault] = field(default_factory=list)
    untold: list[KernelFault] = field(default_factory=list)  # The faults that have not been reported yet.

    def add(self, fault: KernelFault, limits: HealthThresholds) -> None:
        for faults in self.faults, self.untold:
            _add(faults, fault, limits)

    def clear_after_reset(self, pci: str, limits: HealthThresholds) -> None:
        for faults in self.faults, self.untold:
            faults[:] = [fault for fault in faults if fault.pci != pci or survives_gpu_reset(fault, limits)]

    def save(self, path: Path) -> None:
        """Save the cursor. A failure is only logged, because a full disk must not stop a fault from being reported."""
        draft = path.with_name(path.name + ".new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(path)
        except OSError as error:
            _log.warning("Cannot save the kernel log's cursor, so a restart will report its faults again: %s", error)


def load_cursor(path: Path | None, boot_id: str) -> KernelLogCursor:
    """Load the saved cursor, or return a new one if the file is missing, damaged or from another boot."""
    with suppress(OSError, ValueError):
        cursor = TypeAdapter(KernelLogCursor).validate_json(path.read_bytes()) if path and boot_id else None
        if cursor and cursor.boot_id == boot_id:
            return cursor
    return KernelLogCursor(boot_id)


def _add(faults: list[KernelFault], fault: KernelFault, limits: HealthThresholds) -> None:
    """Add a fault. Repeats are merged and the mildest fault is dropped first, so a flood cannot hide its cause."""
    if same := next((old for old in faults if _repeat_key(old) == _repeat_key(fault)), None):
        faults.remove(same)
        fault = replace(fault, times=same.times + 1, uuid=fault.uuid or same.uuid)
    faults.append(fault)
    if len(faults) > MAX_FAULTS:
        faults.remove(min(faults, key=lambda old: CLASS_SEVERITY[classify_fault(old, limits)]))


def _repeat_key(fault: KernelFault) -> tuple[object, ...]:
    """Identify repeats of a fault. The recovery action is left out, because only the latest action applies."""
    return fault.pci, fault.xid, fault.sxid, fault.fatal, fault.failed_start
