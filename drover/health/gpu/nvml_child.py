"""The child process that reads NVML. It prints each reading at once as a JSON line, so a hang loses only the rest."""

import ctypes
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

import pynvml as nvml  # type: ignore[import-untyped]

from drover.health.gpu import nvml_calls
from drover.health.gpu.readings import GpuIdentity, NvmlDriver, NvmlFailure


def _report(index: int | None, part: type, read: Callable[..., object], *arguments: Any) -> object:
    try:
        value = read(*arguments)
    except nvml.NVMLError as error:
        value = NvmlFailure(error.value, _error_text(error))
    print(json.dumps([index, part.__name__, type(value).__name__, vars(value)]), flush=True)
    return value


def _error_text(error: Any) -> str:
    """Return the error's text. For newer codes the binding asks the library for it, which can also fail."""
    try:
        return str(error)
    except nvml.NVMLError:
        return "Error"


def _load_driver(library: str) -> NvmlDriver:
    """Load NVML and read the driver. With an empty path, the binding searches as the dynamic linker does."""
    if library:
        try:
            nvml.nvmlLib = ctypes.CDLL(library)
        except OSError as error:  # An installer may still be writing the file.
            raise nvml.NVMLError(nvml.NVML_ERROR_LIBRARY_NOT_FOUND) from error
    return nvml_calls.read_driver()


def main() -> None:
    """Read every GPU. The command's arguments are a time limit in seconds and the library's path."""
    signal.alarm(int(sys.argv[1]))  # This ends the process even if its parent has died.
    handles: dict[int, Any] = {}

    def identify(index: int) -> GpuIdentity:
        handles[index] = nvml.nvmlDeviceGetHandleByIndex(index)
        return nvml_calls.read_identity(handles[index])

    driver = _report(None, NvmlDriver, _load_driver, sys.argv[2])
    count = driver.gpus if isinstance(driver, NvmlDriver) else 0
    found = [index for index in range(count) if isinstance(_report(index, GpuIdentity, identify, index), GpuIdentity)]
    for index in found:
        for part, read in nvml_calls.READERS.items():
            _report(index, part, read, handles[index])


if __name__ == "__main__":
    main()
