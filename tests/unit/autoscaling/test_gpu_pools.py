"""Tests how a GPU pool chooses machine types and creates child groups for them."""

import re
from dataclasses import replace

import pytest

from drover.clouds.registry import provider_class
from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.autoscaling.status import BackOff
from drover.model.common import marks
from drover.model.common.enums import Cloud
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.status import Hibernation
from drover.plan.autoscaling.gpu_pool_sync import child_group_operations
from drover.plan.autoscaling.gpu_pools import child_groups_of
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.scaling.hibernation import waking_sizes
from tests.support.fakes.fleet import ZONE
from tests.support.fakes.groups import (
    at,
    fleet_of,
    gpu_pool,
    group,
    machine,
    member,
    nodes_to_provision,
    pending,
    plan_scale_up,
    purchase,
    refusal_text,
    running,
    with_autoscaler,
)

MACHINES = machine(1, 1, "L4", cpus=8, memory=32), machine(1, 4), machine(8, 24)
POOL = gpu_pool(*MACHINES)


def part_for(pool, machine_name):
    """Return the pool's child group for a machine type, as if the group had been created."""
    part = next(child for child in child_groups_of(pool) if child.machine_type.name == machine_name)
    return group(part.name, part.machine_type, part.zones, **part.spec.non_default_fields(), autoscaling=None)


def spec_for(*scene):
    [order] = plan_scale_up(*scene).requests
    return order.lots[0].spec


def test_a_gpu_pool_picks_the_cheapest_machine_that_fits_the_pods():
    h100 = {"node_selector": {marks.ACCELERATOR: "H100"}}
    assert nodes_to_provision(POOL) == {}
    assert nodes_to_provision(POOL, pending(2)) == {"l4x1": 2}
    assert (
        nodes_to_provision(POOL, pending(requests={"cpu": 16_000}))
        == nodes_to_provision(POOL, pending(needs=h100))
        == {"h100x1": 1}
    )
    assert nodes_to_provision(POOL, pending(1, 2)) == nodes_to_provision(POOL, pending(7, needs=h100)) == {"h100x8": 1}
    assert "pool: the pod asks for 16 nvidia.com/gpu, and a node has 8." in refusal_text(POOL, pending(1, 16))
    assert "pool: the pod asks for no GPU." in refusal_text(POOL, pending(1, 0))
    assert nodes_to_provision(POOL, group("cheaper", machine(8, 20)), pending(1, 8)) == {"cheaper": 1}


def test_a_gpu_pool_uses_spot_unless_the_pod_requires_on_demand_or_spot_is_unavailable():
    both = gpu_pool(*MACHINES, gpuPool={"capacityTypes": "on-demand, spot"})
    assert spec_for(both, pending()).capacity_type == "Spot"
    assert (
        spec_for(both, pending(needs={"node_selector": {marks.CAPACITY_TYPE: "OnDemand"}})).capacity_type == "OnDemand"
    )
    sold_out = BackOff(group=plan_scale_up(both, pending()).requests[0].lots[0].group, until=at(60), cause="sold out")
    next_best = spec_for(with_autoscaler(both, back_offs=[sold_out]), pending())
    assert (next_best.machine_types, next_best.capacity_type) == (["l4x1"], "OnDemand")
    azure = gpu_pool(*MACHINES, cloud="azure", gpuPool={"capacityTypes": ["Spot", "OnDemand"]})
    assert spec_for(azure, pending()).capacity_type == "OnDemand"  # AKS taints its Spot nodes


@pytest.mark.parametrize(
    ("bounds", "sizes"),
    [({}, [3, 2]), ({"gpuLimit": 17}, [1, 2]), ({"gpuLimit": 12}, [3, 1]), ({"maxNodes": 3}, [1, 2])],
)
def test_child_groups_wake_within_their_current_shared_bounds(bounds, sizes):
    parts = [part_for(POOL, "h100x1"), part_for(POOL, "h100x8")]
    for part, size in zip(parts, (3, 2), strict=True):
        part.status.hibernation = Hibernation(since=at(0), size=size)
    waking = waking_sizes(fleet_of(gpu_pool(*MACHINES, **bounds), parts), parts)
    assert [waking[part.name] for part in parts] == sizes


def test_a_child_group_that_wakes_alone_counts_the_nodes_of_its_siblings():
    small, large = part_for(POOL, "h100x1"), part_for(POOL, "h100x8")
    small.status.hibernation = Hibernation(since=at(0), size=5)
    fleet = fleet_of(gpu_pool(*MACHINES, gpuLimit=10), small, large, member(large, "n"))
    assert waking_sizes(fleet, [small]) == {small.name: 2}


def test_the_gpu_limit_of_a_pool_covers_all_its_child_groups_together():
    pool = gpu_pool(*MACHINES, gpuLimit=10)
    large = part_for(pool, "h100x8")
    scene = [large, member(large, "n"), running("n")]
    assert nodes_to_provision(pool, *scene, pending(5)) == {"l4x1": 2}
    assert "its `gpuLimit` is 10" in refusal_text(pool, *scene, pending(1, 8))
    coming = with_autoscaler(pool, purchases=[purchase(1, large.name)])
    assert nodes_to_provision(coming, large, pending(1, 8, "large"), pending(5)) == {"l4x1": 2}


def test_a_child_group_is_created_once_and_then_scaled_up():
    [order] = plan_scale_up(POOL, pending()).requests
    assert refusal_text(with_autoscaler(POOL, purchases=[purchase(1, order.lots[0].group)]), pending(3)) == ""
    part = part_for(POOL, "l4x1")
    assert nodes_to_provision(POOL, part, pending()) == {part.name: 1} == {order.lots[0].group: 1}
    asleep = gpu_pool(*MACHINES, status={"hibernation": Hibernation(since=at(0), size=0)})
    assert "is hibernated" in refusal_text(asleep, part, pending())


def test_a_child_group_has_the_pools_settings_and_the_zone_that_its_pod_needs():
    pool = gpu_pool(*MACHINES, labels={"team": "a"}, disk={"sizeGb": 500}, gpuLimit=16, autoscaling={"idleAfter": "1m"})
    spec = spec_for(pool, pending(1, 8, needs={"node_selector": {ZONE: "r-b", "team": "a", marks.GPU_POOL: "pool"}}))
    assert ApplyRequest.parse({"group": "g", "spec": spec.model_dump(mode="json")}).spec.non_default_fields() == {
        "account": "a",
        "region": "r",
        "machineTypes": ["h100x8"],
        "availabilityZones": ["r-b"],
        "maxNodes": 2,
        "partOf": "pool",
        "labels": {"team": "a"},
        "disk": {"sizeGb": 500},
    }
    assert spec_for(pool, pending()).availability_zones == ["r-a", "r-b"]


@pytest.mark.parametrize("cloud", Cloud)
@pytest.mark.parametrize("name", ["a", "research", "9-" + "long" * 15])
def test_every_cloud_accepts_the_names_of_child_groups(cloud, name):
    pattern = provider_class(cloud).traits.name_pattern
    pool = gpu_pool(*MACHINES, name=name, pattern=pattern, gpuPool={"capacityTypes": ["Spot", "OnDemand"]})
    names = [part.name for part in child_groups_of(pool)]
    assert len(set(names)) == len(names) == 18
    assert all(re.fullmatch(pattern, child_name) and ApplyRequest(group=child_name, spec={}) for child_name in names)


def test_child_groups_follow_the_manifest_of_their_pool():
    def upkeep(pool, *scene):
        [estate] = autoscaling_scopes(fleet_of(pool, *scene), AutoscalingTimes())
        return [(runbook, request) for runbook, _, _, request in child_group_operations(estate)]

    part = part_for(POOL, "l4x1")
    assert upkeep(POOL, part) == []
    [(runbook, request)] = upkeep(gpu_pool(*MACHINES, gpuLimit=8, surge=True), part)
    assert (runbook, request.spec.max_nodes, request.spec.surge) == ("ApplyGroup", 8, True)
    relabelled = gpu_pool(*MACHINES, labels={"team": "b"})
    assert nodes_to_provision(relabelled, part, pending()) == {"l4x1": 1}  # in a new part
    assert upkeep(relabelled, part, member(part, "n")) == []
    assert [runbook for runbook, _ in upkeep(relabelled, part)] == ["DeleteGroup"]
    assert autoscaling_scopes(fleet_of(replace(part)), AutoscalingTimes()) == []
