"""Tests the real NVML binding, in its real child process, against a stub of NVIDIA's library."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest

from drover.health.check import Host
from drover.health.checks import GPU_CHECKS
from drover.health.gpu.nvml import NVML
from drover.health.machine import LocalMachine
from drover.health.runner import CheckRunner
from drover.lab.real.images import STUB_NVML_SOURCE
from drover.model.health.rules import CheckConfig, HealthThresholds
from tests.support.fakes.gpus import unhealthy_checks

NVML_CHECKS = [check for check in GPU_CHECKS if check.source is NVML]
HEALTHY = {
    "presence": {
        "index": 1,
        "uuid": "GPU-2",
        "pci": "0000:3c:00",
        "model": "Stub H100",
        "persistent": True,
        "mig_devices": None,
    },
    "driver": {"version": "570.86.15", "module_version": "570.86.15"},
    "recovery-action": {"action": 0},
    "temperature": {
        "celsius": 41,
        "max_celsius": 87,
        "slowdown_celsius": 89,
        "memory_celsius": 48,
        "memory_max_celsius": 95,
        "margin": 46,
        "slowdown_margin": -2,
    },
    "utilization": {"percent": 97, "memory_used_mib": 455, "memory_total_mib": 81559, "processes": 3},
    "power": {"watts": 72, "limit_watts": 700, "default_limit_watts": 700},
    "clocks": {"reasons": 1, "sm_mhz": 1980, "memory_mhz": 2619},
    "ecc": {"enabled": True, "uncorrected": 0, "sram_threshold_exceeded": False},
    "row-remap": {"corrected": 3, "uncorrected": 2, "pending": False, "failed": False},
    "retired-pages": {"pages": 3, "pending": False},
    "nvlink": {"links": 18, "active": 18, "errors": 6, "mig": False},
    "fabric": {"state": 3, "status": 0, "health": 1},
    "pcie-link": {"width": 16, "max_width": 16, "generation": 5, "replays": 7},
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("The stub of NVML is built with gcc")
    folder, source = tmp_path_factory.mktemp("nvml"), STUB_NVML_SOURCE
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


class Rig:
    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        self.host = Host(root)
        self.examiner = CheckRunner(NVML_CHECKS, LocalMachine(self.host))
        (root / "proc/driver/nvidia").mkdir(parents=True)
        (root / "proc/driver/nvidia/version").write_text(
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build\nGCC version: 12.3.0\n"
        )
        self.uptime = 7200

    async def examine(self, gpus=2, deadline="60s", **stub):
        self.uptime += 300
        (self.root / "proc/uptime").write_text(f"{self.uptime} 0")
        with self.monkeypatch.context() as patch:
            for name, value in stub.items():
                patch.setenv(f"STUB_{name}", str(value))
            limits = HealthThresholds.model_validate({"gpu": {"nvml_deadline": deadline}})
            return (await self.examiner.run_checks(CheckConfig(gpus=gpus, limits=limits))).results


@pytest.fixture
def rig(library, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library))
    return Rig(tmp_path, monkeypatch)


@pytest.fixture
def hang(rig, tmp_path, monkeypatch):
    """Run the checks with a call that hangs. The deadline starts at the hang, so a slow child does not matter."""
    mark, communicate = tmp_path / "hanging", subprocess.Popen.communicate
    monkeypatch.setenv("HANG_MARK", str(mark))

    def once_it_hangs(child, timeout):
        while not mark.exists() and child.poll() is None:
            time.sleep(0.01)
        mark.unlink()
        return communicate(child, timeout=0.2)

    async def examine(function):
        with monkeypatch.context() as patch:
            patch.setattr(subprocess.Popen, "communicate", once_it_hangs)
            return await rig.examine(**{function: -1})

    return examine


def last(results):
    """Return each check's result for the second GPU, or for the machine."""
    return {result.check: result for result in results}


async def test_a_gpu_lists_the_mig_devices_in_its_slots(rig):
    assert last(await rig.examine(mig=1))["presence"].readings["mig_devices"] == "MIG-20 MIG-22"


async def test_every_check_reads_its_values_and_finds_health(rig):
    results = await rig.examine()
    assert {check: result.readings for check, result in last(results).items()} == HEALTHY
    assert {result.state for result in results} == {"healthy"}
    assert [result.gpu for result in results if result.check == "ecc"] == ["GPU-1", "GPU-2"]


async def test_every_check_finds_its_fault_on_the_gpu_that_has_it(rig):
    await rig.examine(processes=0, drawing=0)
    faults = {"action": 1, "celsius": 88, "power_limit": 350000, "reasons": 0x80, "sram": 1, "row_failed": 1}
    results = await rig.examine(**faults, retired=59, active=16, fabric_health=2, width=8, processes=0, drawing=0)
    assert unhealthy_checks(results) == {
        "recovery-action": ("failed", "reset-gpu"),
        "temperature": ("degraded", "none"),
        "utilization": ("degraded", "reset-gpu"),
        "power": ("degraded", "none"),
        "clocks": ("degraded", "none"),
        "ecc": ("failed", "replace"),
        "row-remap": ("failed", "replace"),
        "retired-pages": ("failed", "replace"),
        "nvlink": ("failed", "reboot"),
        "fabric": ("failed", "reboot"),
        "pcie-link": ("degraded", "reboot"),
    }
    assert {result.gpu for result in results if result.state != "healthy"} == {"GPU-2"}


async def test_memory_that_waits_for_a_reset_is_degraded(rig):
    results = await rig.examine(uncorrected=2, row_pending=1, page_pending=1)
    assert unhealthy_checks(results) == dict.fromkeys(["ecc", "row-remap", "retired-pages"], ("degraded", "reset-gpu"))


@pytest.mark.parametrize("fabric_version", [1, 2])
async def test_calls_that_a_driver_lacks_fall_back_to_their_alternatives(rig, fabric_version):
    lacking = ["TemperatureV", "CurrentClocksEventReasons", "NvLinkErrorCounter"]
    results = last(await rig.examine(fabric_version=fabric_version, **{f"nvmlDeviceGet{call}": 13 for call in lacking}))
    assert results["temperature"].readings["celsius"] == 40
    assert results["clocks"].readings["reasons"] == 0x4
    assert results["nvlink"].readings["errors"] == 2 * sum(range(18))
    assert results["fabric"].readings == {"state": 3, "status": 0, "health": None}


async def test_what_mig_or_an_old_driver_does_not_report_is_skipped(rig):
    results = await rig.examine(mig=1, action_code=3, nvmlDeviceGetUtilizationRates=3, nvmlDeviceGetRemappedRows=3)
    assert {result.check: result.state for result in results if result.state != "healthy"} == dict.fromkeys(
        ["recovery-action", "utilization", "row-remap", "nvlink"], "skipped"
    )


async def test_an_error_counts_for_the_check_that_met_it(rig):
    codes = {"PowerUsage": 4, "EccMode": 16, "PcieReplayCounter": 15, "ClockInfo": 999, "RemappedRows": 29}
    results = await rig.examine(**{f"nvmlDeviceGet{call}": code for call, code in codes.items()})
    assert unhealthy_checks(results) == {"ecc": ("failed", "reset-gpu"), "pcie-link": ("failed", "reboot")}
    assert {result.check for result in results if result.state == "unknown"} == {"power", "clocks", "row-remap"}
    assert last(results)["power"].summary == "NVML says: Insufficient Permissions (4)"


async def test_a_lost_gpu_fails_under_the_uuid_that_it_had_and_the_other_is_still_judged(rig):
    await rig.examine()
    results = await rig.examine(nvmlDeviceGetHandleByIndex_v2=15)
    assert unhealthy_checks(results) == {"presence": ("failed", "reboot")}
    assert last(results)["presence"].gpu == "GPU-2"
    assert [result.state for result in results if result.check == "ecc"] == ["healthy", "unknown"]


async def test_a_library_that_does_not_match_the_kernel_module_fails_the_driver_alone(rig):
    results = await rig.examine(nvmlInitWithFlags=18)
    assert unhealthy_checks(results) == {"driver": ("failed", "reboot")}
    assert {result.state for result in results if result.check != "driver"} == {"unknown"}


async def test_a_hang_is_unknown_and_keeps_what_was_read_before_it(rig, hang):
    results = await hang("nvmlDeviceGetPowerUsage")
    assert unhealthy_checks(results) == {}
    assert [result.state for result in results if result.check == "power"] == ["healthy", "unknown"]
    assert last(results)["temperature"].readings == HEALTHY["temperature"]
    assert last(results)["driver"].summary == "NVML did not answer within 1m"
    assert rig.host.source_state["nvml"].wait(60) == -9


async def test_only_the_second_hang_in_a_row_fails(rig, hang):
    assert {result.state for result in await hang("nvmlInitWithFlags")} == {"unknown"}
    assert unhealthy_checks(await rig.examine()) == {}
    assert unhealthy_checks(await hang("nvmlInitWithFlags")) == {}
    assert unhealthy_checks(await hang("nvmlInitWithFlags")) == {"driver": ("failed", "reboot")}


async def test_no_second_child_starts_while_one_survives_being_killed(rig, hang, monkeypatch):
    monkeypatch.setattr(subprocess.Popen, "kill", lambda child: None)
    await hang("nvmlInitWithFlags")
    stuck = rig.host.source_state["nvml"]
    try:
        results = await rig.examine(deadline="10ms")
        assert rig.host.source_state["nvml"] is stuck
    finally:
        stuck.terminate()
    assert unhealthy_checks(results) == {"driver": ("failed", "reboot")}
    assert f"(process {stuck.pid}) is still stuck" in last(results)["driver"].summary
    assert {result.state for result in await rig.examine()} == {"healthy"}


async def test_a_crash_is_unknown_however_often_it_happens(rig):
    await rig.examine(nvmlDeviceGetEccMode=-2)
    results = await rig.examine(nvmlDeviceGetEccMode=-2)
    assert unhealthy_checks(results) == {}
    assert last(results)["ecc"].summary == "GPU 1 was not read. The NVML reader was killed by signal 9"


@pytest.mark.parametrize(("gpus", "state"), [(None, "skipped"), (8, "unknown")])
async def test_no_library_is_skipped_unless_gpus_are_expected(tmp_path, monkeypatch, gpus, state):
    (tmp_path / "libnvidia-ml.so.1").write_text("This is no library, and hides any that the machine has. " * 5)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    results = await Rig(tmp_path, monkeypatch).examine(gpus)
    assert {(result.state, result.remedy) for result in results} == {(state, "none")}


@pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="This machine has no NVIDIA GPU")
async def test_a_real_gpu_gives_plausible_readings():
    results = (await CheckRunner(NVML_CHECKS, LocalMachine(Host())).run_checks(CheckConfig())).results
    assert [result for result in results if result.state in ("unknown", "failed")] == []
    assert last(results)["presence"].gpu.startswith("GPU-")
    assert 5 < last(results)["temperature"].readings["celsius"] < 110


def install_driver(root, folder, library, version, gpus):
    """Install a driver as an installer does: a file named by its version, and an absolute link to that file."""
    (root / folder).mkdir(parents=True, exist_ok=True)
    file = root / folder / f"libnvidia-ml.so.{version}"
    shutil.copy(library / "libnvidia-ml.so.1", file)
    file.with_name(f"{file.name}.values").write_text(f"0 count {gpus}")
    (root / folder / "libnvidia-ml.so.1").symlink_to(f"/{folder}/{file.name}")


@pytest.mark.parametrize(
    ("driver_root", "folder"),
    [
        ("", "usr/lib64"),
        ("run/nvidia/driver", "usr/lib/x86_64-linux-gnu"),
        ("home/kubernetes/bin/nvidia", "lib64"),
        ("", "usr/lib/nvidia/tesla"),
        ("", "usr/local/glibc/usr/lib"),
    ],
    ids=["host", "GPU Operator", "GKE", "Bottlerocket", "Talos"],
)
def test_nvml_is_loaded_from_the_hosts_driver_and_not_from_the_container(rig, library, driver_root, folder):
    install_driver(rig.root / driver_root, folder, library, "570.86.15", gpus=1)
    assert NVML.read(rig.host).driver.gpus == 1  # the copy that the dynamic linker finds has two


def test_each_read_loads_the_library_of_the_kernel_module_that_is_loaded_now(rig, library):
    install_driver(rig.root, "usr/lib64", library, "570.86.15", gpus=1)
    assert NVML.read(rig.host).driver.gpus == 1
    install_driver(rig.root / "run/nvidia/driver", "usr/lib64", library, "580.65.06", gpus=3)
    (rig.root / "proc/driver/nvidia/version").write_text(
        "NVRM version: NVIDIA UNIX Kernel Module  580.65.06  Release\n"
    )
    assert NVML.read(rig.host).driver.gpus == 3


async def test_a_library_that_is_half_written_is_unknown_and_no_fault(rig):
    (rig.root / "usr/lib64").mkdir(parents=True)
    (rig.root / "usr/lib64/libnvidia-ml.so.1").write_bytes(b"\x7fELF\x02")
    assert {result.state for result in await rig.examine()} == {"unknown"}
