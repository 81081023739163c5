"""How far the kernel log has been read, and what it said. The log is a ring, so a restart cannot read it all again."""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from drover.health.kernel.classes import RANKS, class_of, outlives_a_reset
from drover.health.kernel.lines import Fault
from drover.model.health.rules import Limits

MOST_FAULTS = 256

_log = logging.getLogger(__name__)


@dataclass
class Cursor:
    boot_id: str
    sequence: int = -1
    faults: list[Fault] = field(default_factory=list)
    untold: list[Fault] = field(default_factory=list)

    def add(self, fault: Fault, limits: Limits) -> None:
        for faults in self.faults, self.untold:
            _add(faults, fault, limits)

    def forget(self, pci: str, limits: Limits) -> None:
        for faults in self.faults, self.untold:
            faults[:] = [fault for fault in faults if fault.pci != pci or outlives_a_reset(fault, limits)]

    def save(self, path: Path) -> None:
        """A full disk must not keep a fault from being told."""
        draft = path.with_name(path.name + ".new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(path)
        except OSError as error:
            _log.warning("Cannot save the kernel log's cursor, so a restart will tell its faults again: %s", error)


def saved_cursor(path: Path | None, boot_id: str) -> Cursor:
    """One of another boot, or a damaged one, is a fresh start."""
    if path is None or not boot_id:
        return Cursor(boot_id)
    try:
        cursor = TypeAdapter(Cursor).validate_json(path.read_bytes())
    except (OSError, ValueError):
        return Cursor(boot_id)
    return cursor if cursor.boot_id == boot_id else Cursor(boot_id)


def _add(faults: list[Fault], fault: Fault, limits: Limits) -> None:
    """A repeat replaces the earlier line and the mildest goes first, so no flood pushes out the fault behind it."""
    if same := next((old for old in faults if _kind(old) == _kind(fault)), None):
        faults.remove(same)
        fault = replace(fault, times=same.times + 1, uuid=fault.uuid or same.uuid)
    faults.append(fault)
    if len(faults) > MOST_FAULTS:
        faults.remove(min(faults, key=lambda old: RANKS[class_of(old, limits)]))


def _kind(fault: Fault) -> tuple[object, ...]:
    """Without the recovery action: that is a state, and only the latest holds."""
    return fault.pci, fault.xid, fault.sxid, fault.fatal, fault.failed_start
