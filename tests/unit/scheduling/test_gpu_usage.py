"""Tests how claimed devices and GPU fractions count in `drover nodes`, in costs, and when a GPU fails."""

from dataclasses import replace

import pytest

from drover.kube.decode.devices import decode_gpu_share
from drover.lab.agents.gpu_readings import gpu_identity
from drover.model.cluster.devices import GpuShare
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import gpu_resources
from drover.model.common import marks
from drover.model.health.agent_api import AgentGpu
from drover.model.health.results import Remedy
from drover.model.repair.state import Fault
from drover.plan.repair.faults import pods_on_failed_gpus
from drover.plan.views.costs import calculate_costs
from drover.plan.views.nodes import describe_node
from tests.support.fakes.devices import (
    CLASSES,
    claim,
    claim_fields,
    dra_node,
    gpu_share_fields,
    pod_with_claim,
    shared_card,
    template,
)
from tests.support.fakes.fleet import GPU, group, member, node, pod, workload_with_pods

IN_GROUP = {"labels": {marks.GROUP: "g"}}
SLICE = "gpu-0-mig-3g40gb-9-4"


def view_of(*objects):
    fleet = Fleet(objects)
    return describe_node(fleet, fleet.nodes.get("n"))


def costs(*objects):
    bill = calculate_costs(Fleet([group(), *objects])).total
    return {spent.name: (spent.gpus, round(spent.hourly_cost, 2)) for spent in bill.workloads}, bill.idle_hourly_cost


def sharers_of_a_claim():
    chat = workload_with_pods("Deployment", "chat", on=("n", "n"), **claim_fields(named="c"))
    return [*chat, pod("eval", "n", **claim_fields(named="c")), claim("c", "n", [6], ["chat-0", "chat-1", "eval"])]


def test_a_node_counts_each_claimed_device_once():
    view = view_of(*dra_node("n"), *pod_with_claim("train", "n", range(4)), *sharers_of_a_claim())
    assert (view.gpus_used, view.gpus_allocatable, view.idle) == (5, 8, False)
    assert [workload.gpus for workload in view.workloads] == [4, 1, 1]


def test_pods_and_nodes_follow_their_claims_and_slices_in_whatever_order_those_come():
    (bare, published), (user, held) = dra_node("n"), pod_with_claim("p", "n", [0, 1])
    fleet = Fleet([held, published, user, bare])
    assert (fleet.pods.get("p").gpus, len(fleet.nodes.get("n").devices)) == (2, 8)
    fleet.dra.slices.put(replace(dra_node("n", cards=3)[1], name="newer", generation=2))
    assert len(fleet.nodes.get("n").devices) == 3
    for key in published.key, "newer":
        fleet.dra.slices.remove(key)
    assert (fleet.pods.get("p").gpus, fleet.nodes.get("n").devices) == (2, ())
    fleet.dra.claims.remove(held.key)
    assert (fleet.pods.get("p").gpus, fleet.pods.get("p").devices) == (0, ())


def test_a_pending_pod_counts_the_gpus_that_its_template_asks_for():
    waiting = [pod(name, "", **claim_fields(name)) for name in ("gpus", "slices", "nics")]
    templates = [template("gpus", 4), template("slices", 2, "mig.nvidia.com"), template("nics", 2, "rdma")]
    assert [found.gpus for found in Fleet([*waiting, *templates, *CLASSES]).pods] == [4, 2, 0]


def test_a_gpu_that_kai_shares_counts_once_and_the_pods_sharing_it_use_a_gpu():
    view = view_of(node("n"), *shared_card("card", "n", 0.5, 0.25))
    assert (view.gpus_used, view.idle) == (1, False)
    sharers = {found.name: (found.gpus, found.gpu_fraction) for found in view.workloads if found.gpu_fraction}
    assert sharers == {"Pod ns/card-0": (1, 0.5), "Pod ns/card-1": (1, 0.25)}


@pytest.mark.parametrize(
    ("annotations", "share"),
    [
        ({"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}, GpuShare(fraction=0.5, cards=2)),
        ({"gpu-memory": "2000"}, GpuShare(memory_mib=2000)),
        *(({"gpu-fraction": bad}, None) for bad in ("nan", "inf", "-1", "1.5", "half", "")),
        ({"gpu-memory": "2Gi"}, None),
        ({"gpu-fraction": "0.5", "gpu-fraction-num-devices": "0"}, None),
    ],
)
def test_kai_annotations_are_read_as_gpu_fractions(annotations, share):
    assert decode_gpu_share(annotations) == share


def test_only_resources_that_count_devices_are_gpus():
    devices = {f"{GPU}.shared": 1, "nvidia.com/mig-1g.10gb.shared": 1, "amd.com/gpu": 1, "amd.com/cpx_nps4": 1}
    assert gpu_resources(devices | {"nvidia.com/gpumem": 3000, "amd.com/nic": 1}) == devices


def test_the_price_of_a_node_is_divided_among_claimed_devices():
    spent, idle = costs(*dra_node("n", **IN_GROUP), *pod_with_claim("train", "n", range(4)), *sharers_of_a_claim())
    assert (spent, idle) == ({"train": (4, 40), "chat": (1, 6.67), "eval": (1, 3.33)}, 30)
    spent, idle = costs(*dra_node("n", setup="dra-mig", **IN_GROUP), *pod_with_claim("slice", "n", [SLICE]))
    assert (spent, idle) == ({"slice": (1, 5)}, 75)


def test_the_pods_sharing_a_gpu_pay_for_it_instead_of_its_reservation_pod():
    by_memory = pod("by-memory", "n", **gpu_share_fields(memory_mib=20_000))
    labelled = member("n", labels={"nvidia.com/gpu.memory": "80059"})
    spent, idle = costs(labelled, *shared_card("card", "n", 0.5), by_memory)
    assert (spent, idle) == ({"card-0": (1, 5), "by-memory": (1, 2.5)}, 72.5)


def test_a_time_sliced_replica_costs_its_part_of_a_gpu():
    mixed = replace(member("n", labels={f"{GPU}.replicas": "4"}), capacity={GPU: 4, f"{GPU}.shared": 16})
    replica = pod("replica", "n", gpus=0)
    replica = replace(replica, needs=replace(replica.needs, requests={f"{GPU}.shared": 1}))
    assert costs(mixed, replica, pod("whole", "n"))[0] == {"replica": (1, 2.5), "whole": (1, 10)}


def stricken(objects, gpu, cards=(), pods=()):
    fleet = Fleet(objects)
    fault = Fault(signature="xid", words="xid", remedy=Remedy.REBOOT, gpu=gpu, pods=list(pods), gpu_down=True)
    return pods_on_failed_gpus(fleet, fleet.nodes.get("n"), [fault], cards)


def test_a_claim_names_the_pods_on_a_failed_gpu_with_no_agent():
    first, second = gpu_identity("n", 0), gpu_identity("n", 1)
    objects = [
        *dra_node("n", setup="dra-mig"),
        *pod_with_claim("a", "n", [SLICE]),
        *pod_with_claim("b", "n", ["gpu-1-mig-3g40gb-9-0"]),
    ]
    assert stricken(objects, first.uuid) == ["ns/a"]
    assert stricken(objects, f"0000{second.pci.upper()}.0") == ["ns/b"]
    assert stricken(objects, "1", [AgentGpu(uuid=second.uuid, index=1)]) == ["ns/b"]
    assert stricken(objects, "") == stricken(objects, "GPU-other") == []


def test_the_pods_sharing_a_failed_gpu_are_affected_instead_of_its_reservation_pod():
    objects = [node("n"), *shared_card("bad", "n", 0.5, 0.25), *shared_card("good", "n", 0.5)]
    cards = [AgentGpu(uuid="GPU-a", index=0, pods=["ns/gpu-reservation-bad"])]
    assert (
        stricken(objects, "GPU-a", cards) == stricken(objects, "GPU-a", pods=["ns/bad-1"]) == ["ns/bad-0", "ns/bad-1"]
    )
