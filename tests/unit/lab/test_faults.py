import pytest

from drover.health.host.pci import BUS_GPUS
from drover.lab import lab_marks
from drover.lab.agents.host_readings import host_readings
from drover.lab.kube import objects
from drover.lab.machines.heartbeats import _status_changes


@pytest.mark.parametrize(
    ("faults", "left"),
    [("xid-79", 7), ("xid-79:3", 7), ("xid-79:3,gpu-missing:3", 7), ("gpu-missing:1,gpu-missing:2", 6)],
)
def test_the_kubelet_and_the_bus_lose_the_same_gpus(faults, left):
    gpus = {objects.GPU: "8"}
    node = {"metadata": {"annotations": {lab_marks.FAULTS: faults}}, "status": {"capacity": gpus, "allocatable": gpus}}

    assert _status_changes(node)["allocatable"] == {objects.GPU: str(left)}
    assert len(host_readings(8, faults.split(","))[BUS_GPUS.name]) == left
