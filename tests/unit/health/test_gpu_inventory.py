"""Tests the mapping of pods to GPUs, against a real gRPC server that stands in for the kubelet."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from grpc import StatusCode

from drover.health.agent import Agent
from drover.health.check import Host
from drover.health.gpu.inventory import GpuInventory
from drover.health.gpu.nvml import NVML
from drover.health.machine import LocalMachine
from drover.lab.agents.gpu_readings import gpu_identity, gpu_readings, mig_uuid
from drover.model.common.errors import DroverError
from drover.model.health.agent_api import AgentResetRequest
from drover.model.health.rules import CheckConfig
from tests.support.fakes.host import grpc_daemon

GPUS = [gpu_identity("gpu-0", index) for index in range(4)]


class Machine(LocalMachine):
    """A machine on which only NVML is faked."""

    can_reset, can_reboot, faults, resets, partitions = True, False, (), (), 0

    async def read(self, source, brief):
        if source is NVML:
            return gpu_readings("gpu-0", 4, self.faults, self.partitions)[NVML.name]
        return await super().read(source, brief)

    def boot_id(self):
        return "boot-1"

    async def reset(self, gpu):
        self.resets += (gpu,)

    def agent(self, boot_id="boot-1"):
        return Agent("gpu-0", self, self, GpuInventory(self.host.root / "state/gpus.json", boot_id))


@pytest.fixture
def machine():
    with TemporaryDirectory() as root:  # pytest's own folders are too long for a socket's path
        yield Machine(Host(Path(root)))


def field(number, content):
    size, length = len(content), []
    while size > 127:
        length, size = [*length, size & 127 | 128], size >> 7
    return bytes([number << 3 | 2, *length, size]) + content


def claiming_pod(name, driver, device):
    claimed = field(2, driver.encode()) + field(3, b"gpu-0") + field(4, device.encode())
    container = field(1, b"main") + field(5, field(2, b"claim") + field(3, b"ns") + field(4, claimed))
    return field(1, field(1, name.encode()) + field(2, b"ns") + field(3, container))


def write(machine, path, text):
    machine.host.path(path).parent.mkdir(parents=True, exist_ok=True)
    machine.host.path(path).write_text(text)


def pod(name, *devices, resource="nvidia.com/gpu"):
    given = field(1, resource.encode()) + b"".join(field(2, device.encode()) for device in devices)
    container = field(1, b"main") + field(2, given) + field(3, bytes(200))
    return field(1, field(1, name.encode()) + field(2, b"ns") + field(3, container))


def kubelet(machine, *pods):
    folder = machine.host.path("/var/lib/kubelet/pod-resources")
    folder.mkdir(parents=True, exist_ok=True)
    return grpc_daemon(folder / "kubelet.sock", "v1.PodResourcesLister", List=b"".join(pods))


async def test_the_device_ids_of_each_plugin_map_to_their_gpu_however_long_the_response(machine):
    driver = machine.host.path(f"/proc/driver/nvidia/gpus/{GPUS[2].pci}.0")
    driver.mkdir(parents=True)
    (driver / "information").write_text("Model: \t H100\nDevice Minor: \t 7\n")
    others = [pod(f"cpu-{number}") for number in range(1000)]
    shares = [pod("a", f"{GPUS[1].uuid}::0", f"{GPUS[1].uuid}::1"), pod("b", f"{GPUS[1].uuid}::2")]
    unknown = [pod("mig", "MIG-0a1b2c3d"), pod("no-such-file", "nvidia3")]
    with kubelet(machine, *others, pod("whole", GPUS[0].uuid), *shares, pod("gke", "nvidia7/vgpu0"), *unknown):
        cards = (await machine.agent().cards()).cards
    assert [card.pods for card in cards] == [["ns/whole"], ["ns/a", "ns/b"], ["ns/gke"], []]


async def test_a_mig_device_maps_to_its_gpu_after_repartitioning_and_after_the_gpu_is_lost(machine):
    agent = machine.agent()
    await agent.run_checks(CheckConfig(only=["presence"]))
    machine.partitions = 2
    pods = [
        pod("slice", mig_uuid(GPUS[1].uuid, 1), resource="nvidia.com/mig-3g.40gb"),
        pod("replica", f"{mig_uuid(GPUS[2].uuid, 0)}::3", resource="nvidia.com/mig-3g.40gb.shared"),
        pod("old-driver", f"MIG-{GPUS[3].uuid}/1/0"),
    ]
    expected = [[], ["ns/slice"], ["ns/replica"], ["ns/old-driver"]]
    with kubelet(machine, *pods):
        assert [card.pods for card in (await agent.cards()).cards] == expected
        machine.faults = ["xid-79:1"]
        assert [card.pods for card in (await machine.agent().cards()).cards] == expected


async def test_a_claimed_device_maps_to_its_gpu_by_its_minor_number(machine):
    for minor, gpu in (7, GPUS[0]), (0, GPUS[2]):
        write(machine, f"/proc/driver/nvidia/gpus/{gpu.pci}.0/information", f"Device Minor: \t {minor}\n")
    pods = [
        claiming_pod("whole", "gpu.nvidia.com", "gpu-7"),
        claiming_pod("mig", "gpu.nvidia.com", "gpu-0-mig-3g40gb-9-4"),
        claiming_pod("another-driver", "gpu.example.com", "gpu-0"),
        pod("network", f"{GPUS[1].pci}.0", resource="rdma/hca"),
    ]
    with kubelet(machine, *pods):
        assert [card.pods for card in (await machine.agent().cards()).cards] == [["ns/whole"], [], ["ns/mig"], []]


async def test_amd_gpus_and_their_partitions_are_identified_by_pci_address(machine):
    write(machine, "/sys/module/amdgpu/version", "6.10")
    write(machine, "/sys/devices/platform/amdgpu_xcp_3/drm/renderD131/dev", "226:131")
    for node, (render_node, location) in enumerate(
        [(0, 0), (128, 0x1900), (131, 0x1903), (136, 0x4600), (144, 0x5D00)]
    ):
        properties = f"location_id {location}\ndomain 0\ndrm_render_minor {render_node}\n"
        write(machine, f"/sys/class/kfd/kfd/topology/nodes/{node}/properties", properties)
    pods = [
        pod("whole", "0000:5d:00.0", resource="amd.com/gpu"),
        pod("partition", "amdgpu_xcp_3", resource="amd.com/cpx_nps4"),
        claiming_pod("claimed", "gpu.amd.com", "gpu-1-128"),
    ]
    with kubelet(machine, *pods):
        cards = (await machine.agent().cards()).cards
    assert [(card.index, card.pci, card.pods) for card in cards] == [
        (0, "0000:19:00", ["ns/claimed", "ns/partition"]),
        (1, "0000:46:00", []),
        (2, "0000:5d:00", ["ns/whole"]),
    ]


@pytest.mark.parametrize("fault", ["xid-79:1", "gpu-missing:1", "nvml-hang"])
async def test_a_lost_gpu_is_remembered_for_this_boot_also_across_a_restart(machine, fault):
    agent = machine.agent()
    await agent.run_checks(CheckConfig(only=["presence"]))
    machine.faults = [fault]
    await agent.run_checks(CheckConfig(only=["presence"]))
    with kubelet(machine, pod("train", GPUS[1].uuid)):
        for reader in agent, machine.agent():
            cards = (await reader.cards()).cards
            assert [(card.index, card.uuid, card.pci) for card in cards] == [
                (index, gpu.uuid, gpu.pci) for index, gpu in enumerate(GPUS)
            ]
            assert cards[1].pods == ["ns/train"]
        assert GPUS[1].uuid not in [card.uuid for card in (await machine.agent("boot-2").cards()).cards]


async def test_an_error_status_from_the_kubelet_is_reported_with_its_details(machine):
    (folder := machine.host.path("/var/lib/kubelet/pod-resources")).mkdir(parents=True)
    throttled = (StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
    with (
        grpc_daemon(folder / "kubelet.sock", "v1.PodResourcesLister", List=throttled),
        pytest.raises(DroverError, match="gRPC status RESOURCE_EXHAUSTED: rejected by rate limit"),
    ):
        await machine.agent().cards()


async def test_without_a_kubelet_no_pod_is_known_and_a_gpu_is_still_reset_by_its_uuid(machine):
    agent, order = machine.agent(), {"node": "gpu-0", "boot_id": "boot-1"}
    with pytest.raises(DroverError, match="kubelet_paths"):
        await agent.cards()
    await agent.reset(AgentResetRequest(**order, gpu=GPUS[3].uuid, token="1"))
    with pytest.raises(DroverError, match="has no GPU GPU-abc"):
        await agent.reset(AgentResetRequest(**order, gpu="GPU-abc", token="2"))
    assert machine.resets == (GPUS[3].pci,)
