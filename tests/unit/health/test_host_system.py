import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.health.check import Host, Unreadable
from drover.health.host.files import real_path
from drover.health.host.system import BlockedProcess, read_processes
from tests.support.fakes.host import LIBRARIES, LIBRARY, FakeHost, stat_line

HEALTHY = ("healthy", "none", "")


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


async def test_a_burst_of_fuse_requests_is_normal_and_lasting_congestion_is_not(host):
    assert await host.state("fuse") == "skipped"
    for waiting, seconds, state in [(9, 0, "healthy"), (8, 60, "healthy"), (9, 60, "healthy"), (9, 120, "degraded")]:
        host.write("/sys/fs/fuse/connections/52", waiting=waiting, congestion_threshold=9, max_background=12)
        host.wait(seconds)
        assert await host.state("fuse") == state
    assert (await host.result("fuse")).remedy == "restart-app"


async def test_running_out_of_file_handles_is_degraded_and_an_old_crash_is_only_shown(host):
    host.write("/sys/fs/pstore", **{"dmesg-efi-1": "", "console-ramoops-0": ""})
    result = await host.result("os")
    assert (result.state, result.readings) == ("healthy", {"file_handles": 100, "crash_records": 1})
    host.write("/proc/sys/fs", **{"file-nr": "810\t0\t1000"})
    assert await host.verdict("os") == ("degraded", "reboot", "81% of the file handles are in use")


async def test_many_zombies_are_degraded(host):
    host.limits = {"max_zombies": 1}
    for pid, verdict in [(2, HEALTHY), (3, ("degraded", "reboot", "2 processes are zombies"))]:
        host.write(f"/proc/{pid}", stat=stat_line(pid, state="Z"))
        assert await host.verdict("processes") == verdict


@pytest.mark.parametrize(
    ("file", "later", "verdict"),
    [
        ("/dev/nvidia0", {}, ("failed", "reboot", "GPU process 7 (python) is stuck in the kernel")),
        ("/dev/nvidia0", {"ticks": 8}, HEALTHY),
        ("/dev/nvidia0", {"started": 900}, HEALTHY),
        ("/mnt/nfs/data", {}, HEALTHY),
        (None, {}, ("unknown", "none", "Process 7 is stuck, and its open files cannot be read")),
    ],
)
async def test_a_process_is_stuck_if_it_holds_a_gpu_and_has_not_run_for_ten_minutes(host, file, later, verdict):
    host.write("/proc/7", stat=stat_line(7, state="D"))
    if file:
        host.symlink("/proc/7/fd/3", file)
    assert await host.verdict("processes") == HEALTHY
    host.wait(600)
    host.write("/proc/7", stat=stat_line(7, state="D", **later))
    assert await host.verdict("processes") == verdict


@given(st.lists(st.sampled_from([") Z ", "(", ")", "1 ", "\n", "é", " "]), max_size=20).map("".join))
def test_no_name_that_a_process_takes_changes_its_state(host, name):
    host.write("/proc/7", stat=stat_line(7, name, "D"))
    processes = read_processes(Host(host.root))
    assert (processes.zombies, processes.blocked) == (0, (BlockedProcess(7, name, 500, 10, None),))


async def test_a_library_is_found_through_absolute_links_the_linkers_cache_or_the_operators_root(host):
    versions = {"libnvidia-ml.so.1": "libnvidia-ml.so.570.86", "libcuda.so.1": "libcuda.so.570.86"}
    assert (await host.with_gpus().result("libraries")).readings == versions
    host.remove(LIBRARIES)
    host.write("/opt/nv", **{"libcuda.so.1": LIBRARY})
    host.write("/etc", **{"ld.so.cache": b"glibc-ld.so.cache1.1\xff\0libcuda.so.1\0/opt/nv/libcuda.so.1\0"})
    host.write("/run/nvidia/driver/usr/lib64", **{"libnvidia-ml.so.580": LIBRARY})
    host.symlink("/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", "/usr/lib64/libnvidia-ml.so.580")
    result = await host.result("libraries")
    assert (result.state, result.readings["libnvidia-ml.so.1"]) == ("healthy", "libnvidia-ml.so.580")


async def test_a_missing_library_is_given_time_after_a_boot(host):
    host.with_gpus().write(LIBRARIES, **{"libcuda.so.570.86": b""})
    host.wait(-3500)
    assert await host.state("libraries") == "unknown"
    host.wait(500)
    assert await host.verdict("libraries") == ("failed", "replace", "Cannot find libcuda.so.1")


async def test_a_module_that_goes_is_given_time_for_an_upgrade(host):
    assert await host.with_gpus().verdict("kernel-modules") == HEALTHY
    host.write("/proc", modules="nvidia_drm 1 0 - Live 0x0\nnvidia 2 0 - Unloading 0x0")
    host.write("/sys/module/nvidia")
    assert await host.state("kernel-modules") == "unknown"
    host.wait(600)
    assert await host.verdict("kernel-modules") == ("failed", "reboot", "Cannot find nvidia")


async def test_a_module_that_is_built_in_counts(host):
    host.with_gpus().write("/sys/module/nvidia_peermem")
    host.limits = {"modules": ["nvidia", "nvidia-peermem"]}
    result = await host.result("kernel-modules")
    assert (result.state, result.readings["nvidia-peermem"]) == ("healthy", "built in")


async def test_with_no_gpu_the_drivers_checks_are_skipped_unless_one_is_expected(host):
    checks = ("pci-gpus", "libraries", "kernel-modules")
    assert [result.state for result in await host.examine(*checks)] == ["skipped"] * 3
    host.gpus = 8
    assert [result.state for result in await host.examine(*checks)] == ["failed", "unknown", "unknown"]


def test_links_are_followed_within_the_host(host):
    host.symlink("/var/run", "/run")
    host.symlink("/run/up", "../../../../etc")
    host.symlink("/loop", "/loop")
    assert real_path(Host(host.root), "/var/run/up/./hosts") == "/etc/hosts"
    with pytest.raises(Unreadable, match="loop"):
        real_path(Host(host.root), "/loop/file")
