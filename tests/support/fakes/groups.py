"""In-memory autoscaled groups, and what the autoscaler would provision for them."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.autoscaling.status import Menu, ProvisionRecord
from drover.model.clouds.hardware import Gpu, MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, SchedulingNeeds
from drover.model.common import marks
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.nodes.labels import pool_labels
from tests.support.fakes.fleet import GPU, OPERATION, ZONE

NOW = 1_800_000_000.0
GIB = 2**30


def at(seconds):
    return datetime.fromtimestamp(NOW + seconds, UTC)


def machine(gpus=8, price=10.0, model="H100", cpus=64, memory=512, zones=("r-a", "r-b")):
    return MachineType(
        name=f"{model.lower()}x{gpus}",
        gpu=Gpu(vendor="nvidia", model=model, count=gpus) if gpus else None,
        cpus=cpus,
        memory_gib=memory,
        zones=list(zones),
        on_demand_price=price,
        spot_price=price and price / 2,
    )


def group(name="g", hardware=None, zones=("r-a",), cloud="aws", status=None, **fields):
    spec, hardware = GroupSpec.model_validate({"autoscaling": True, "maxNodes": 100} | fields), hardware or machine()
    pool = PoolSpec(
        name=name,
        account="a",
        region="r",
        zones=list(zones),
        machine_types=[hardware],
        max_nodes=100,
        labels=pool_labels(name, spec, hardware.gpu),
        spec=spec,
    )
    defaults = {"applied": spec, "complete": True, "provider": cloud, "pool": pool, "taints": spec.taints}
    return Group(name=name, uid=name, spec=spec, status=GroupStatus(**defaults | (status or {})))


def gpu_pool(*machines, name="pool", cloud="aws", zones=("r-a", "r-b"), pattern=r"[-a-z0-9]{1,63}", **fields):
    wanted = {"accelerators": sorted({hardware.gpu.model for hardware in machines})} | fields.pop("gpuPool", {})
    status = fields.pop("status", {})
    spec = GroupSpec.model_validate({"gpuPool": wanted, "gpuLimit": 1000} | fields)
    menu = Menu(account="a", region="r", zones=zones, machine_types=machines, name_pattern=pattern, read_at=at(0))
    defaults = {
        "applied": spec,
        "complete": True,
        "provider": cloud,
        "menu": menu,
        "node_selector": {marks.GPU_POOL: name},
    }
    return Group(name=name, uid=name, spec=spec, status=GroupStatus(**defaults | status))


def member(of, name, zone="r-a", age=86400, gpus=None, labels=None, **fields):
    """Return a node of the group `of`. `gpus` is how many GPUs the node offers now."""
    pool = of.status.pool
    capacity = {"cpu": 63_000, "memory": 490 * GIB, "pods": 110} | ({GPU: pool.gpu.count} if pool.gpu else {})
    return Node(
        name=name,
        uid=name,
        provider_id=f"cloud://{name}",
        created=NOW - age,
        labels={marks.HOSTNAME: name, ZONE: zone, **pool.labels, **(labels or {})},
        capacity=capacity,
        allocatable=capacity | ({} if gpus is None else {GPU: gpus}),
        **{"taints": [taint.model_dump(mode="json") for taint in of.status.taints]} | fields,
    )


def pending(count=1, gpus=1, name="p", requests=None, needs=None, **fields):
    pod_needs = SchedulingNeeds(requests={"pods": 1} | ({GPU: gpus} if gpus else {}) | (requests or {}), **needs or {})
    common = {
        "namespace": "ns",
        "needs": pod_needs,
        "unschedulable": "no room",
        "created": NOW - 60,
        "labels": {"app": name},
    }
    return [Pod(name=f"{name}-{number}", uid=f"{name}-{number}", **common | fields) for number in range(count)]


def running(on, gpus=8, name=None, **fields):
    return pending(1, gpus, name or f"on-{on}", node=on, unschedulable="", **fields)[0]


def fleet_of(*objects):
    return Fleet(entry for item in objects for entry in (item if isinstance(item, list) else [item]))


def plan_scale_up(*objects):
    fleet = fleet_of(*objects)
    return plan_provisioning(fleet, autoscaling_scopes(fleet, AutoscalingTimes()), NOW)


def nodes_to_provision(*objects):
    """Count the nodes to provision by group, or by machine type for a GPU pool's child group."""
    nodes = Counter()
    for node_request in (node_request for request in plan_scale_up(*objects).requests for node_request in request.lots):
        nodes[
            node_request.spec.machine_types[0]
            if node_request.spec
            else node_request.group + (f"@{node_request.zone}" if node_request.zone else "")
        ] += node_request.nodes
    return dict(nodes)


def refusal_text(*objects):
    decision = plan_scale_up(*objects)
    assert not decision.requests
    return " | ".join(why for why, _ in decision.unschedulable)


def with_autoscaler(owner, **fields):
    status = owner.status.model_copy(update={"autoscaler": owner.status.autoscaler.model_copy(update=fields)})
    return replace(owner, status=status)


def purchase(nodes, group="g", **fields):
    return ProvisionRecord(id="buy", decided_by=OPERATION, group=group, nodes=nodes, **fields)
