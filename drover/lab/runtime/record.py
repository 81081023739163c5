"""The record that a background lab keeps in its folder, so that later commands find its processes and no others."""

from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from drover.lab.access import Lab
from drover.lab.folder import LabFolder
from drover.lab.real.layout import write_file


class ProcessId(BaseModel):
    """A pid together with its start time, because a pid alone may have been reused by another process."""

    pid: int
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> Self:
        return cls(pid=process.pid, started=_started(process))

    def find(self) -> psutil.Process | None:
        try:
            process = psutil.Process(self.pid)
            same = abs(_started(process) - self.started) < 0.005
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except (psutil.Error, ValueError):
            return None


class SupervisorRecord(BaseModel):
    supervisor: ProcessId
    children: list[ProcessId] = []
    lab: Lab | None = None  # once it is ready

    @classmethod
    def read(cls, folder: LabFolder) -> Self | None:
        try:
            return cls.model_validate_json(folder.record.read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, folder: LabFolder) -> None:
        write_file(folder.record, self.model_dump_json())


def _started(process: psutil.Process) -> float:
    """Return the start time. On Linux it is relative to the boot time, which moves whenever the clock is set."""
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
