import os
import sys

import pytest
from pydantic import ValidationError

from drover.health.check import Host
from drover.health.checks import HOST_CHECKS
from drover.health.machine import LocalMachine
from drover.health.runner import CheckRunner
from drover.model.health.host_thresholds import HostThresholds
from drover.model.health.results import HealthReport
from drover.model.health.rules import CheckConfig
from tests.support.fakes.host import FakeHost

READING_ONLY = ["hardware", "system"]
FILES = {
    "/sys/devices/system/cpu/online": "cpu",
    "/proc/stat": "cpu",
    "/proc/loadavg": "cpu",
    "/proc/meminfo": "memory",
    "/sys/devices/system/edac/mc/mc0/ue_count": "memory-errors",
    "/proc/1/mountinfo": "disk-writable",
    "/sys/class/net/eth0/operstate": "network",
    "/sys/class/net/eth0/statistics/rx_errors": "network",
    "/sys/class/infiniband/mlx5_0/ports/1/state": "infiniband",
    "/sys/class/infiniband/mlx5_0/ports/1/rate": "infiniband",
    "/sys/bus/pci/devices/0000:03:00.0/class": "pci-gpus",
    "/sys/bus/pci/devices/0000:02:00.0/aer_dev_fatal": "pci-errors",
    "/sys/fs/fuse/connections/52/waiting": "fuse",
    "/proc/sys/fs/file-nr": "os",
    "/proc/1/stat": "processes",
    "/proc/modules": "kernel-modules",
}


@pytest.fixture
def host(tmp_path):
    host = FakeHost(tmp_path).with_gpus()
    host.port("mlx5_0")
    host.write("/sys/devices/system/edac/mc/mc0", ce_count=0, ue_count=0)
    host.write("/sys/fs/fuse/connections/52", waiting=0, congestion_threshold=9, max_background=12)
    host.limits = {"min_disk_free_percent": 0, "min_disk_free_mb": 0, "min_inodes_free_percent": 0}
    return host


async def test_every_check_of_a_healthy_machine_is_healthy_and_has_readings(host):
    results = await host.examine(*READING_ONLY)
    assert [result.check for result in results if result.state != "healthy" or not result.readings] == []


@pytest.mark.parametrize(("file", "check"), FILES.items())
async def test_a_file_of_garbage_makes_its_check_unknown_and_is_named(host, file, check):
    for garbage in (b"\xff\xfe\x00\x1b[2J", b"9" * 2**20, b"-1", None):
        host.remove(file)
        host.path(file).write_bytes(garbage) if garbage else host.path(file).mkdir()
        state, remedy, summary = await host.verdict(check)
        assert (state, remedy) == ("unknown", "none")
        assert summary.startswith("Cannot")
        assert file in summary
        assert summary.isprintable()


async def test_an_unreadable_kernel_log_hides_no_other_check(host):
    host.remove("/dev/kmsg")
    results = await host.examine(*READING_ONLY)
    assert {result.check: result.state for result in results if result.state != "healthy"} == {
        "cpu-lockups": "unknown",
        "disk-errors": "unknown",
    }


async def test_a_root_that_is_not_mounted_is_never_healthy_and_never_failed(tmp_path):
    machine = LocalMachine(Host(tmp_path / "host"))
    report = await CheckRunner(HOST_CHECKS, machine).run_checks(CheckConfig(only=READING_ONLY, gpus=8))
    assert {result.state for result in report.results} == {"unknown", "skipped"}


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc and /sys")
async def test_the_checks_that_only_read_files_report_this_machine_correctly():
    report = await CheckRunner(HOST_CHECKS, LocalMachine(Host())).run_checks(CheckConfig(only=READING_ONLY))
    results = {result.check: result for result in HealthReport.model_validate_json(report.model_dump_json()).results}
    assert [result for result in results.values() if result.state == "failed"] == []
    assert [name for name in ("cpu", "memory", "os", "processes") if results[name].state == "unknown"] == []
    assert results["cpu"].readings["online"] == os.sysconf("SC_NPROCESSORS_ONLN")
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    assert results["memory"].readings["total_gib"] == pytest.approx(installed, abs=0.1)


@pytest.mark.parametrize(
    "fields",
    [
        {"kubelet_url": "http://node.example:10248/healthz"},
        {"runtime_sockets": ["containerd.sock"]},
        {"modules": ["../nvidia"]},
        {"min_disk_free_percent": 101},
        {"service_timeout": "1m"},
    ],
)
def test_a_limit_out_of_bounds_is_refused(fields):
    with pytest.raises(ValidationError):
        HostThresholds(**fields)
