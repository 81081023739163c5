"""Resets a GPU and reboots the host from inside the agent's container, which has neither a driver nor systemd."""

import os
import signal
import subprocess
from pathlib import Path

from drover.health.check import Host
from drover.health.gpu.driver_paths import NVML_LIBRARY, find_library
from drover.health.host.files import exists, read_text, resolve_on_host
from drover.model.common.errors import Code, DroverError

_PROGRAM_FOLDERS = (
    *("/usr/bin", "/usr/sbin", "/bin", "/sbin", "/opt/bin"),
    "/usr/local/bin",  # Talos
    "/usr/libexec/nvidia/tesla/bin",  # Bottlerocket
)
_INIT_NAME = Path("/proc/1/comm")
_START_REBOOT_TARGET = 5  # SIGRTMIN+5 asks systemd for a clean reboot.


class NvidiaSmi:
    """The driver's own `nvidia-smi`, run in the file system that it was installed for.

    Only there can it find its C library, and the socket through which nvidia-persistenced releases a GPU.
    """

    def __init__(self, host: Host) -> None:
        if not (library := find_library(host, NVML_LIBRARY)):
            cause = f"No driver root has {NVML_LIBRARY}."
            raise DroverError(Code.AGENT_FAILED, cause, "Set `health.host.driver_roots`.")
        candidates = (resolve_on_host(library.root, f"{folder}/nvidia-smi") for folder in _PROGRAM_FOLDERS)
        if not (program := next(filter(exists, candidates), None)):
            raise DroverError(Code.AGENT_FAILED, f"The driver in {library.root.root} has no nvidia-smi.")
        # The GPU Operator's driver root is a whole container's file system, and GKE's is only a folder of the host's.
        root = library.root.root if exists(library.root.path("/proc")) else host.root
        chroot = [] if root == Path("/") else ["chroot", str(root)]
        self._command = [*chroot, str("/" / program.relative_to(root))]
        self._environment = os.environ | {"LD_LIBRARY_PATH": str("/" / library.file.parent.relative_to(root))}

    def run(self, *arguments: str) -> str:
        command = [*self._command, *arguments]
        try:
            process = subprocess.run(command, env=self._environment, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise DroverError(Code.AGENT_FAILED, f"Cannot run {self._command[0]}: {error.strerror}.") from None
        if process.returncode:
            output = " ".join(f"{process.stdout} {process.stderr}".split())
            raise DroverError(Code.AGENT_FAILED, f"nvidia-smi ended with status {process.returncode}: {output}")
        return process.stdout.strip()


def reset_gpu(host: Host, address: str) -> None:
    """Reset a GPU. Persistence mode keeps the GPU open, so it is turned off during the reset."""
    nvidia_smi = NvidiaSmi(host)
    persistent = nvidia_smi.run("-i", address, "--query-gpu=persistence_mode", "--format=csv,noheader") == "Enabled"
    if persistent:
        nvidia_smi.run("-i", address, "-pm", "0")
    try:
        nvidia_smi.run("-i", address, "--gpu-reset")
    finally:
        if persistent:
            nvidia_smi.run("-i", address, "-pm", "1")


def reboot_host() -> None:
    """Reboot by signalling systemd, which needs only the host's PID namespace and none of its programs or sockets."""
    if (init := read_text(_INIT_NAME)) != "systemd":
        cause = f"The first process is {init}, and not the host's systemd."
        raise DroverError(Code.AGENT_FAILED, cause, "Give the agent `hostPID`, or set your own `agent.reboot_command`.")
    try:
        os.kill(1, signal.SIGRTMIN + _START_REBOOT_TARGET)
    except OSError as error:
        raise DroverError(Code.AGENT_FAILED, f"The agent may not signal systemd: {error.strerror}.") from None
