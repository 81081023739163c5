"""Tests the chart's reset and reboot commands, and finding the driver and the processes that hold a GPU."""

import os
import signal
import subprocess

import pytest

from drover.health import host_commands
from drover.health.check import Host
from drover.health.gpu.driver_paths import NVML_LIBRARY
from drover.health.host.gpu_clients import GPU_CLIENTS
from drover.model.common.errors import DroverError

GPU = "0000:3b:00.0"
UID = "0a1b2c3d-1111-2222-3333-444455556666"


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.fixture
def commands(monkeypatch):
    """Record each command instead of running it. One GPU is in persistence mode, and its reset is refused."""
    ran = []

    def record(command, env, **_):
        ran.append((command, env["LD_LIBRARY_PATH"]))
        refused = "--gpu-reset" in command
        return subprocess.CompletedProcess(command, 255 * refused, "In use\n" if refused else "Enabled\n", "")

    monkeypatch.setattr(subprocess, "run", record)
    return ran


@pytest.mark.parametrize(
    ("entered", "libraries", "program"),
    [
        ("", "/usr/lib64", "/usr/bin/nvidia-smi"),
        ("run/nvidia/driver", "/usr/lib/x86_64-linux-gnu", "/usr/bin/nvidia-smi"),
        ("", "/home/kubernetes/bin/nvidia/lib64", "/home/kubernetes/bin/nvidia/bin/nvidia-smi"),
        ("", "/usr/lib/nvidia/tesla", "/usr/libexec/nvidia/tesla/bin/nvidia-smi"),
        ("", "/usr/local/glibc/usr/lib", "/usr/local/bin/nvidia-smi"),
    ],
    ids=["host", "GPU Operator", "GKE", "Bottlerocket", "Talos"],
)
def test_a_reset_runs_the_drivers_own_program_and_restores_persistence_mode(
    tmp_path, commands, entered, libraries, program
):
    root = tmp_path / entered
    write(root / libraries[1:] / NVML_LIBRARY, b"\x7fELF\x02")
    write(root / program[1:])
    (root / "proc").mkdir()
    with pytest.raises(DroverError, match="status 255: In use"):
        host_commands.reset_gpu(Host(tmp_path), GPU)
    assert {(*command[:5], path) for command, path in commands} == {
        ("chroot", str(root), program, "-i", GPU, libraries)
    }
    assert [command[5:] for command, _ in commands[1:]] == [["-pm", "0"], ["--gpu-reset"], ["-pm", "1"]]


def test_a_reset_without_a_driver_names_the_setting(tmp_path, commands):
    with pytest.raises(DroverError, match="No driver root has") as raised:
        host_commands.reset_gpu(Host(tmp_path), GPU)
    assert ("driver_roots" in raised.value.way_out, commands) == (True, [])


def test_a_reboot_signals_only_systemd(tmp_path, monkeypatch):
    signalled = []
    monkeypatch.setattr(os, "kill", lambda *arguments: signalled.append(arguments))
    monkeypatch.setattr(host_commands, "_INIT_NAME", tmp_path / "comm")
    write(tmp_path / "comm", b"tini\n")
    with pytest.raises(DroverError, match="The first process is tini"):
        host_commands.reboot_host()
    write(tmp_path / "comm", b"systemd\n")
    host_commands.reboot_host()
    assert signalled == [(1, signal.SIGRTMIN + 5)]


def test_the_clients_are_the_processes_with_a_gpu_open_and_each_names_its_pod(tmp_path):
    hosts_file = f"1 2 8:1 /var/lib/kubelet/pods/{UID}/etc-hosts /etc/hosts rw - ext4"
    processes = {
        10: ("/dev/nvidia3", f"0::/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-1.scope", ""),
        11: ("/dev/nvidia0", "0::/k8s.io/1", hosts_file),
        12: ("/run/nvidia/driver/dev/nvidia0", "0::/system.slice", f"1 2 0:9 / /var/lib/kubelet/pods/{UID}/volumes/a"),
        13: ("/dev/nvidiactl", "0::/system.slice", ""),
    }
    for pid, (device, cgroup, mounts) in processes.items():
        for name, text in {"cgroup": cgroup, "mountinfo": mounts, "comm": f"name-{pid}\n", "fd/0": ""}.items():
            write(tmp_path / f"proc/{pid}/{name}", text.encode())
        (tmp_path / f"proc/{pid}/fd/3").symlink_to(device)
    (tmp_path / "proc/14").mkdir()
    found = [(client.name, client.pod_uid) for client in GPU_CLIENTS.read(Host(tmp_path))]
    assert found == [("name-10", UID), ("name-11", UID), ("name-12", "")]
