"""Tests that unusual but healthy nodes fail no check and pass the readiness gate."""

from dataclasses import replace

import pytest

from drover.health.check import Host
from drover.health.gpu import readings
from drover.health.gpu.nvml import NVML
from drover.model.cluster.devices import Device
from drover.model.cluster.fleet import Fleet
from drover.model.settings.health import GroupHealthSettings
from drover.plan.health.check_config import check_config_for
from drover.plan.nodes.boot_checks import gpus_expected_after_boot
from drover.plan.repair.stages import describe_missing_gpus, expected_gpus
from drover.plan.scaling.scale_up import is_usable
from tests.support.fakes.fleet import GPU, H100, node
from tests.support.fakes.gpus import FakeGpuMachine, unhealthy_checks
from tests.support.fakes.host import LIBRARIES, ROOT_MOUNT, FakeHost

COUNT = {"nvidia.com/gpu.count": "8"}
DISK_ERROR = "I/O error, dev sdb, sector 8 op 0x0:(READ)"


def offering(resources, labels=None, **fields):
    return replace(node("n", labels=labels, **fields), capacity=resources, allocatable=resources)


def brief_of(source):
    return check_config_for(Fleet([source]), source, GroupHealthSettings(), [])


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


@pytest.mark.parametrize(
    ("resources", "labels"),
    [
        ({GPU: 48}, {}),
        ({GPU: 7}, {"nvidia.com/gpu.count": "7", "nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}),
        ({"nvidia.com/gpu.shared": 10}, {"nvidia.com/gpu.count": "1"}),
        ({"nvidia.com/mig-1g.10gb": 7, GPU: 0}, {}),
    ],
    ids=["shared or sliced by a cloud", "single MIG strategy", "MPS", "mixed MIG strategy"],
)
async def test_one_gpu_that_is_advertised_as_many_is_healthy(resources, labels):
    machine = FakeGpuMachine(gpus=1)
    machine.brief = brief_of(offering(resources, labels))
    assert unhealthy_checks(await machine.results()) == {}


async def test_a_node_that_offers_gpus_is_not_healthy_while_nvml_sees_none():
    machine = FakeGpuMachine()
    machine.brief = brief_of(offering({GPU: 48}))
    for nvml in (
        readings.NvmlSnapshot(readings.NvmlFailure(12, "Not Found")),
        readings.NvmlSnapshot(readings.NvmlDriver("570", 0)),
    ):
        machine.readings["nvml"] = nvml
        assert await machine.verdict("presence") == "unknown"


def test_an_nvidia_network_adapter_is_not_counted_as_a_gpu():
    assert not brief_of(offering({"nvidia.com/hostdev": 8})).expects_nvidia_gpus
    assert brief_of(offering({"nvidia.com/hostdev": 8, "amd.com/gpu": 8})).vendor == "amd"


@pytest.mark.parametrize("resources", [{}, {"volcano.sh/vgpu-number": 80}])
def test_a_label_demands_no_resource_that_the_node_has_never_had(resources):
    source = offering(resources, COUNT)
    assert describe_missing_gpus(source, expected_gpus(source)) == []


def test_a_node_whose_device_plugin_has_gone_or_not_yet_come_is_waited_for():
    assert describe_missing_gpus(offering({GPU: 0}, COUNT), {}) == ["only 0 of its 8 nvidia.com/gpu are allocatable"]
    assert not is_usable(offering({}, COUNT), H100)


def with_dra(devices, resources):
    return offering(
        resources,
        COUNT,
        devices=[Device(driver="gpu.nvidia.com", pool="n", name=f"gpu-{number}") for number in range(devices)],
    )


@pytest.mark.parametrize("resources", [{}, {GPU: 0}], ids=["always DRA", "once had a device plugin"])
def test_a_dra_node_must_offer_its_devices_again_and_no_resource(resources):
    whole = with_dra(8, resources)
    assert is_usable(whole, H100)
    assert describe_missing_gpus(whole, {GPU: 8}) == []
    assert describe_missing_gpus(with_dra(7, resources), expected_gpus(whole)) == [
        "only 7 of its 8 gpu.nvidia.com are allocatable"
    ]
    assert describe_missing_gpus(with_dra(0, resources), expected_gpus(whole))


def test_a_node_for_virtual_machines_needs_no_gpu_resource():
    source = offering({GPU: 0}, COUNT | {"nvidia.com/gpu.workload.config": "vm-passthrough"})
    assert describe_missing_gpus(source, gpus_expected_after_boot(source, H100)) == []


@pytest.mark.parametrize(("state", "passes"), [("success", True), ("pending", False)])
def test_a_node_that_was_partitioned_anew_is_not_asked_for_its_old_slices(state, passes):
    source = offering({"nvidia.com/mig-3g.40gb": 16}, {"nvidia.com/mig.config.state": state})
    assert (describe_missing_gpus(source, {"nvidia.com/mig-1g.10gb": 56}) == []) == passes
    assert describe_missing_gpus(source, {"nvidia.com/mig-3g.40gb": 18})


def pass_through(host, address):
    host.symlink(f"/sys/bus/pci/devices/{address}/driver", "../../bus/pci/drivers/vfio-pci")


async def test_a_host_that_passes_all_its_gpus_through_needs_no_driver(host):
    host.gpus = 1
    host.gpu("0000:03:00.0")
    assert await host.state("kernel-modules") == "failed"
    pass_through(host, "0000:03:00.0")
    assert [await host.state(check) for check in ("kernel-modules", "libraries")] == ["skipped"] * 2
    machine = FakeGpuMachine()
    machine.readings["nvml"] = NVML.read(Host(host.root))
    assert {result.state for result in await machine.results() if result.check != "xid"} == {"skipped"}


async def test_a_gpu_that_is_passed_through_is_not_missing():
    machine = FakeGpuMachine(gpus=1)
    machine.brief.gpus = 2
    assert await machine.verdict("presence") == "failed reboot"
    machine.readings["nvml"] = replace(machine.readings["nvml"], passed_through=1)
    assert await machine.verdict("presence") == "healthy"


async def test_a_gpu_that_no_fabric_supports_has_not_failed_to_join_one():
    machine = FakeGpuMachine()
    machine.set(readings.Fabric, status=3)
    assert await machine.verdict("fabric") == "skipped"


async def test_a_vgpu_host_needs_no_cuda(host):
    host.with_gpus().remove(f"{LIBRARIES}/libcuda.so.1")
    host.write("/sys/module/nvidia_vgpu_vfio")
    assert await host.state("libraries") == "healthy"


async def test_a_working_driver_in_an_unknown_folder_does_not_get_the_machine_replaced(host):
    host.with_gpus().write("/proc/driver/nvidia")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        host.remove(f"{LIBRARIES}/{name}")
    assert (await host.verdict("libraries"))[:2] == ("degraded", "none")


async def test_a_virtual_infiniband_port_goes_down_with_its_pod(host):
    host.write("/sys/class/infiniband/mlx5_9/device", physfn="")
    for up in (True, False, False):
        host.port("mlx5_9", up=up)
        host.wait(300)
        assert await host.state("infiniband") == "healthy"


@pytest.mark.parametrize(
    ("bus", "mounted_at", "state"),
    [
        ("pci0000:00/ata1", "/mnt/scratch", "failed"),
        ("pci0000:00/ata1", None, "failed"),
        ("platform/host3/session1/target3:0:0", None, "degraded"),
        ("pci0000:00/ata1", "/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/pvc-1/mount", "degraded"),
        (None, None, "degraded"),
    ],
    ids=["local", "member of an array", "iSCSI", "a pod's volume", "detached"],
)
async def test_an_error_on_a_volume_does_not_reboot_the_node(host, bus, mounted_at, state):
    host.write("/sys/class/block/sda")
    if bus:
        host.write(f"/sys/devices/{bus}/block/sdb")
        host.symlink("/sys/class/block/sdb", f"../../devices/{bus}/block/sdb")
    if mounted_at:
        host.write("/proc/1", mountinfo=f"{ROOT_MOUNT}\n90 1 8:17 / {mounted_at} rw - ext4 /dev/sdb1 rw")
    host.log(DISK_ERROR)
    assert await host.state("disk-errors") == state
