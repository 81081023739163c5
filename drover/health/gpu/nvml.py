"""Reads NVML in a child process. A child that is stuck in the driver survives SIGKILL, so every wait has a timeout."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from drover.health.check import CheckSource, Host, Unreadable
from drover.health.gpu import readings
from drover.health.gpu.driver_paths import NVML_LIBRARY, find_library, module_version
from drover.health.gpu.readings import GpuReadings, NvmlDriver, NvmlFailure, NvmlSnapshot
from drover.health.host.pci import count_passed_through
from drover.model.common.durations import format_duration
from drover.model.common.text import shorten
from drover.model.health.gpu_thresholds import MAX_NVML_DEADLINE

_KILL_WAIT_SECONDS = 1
_MAX_READ_SECONDS = int(MAX_NVML_DEADLINE.total_seconds()) + 5


def _read(host: Host) -> NvmlSnapshot:
    passed = total = 0
    with suppress(Unreadable):  # The `pci-gpus` check reports the cause.
        passed, total = count_passed_through(host)
    if passed and passed == total:
        return NvmlSnapshot(passed_through=passed, only_passed_through=True)
    return replace(_read_in_child(host), passed_through=passed)


def _read_in_child(host: Host) -> NvmlSnapshot:
    deadline = host.limits.gpu.nvml_deadline
    end = time.monotonic() + deadline.total_seconds()
    if (stuck := host.source_state.get(NVML.name)) and not _wait_for_exit(stuck, deadline.total_seconds()):
        reason = f"An earlier NVML reader (process {stuck.pid}) is still stuck"
        return NvmlSnapshot(incomplete_reason=reason, hung=True)
    child = host.source_state[NVML.name] = subprocess.Popen(
        [sys.executable, "-P", "-m", "drover.health.gpu.nvml_child", str(_MAX_READ_SECONDS), _library_path(host)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    try:
        output, _ = child.communicate(timeout=end - time.monotonic())
    except subprocess.TimeoutExpired as timeout:
        child.kill()
        _wait_for_exit(child, _KILL_WAIT_SECONDS)
        if child.stdout:
            child.stdout.close()
        reason = f"NVML did not answer within {format_duration(deadline)}"
        return replace(_decode(timeout.output or b""), incomplete_reason=reason, hung=True)
    reason = _describe_exit(child.returncode, output) if child.returncode else ""
    return replace(_decode(output), module_version=module_version(host), incomplete_reason=reason)


def _wait_for_exit(child: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None


def _describe_exit(status: int, output: bytes) -> str:
    if status < 0:
        return f"The NVML reader was killed by signal {-status}"
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
    return f"The NVML reader exited with status {status}: {shorten(last_line, 200)}"


def _decode(output: bytes) -> NvmlSnapshot:
    read: dict[int | None, dict[type, object]] = {}
    for line in output.splitlines():
        with suppress(ValueError, TypeError, AttributeError):  # Skip warnings, NVML's own output and partial lines.
            index, part, kind, values = json.loads(line)
            read.setdefault(index, {})[getattr(readings, part)] = getattr(readings, kind)(**values)
    driver = read.get(None, {}).get(NvmlDriver)
    if isinstance(driver, NvmlDriver):
        return NvmlSnapshot(driver, tuple(GpuReadings(index, read.get(index, {})) for index in range(driver.gpus)))
    return NvmlSnapshot(driver if isinstance(driver, NvmlFailure) else None)


def _library_path(host: Host) -> str:
    """Return the library's path, or an empty string to leave the search to the dynamic linker."""
    with suppress(Unreadable):
        if library := find_library(host, NVML_LIBRARY):
            return str(library.file)
    return ""


NVML: CheckSource[NvmlSnapshot] = CheckSource("nvml", _read, timeout_seconds=_MAX_READ_SECONDS)
