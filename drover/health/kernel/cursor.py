"""How far the kernel log has been read, and what it said. The log is a ring, so a restart cannot read it all again."""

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
    untold: list[KernelFault] = field(default_factory=list)

    def add(self, fault: KernelFault, limits: HealthThresholds) -> None:
        for faults in self.faults, self.untold:
            _add(faults, fault, limits)

    def clear_after_reset(self, pci: str, limits: HealthThresholds) -> None:
        for faults in self.faults, self.untold:
            faults[:] = [fault for fault in faults if fault.pci != pci or survives_gpu_reset(fault, limits)]

    def save(self, path: Path) -> None:
        """A full disk must not keep a fault from being told."""
        draft = path.with_name(path.name + ".new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(path)
        except OSError as error:
            _log.warning("Cannot save the kernel log's cursor, so a restart will tell its faults again: %s", error)


def load_cursor(path: Path | None, boot_id: str) -> KernelLogCursor:
    """One of another boot, or a damaged one, is a fresh start."""
    with suppress(OSError, ValueError):
        cursor = TypeAdapter(KernelLogCursor).validate_json(path.read_bytes()) if path and boot_id else None
        if cursor and cursor.boot_id == boot_id:
            return cursor
    return KernelLogCursor(boot_id)


def _add(faults: list[KernelFault], fault: KernelFault, limits: HealthThresholds) -> None:
    """A repeat replaces the earlier line and the mildest goes first, so no flood pushes out the fault behind it."""
    if same := next((old for old in faults if _repeat_key(old) == _repeat_key(fault)), None):
        faults.remove(same)
        fault = replace(fault, times=same.times + 1, uuid=fault.uuid or same.uuid)
    faults.append(fault)
    if len(faults) > MAX_FAULTS:
        faults.remove(min(faults, key=lambda old: CLASS_SEVERITY[classify_fault(old, limits)]))


def _repeat_key(fault: KernelFault) -> tuple[object, ...]:
    """Without the recovery action: that is a state, and only the latest holds."""
    return fault.pci, fault.xid, fault.sxid, fault.fatal, fault.failed_start
