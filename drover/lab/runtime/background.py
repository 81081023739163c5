"""Starts, finds and stops a lab that outlives the command that started it."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from drover.lab.access import Lab
from drover.lab.folder import LabFolder
from drover.lab.real import cgroups
from drover.lab.runtime.record import ProcessId, SupervisorRecord
from drover.lab.runtime.running import LabOptions
from drover.model.common.errors import Code, DroverError
from drover.servers.process import log_tail

_STOP_SECONDS = 20


def find_lab(directory: Path | None) -> Lab | None:
    record = SupervisorRecord.read(LabFolder.under(directory))
    return record.lab if record and record.supervisor.find() else None


def require_lab(directory: Path | None) -> Lab:
    if lab := find_lab(directory):
        return lab
    folder = LabFolder.under(directory)
    log = log_tail(folder.supervisor_log, 10)
    cause = f"No lab is running in {folder.root.parent}." + (f" The last one said: {log}" if log else "")
    raise DroverError(Code.LAB_FAILED, cause, "Start one with `drover lab up`.")


def start_lab(directory: Path | None, options: LabOptions) -> Lab:
    """Start a lab and wait until it is ready. If that fails or is interrupted, no process is left running."""
    where = str(LabFolder.under(directory).root.parent)
    supervisor = subprocess.Popen(
        [sys.executable, "-P", "-m", "drover.lab.runtime.supervisor", where, json.dumps(asdict(options))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert supervisor.stdin
    assert supervisor.stdout
    with supervisor.stdin, supervisor.stdout:
        try:
            answer = supervisor.stdout.readline()
            if answer and (error := json.loads(answer)):
                code = next(code for code in Code if code == error["code"])
                raise DroverError(code, error["cause"], error["way_out"])
            return require_lab(directory)
        except BaseException:
            supervisor.terminate()
            with suppress(subprocess.TimeoutExpired):
                supervisor.wait(_STOP_SECONDS)
            supervisor.kill()
            raise


def add_worker(directory: Path | None) -> None:
    """Ask the lab to start a worker that lasts as long as the lab, without waiting for the worker."""
    record = SupervisorRecord.read(LabFolder.under(directory))
    if not (record and record.lab and (supervisor := record.supervisor.find())):
        raise DroverError(Code.LAB_FAILED, "The lab has stopped.", "`drover lab env` says why.")
    supervisor.send_signal(signal.SIGUSR1)


def stop_lab(directory: Path | None) -> bool:
    """Stop the lab, keep its logs, and return whether any of its processes was running."""
    folder = LabFolder.under(directory)
    if not (record := SupervisorRecord.read(folder)):
        return False
    processes = [record.supervisor, *record.children]
    was_running = any(process.find() for process in processes)
    _signal_and_wait([record.supervisor], signal.SIGTERM)
    _signal_and_wait(processes, signal.SIGKILL)
    if record.lab and record.lab.real:
        cgroups.remove(record.lab.real.cgroups)
    if SupervisorRecord.read(folder) == record:  # A supervisor that was killed could not clean up.
        folder.discard_data()
    return was_running


def _signal_and_wait(processes: list[ProcessId], number: signal.Signals) -> None:
    for process in filter(None, map(ProcessId.find, processes)):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(ProcessId.find, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
