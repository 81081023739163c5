import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.health.host.acs import acs_is_on
from tests.support.fakes.host import ROOT_MOUNT, ROOT_PORT, SWITCH_PORT, FakeHost

HEALTHY = ("healthy", "none", "")
LOCKUP = "watchdog: BUG: soft lockup - CPU#3 stuck for 23s! [train:41]"


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


async def test_a_high_load_is_no_fault_but_missing_cpus_are(host):
    result = await host.result("cpu")
    assert (result.state, result.readings) == ("healthy", {"online": 8, "load": 250.5, "stolen_percent": 2.0})
    host.write("/sys/devices/system/cpu", online="0-3")
    assert await host.verdict("cpu") == ("degraded", "none", "4 CPUs are online, down from 8")
    host.limits = {"min_cpus": 8}
    assert await host.verdict("cpu") == ("failed", "reboot", "4 of 8 CPUs are online")


async def test_lockups_fail_a_machine_only_when_they_repeat_within_the_window(host):
    host.log("INFO: task sync:77 blocked for more than 120 seconds.")
    assert await host.state("cpu-lockups") == "degraded"
    host.log(LOCKUP, LOCKUP)
    assert await host.state("cpu-lockups") == "degraded"
    host.wait(3601)
    assert await host.verdict("cpu-lockups") == HEALTHY
    host.log(LOCKUP, LOCKUP, LOCKUP)
    assert await host.verdict("cpu-lockups") == ("failed", "reboot", f"3 soft lockups, last: {LOCKUP}")


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("I/O error, dev nvme0n1, sector 8 op 0x0:(READ)", "failed"),
        ("EXT4-fs (sda1): Remounting filesystem read-only", "failed"),
        ("I/O error, dev rbd0, sector 8 op 0x0:(READ)", "degraded"),
        ("EXT4-fs (nbd2): Remounting filesystem read-only", "degraded"),
        ("I/O error, dev loop3, sector 0 op 0x0:(READ)", "healthy"),
    ],
)
async def test_only_errors_of_the_machines_own_disks_fail_it(host, line, state):
    host.log(line)
    assert await host.state("disk-errors") == state


async def test_memory_is_judged_by_the_available_amount_and_the_expected_size(host):
    assert (await host.result("memory")).readings == {"total_gib": 64, "available_percent": 50}
    assert await host.verdict("memory") == HEALTHY
    host.write("/proc", meminfo="MemTotal: 67108864 kB\nMemAvailable: 2097152 kB")
    assert await host.verdict("memory") == ("degraded", "none", "Only 3.1% of the memory is available")
    host.limits = {"min_memory_gib": 120}
    assert await host.verdict("memory") == ("failed", "replace", "The node has 64.0 GiB of memory, and should have 120")


async def test_an_uncorrected_memory_error_fails_a_machine_and_corrected_ones_do_not(host):
    assert await host.state("memory-errors") == "skipped"
    host.write("/sys/devices/system/edac/mc/mc0", ce_count=900, ue_count=0)
    assert await host.verdict("memory-errors") == HEALTHY
    host.write("/sys/devices/system/edac/mc/mc1", ce_count=0, ue_count=1)
    assert await host.verdict("memory-errors") == ("failed", "replace", "1 uncorrected memory error since the boot")


def disk(blocks=10**6, free=500_000, reserved=0, inodes=1000, free_inodes=900):
    sizes = {"f_frsize": 10**6, "f_blocks": blocks, "f_bfree": free + reserved, "f_bavail": free}
    return SimpleNamespace(**sizes, f_files=inodes, f_favail=free_inodes)


@pytest.mark.parametrize(
    ("stats", "summary"),
    [
        (disk(free=100_000), ""),
        (disk(free=90_000, reserved=500_000), ""),
        (disk(inodes=0, free_inodes=0), ""),
        (disk(free=99_000), "/ has 99,000 MB free (9.9%)"),
        (disk(blocks=1000, free=499), "/ has 499 MB free (49.9%)"),
        (disk(free_inodes=40), "/ has 4% of its inodes free"),
    ],
)
async def test_a_disk_is_degraded_when_short_of_space_or_inodes(host, monkeypatch, stats, summary):
    monkeypatch.setattr(os, "statvfs", lambda path: stats)
    assert await host.verdict("disk-space") == ("degraded" if summary else "healthy", "none", summary)


async def test_a_full_read_only_root_filesystem_of_an_image_is_not_a_fault(host, monkeypatch):
    host.write("/data disk/kubelet")
    host.symlink("/var/lib/kubelet", "/data disk/kubelet")
    mounts = "22 1 7:0 / / ro - squashfs /dev/loop0 ro\n23 22 8:1 / /data\\040disk rw - xfs /dev/sda1 rw"
    host.write("/proc/1", mountinfo=mounts)
    monkeypatch.setattr(os, "statvfs", lambda path: disk() if path == host.path("/data disk/kubelet") else disk(free=0))
    space, writable = await host.examine("disk-space", "disk-writable")
    assert (space.state, space.readings["fullest"]) == ("healthy", "/var/lib/kubelet")
    assert (writable.state, writable.readings) == ("healthy", {"writable": 1, "read_only": 1})


@pytest.mark.parametrize("options", ["ro,errors=remount-ro", "rw,errors=remount-ro,emergency_ro"])
async def test_a_disk_that_the_kernel_made_read_only_fails_immediately(host, options):
    host.write("/proc/1", mountinfo=ROOT_MOUNT.replace("rw,errors=remount-ro", options))
    assert await host.verdict("disk-writable") == ("failed", "reboot", "/ has turned read-only")


async def test_a_disk_that_was_mounted_read_only_on_purpose_is_no_fault(host):
    host.write("/proc/1", mountinfo=ROOT_MOUNT.replace("rw", "ro"))
    assert await host.verdict("disk-writable") == HEALTHY


async def test_a_mount_that_was_seen_writable_must_stay_so(host):
    assert await host.verdict("disk-writable") == HEALTHY
    host.write("/proc/1", mountinfo=ROOT_MOUNT.replace("rw", "ro"))
    assert await host.state("disk-writable") == "failed"


async def test_only_a_link_that_is_named_fails_a_machine(host):
    host.link("eth1", "down")
    host.link("eth2", "unknown")
    result = await host.result("network")
    assert (result.state, result.readings) == ("healthy", {"up": 2, "links": 3, "errors": 0})
    host.link("eth2", "down")
    assert await host.verdict("network") == ("degraded", "none", "eth2 was up, and is down")
    host.limits = {"interfaces": "eth0, eth1, bond0"}
    assert await host.verdict("network") == ("failed", "reboot", "eth1 is down; bond0 is missing")


async def test_new_network_errors_show_for_the_whole_window_and_old_ones_never(host):
    host.link("eth0", errors=5000)
    assert await host.verdict("network") == HEALTHY
    host.link("eth0", errors=5060)
    assert await host.verdict("network") == HEALTHY
    host.link("eth0", errors=5100, changes=8)
    for seconds in (0, 3600):
        host.wait(seconds)
        assert (await host.result("network")).summary == "eth0 has 100 new errors; eth0 went down and up 3 times"
    host.wait(1)
    host.link("eth0", errors=0, changes=0)
    assert await host.verdict("network") == HEALTHY


async def test_a_counter_that_is_reset_hides_no_errors(host):
    for errors in (5000, 5060, 0, 40):
        host.link("eth0", errors=errors)
        summary = (await host.result("network")).summary
    assert summary == "eth0 has 100 new errors"


async def test_an_uncabled_port_is_no_fault_and_a_lost_one_fails_after_four_minutes(host):
    assert await host.state("infiniband") == "skipped"
    host.port("mlx5_0")
    host.port("mlx5_1", up=False, gbps=10, downed="N/A (no PMA)")
    result = await host.result("infiniband")
    assert result.state == "healthy"
    assert result.readings == {"active": 1, "ports": 2, "slowest_gbps": 400, "layer": "InfiniBand"}
    host.port("mlx5_0", up=False)
    for seconds in (0, 239):
        host.wait(seconds)
        assert await host.state("infiniband") == "degraded"
    host.wait(1)
    assert await host.verdict("infiniband") == ("failed", "reboot", "mlx5_0/1 was active, and is DOWN (Polling)")
    host.port("mlx5_0")
    assert await host.verdict("infiniband") == HEALTHY


async def test_expected_ports_that_have_vanished_are_a_fault(host):
    host.limits = {"infiniband_ports": 2}
    assert await host.verdict("infiniband") == ("degraded", "none", "0 of 2 ports are active")
    host.wait(240)
    assert await host.state("infiniband") == "failed"


async def test_a_slow_or_flapping_port_is_degraded(host):
    host.limits = {"min_infiniband_gbps": 400}
    host.port("mlx5_0", downed=20)
    assert await host.verdict("infiniband") == HEALTHY
    host.port("mlx5_0", gbps=2.5, downed=23)
    summary = "mlx5_0/1 runs at 2.5 Gb/s, under 400; mlx5_0/1 lost its link 3 times"
    assert await host.verdict("infiniband") == ("degraded", "none", summary)


async def test_pcie_switches_audio_and_virtual_functions_are_not_counted_as_gpus(host):
    host.with_gpus().gpu("0000:03:00.4", physfn="")
    host.device(["0000:05:00.0"], "0x10de", "0x068000")
    host.device(["0000:03:00.1"], "0x10de", "0x040300")
    host.device(["0000:06:00.0"], "0x1a03", "0x030000")
    host.gpus = 3
    assert await host.verdict("pci-gpus") == ("failed", "reboot", "The PCI bus has 2 of 3 GPUs")


async def test_a_gpu_that_leaves_the_bus_is_reported_even_without_an_expected_count(host):
    assert await host.with_gpus().verdict("pci-gpus") == HEALTHY
    host.remove("/sys/bus/pci/devices/0000:04:00.0")
    assert await host.verdict("pci-gpus") == ("failed", "reboot", "The PCI bus has 1 of 2 GPUs")


async def test_a_bus_that_cannot_be_seen_is_unknown_and_not_empty(host):
    host.gpus = 8
    host.remove("/sys/bus")
    assert await host.state("pci-gpus") == "unknown"


async def test_a_listed_gpu_that_does_not_answer_fails_once_a_reset_would_be_over(host):
    host.with_gpus().gpu("0000:04:00.0", config=b"\xff" * 64)
    result = await host.result("pci-gpus")
    assert (result.state, result.fails_if_it_lasts) == ("degraded", True)
    host.wait(60)
    assert await host.verdict("pci-gpus") == ("failed", "reboot", "The GPU at 0000:04:00.0 does not answer")


async def test_a_fatal_pcie_error_fails_a_machine_for_the_window(host):
    assert await host.state("pci-errors") == "skipped"
    host.with_gpus().gpu("0000:03:00.0", aer_dev_fatal="Undefined 0\nSDES 2\nTOTAL_ERR_FATAL 2")
    assert await host.verdict("pci-errors") == ("failed", "reboot", "0000:03:00.0 reported 2 fatal PCIe errors")
    host.wait(3601)
    result = await host.result("pci-errors")
    assert (result.state, result.readings) == ("healthy", {"devices": 2, "fatal": 2})


def config_with_acs(control):
    config = bytearray(4096)
    config[0x100:0x104] = (0x148 << 20 | 1 << 16 | 0x01).to_bytes(4, "little")
    config[0x148:0x150] = bytes([0x0D, 0, 1, 0, 0x5F, 0, control, 0])
    return bytes(config)


async def test_acs_matters_only_on_a_switch_of_a_bare_metal_machine(host):
    host.with_gpus().device([ROOT_PORT], "0x8086", "0x060400", config=config_with_acs(0x1D))
    for config, state in [(config_with_acs(0), "healthy"), (bytes(64), "unknown"), (config_with_acs(0x1D), "degraded")]:
        host.device([ROOT_PORT, SWITCH_PORT], "0x1000", "0x060400", config=config)
        assert await host.state("pci-acs") == state
    host.write("/proc", cpuinfo="processor\t: 0\nflags\t\t: fpu hypervisor lahf_lm")
    assert await host.state("pci-acs") == "skipped"


@given(st.binary(max_size=64))
def test_any_list_of_capabilities_is_walked_to_an_end(pattern):
    assert acs_is_on(bytes(256) + (pattern * 4096)[:3840]) in (False, b"\x0d" in pattern)


def test_a_capability_that_leads_to_itself_ends_the_walk():
    assert not acs_is_on(bytes(256) + (0x100 << 20 | 1).to_bytes(4, "little") + bytes(64))
