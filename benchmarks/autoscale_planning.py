"""Measures how long the autoscaler takes to plan for a large cluster that is already listed. No server is involved."""

import time
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from random import Random
from statistics import median

from benchmarks.harness import require
from benchmarks.report import BenchmarkRow, format_timings
from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.budgets.rules import BudgetRules
from drover.model.clouds.hardware import Gpu, MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node, OwnerRef, Pod, SchedulingNeeds
from drover.model.common import marks
from drover.model.common.enums import Cloud, Vendor
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.plan.autoscaling.node_templates import ZONE_LABEL
from drover.plan.autoscaling.scale_down import IdlePlanInputs, plan_idle_nodes
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.nodes.labels import pool_labels
from drover.plan.scheduling.simulator import insufficient_resource

_NODES, _PODS_PER_NODE = 1000, 30
_TARGET, _LARGER, _MAX_RATIO = 1, 10, 15
_GROUPS, _ZONES = 10, ("a", "b", "c")
_GPU, _GIB = "nvidia.com/gpu", 2**30
_PODS_PER_WORKLOAD = 30
_NO_BOUND = 10**6  # A maximum that only the larger cluster reached would give it a different problem to solve.


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    for pending, label in ((0.1, "a tenth"), (1, "all")):
        small, large = (_cluster(nodes, pending) for nodes in (_NODES, _NODES * _LARGER))
        times = [[_time_planning(fleet) for _ in range(repeats)] for fleet in (small, large)]
        ratio = median(times[1]) / median(times[0])
        yield BenchmarkRow(
            f"Deciding for {_NODES:,} nodes and {_NODES * _PODS_PER_NODE:,} pods, {label} of them pending",
            f"under {_TARGET} s; {_LARGER} times that at most {_MAX_RATIO} times as long",
            f"{format_timings(times[0])}\n{_LARGER} times that: {format_timings(times[1])}, {ratio:.1f} times",
            [f"first fit, pod by pod, by resources alone: {_time_first_fit(small):.2f} s"],
            met=median(times[0]) < _TARGET and ratio <= _MAX_RATIO,
        )


def _time_planning(fleet: Fleet) -> float:
    began, now = time.perf_counter(), datetime.now(UTC)
    scopes = autoscaling_scopes(fleet, AutoscalingTimes())
    decision = plan_provisioning(fleet, scopes, now.timestamp())
    plan_idle_nodes(fleet, scopes, IdlePlanInputs(now, BudgetRules(), decision.pending_by_node))
    seconds = time.perf_counter() - began
    require(bool(decision.requests and decision.pending_by_node), "The plan adds no node, or uses no free capacity.")
    require(not decision.unschedulable, f"The plan leaves some pods unschedulable: {decision.unschedulable[:1]}"[:500])
    return seconds


def _time_first_fit(fleet: Fleet) -> float:
    began = time.perf_counter()
    free_by_node = [
        {name: total - fleet.requested_on(node.name)[name] for name, total in node.allocatable.items()}
        for node in fleet.nodes
    ]
    for pod in fleet.pending_pods:
        requests = pod.needs.requests.items()
        free = next((spare for spare in free_by_node if all(spare[name] >= amount for name, amount in requests)), None)
        if free is None:
            free_by_node.append(free := _node_capacity())
        for name, amount in requests:
            free[name] -= amount
    return time.perf_counter() - began


def _cluster(size: int, pending: float) -> Fleet:
    random, groups = Random(1), [_group(number) for number in range(_GROUPS)]
    nodes = [_node(number, groups[number % _GROUPS]) for number in range(size)]
    free_by_node = [dict(node.allocatable) for node in nodes]
    objects: list[KubeObject] = [*groups, *nodes]
    workloads = size * _PODS_PER_NODE // _PODS_PER_WORKLOAD
    for number in range(workloads):
        objects += _workload(number, random, None if number < workloads * pending else free_by_node)
    return Fleet(objects)


def _workload(number: int, random: Random, free_by_node: list[dict[str, int]] | None) -> Iterator[Pod]:
    """Yield the pods of a workload with a random size.

    Some workloads select a group, some have anti-affinity, and some are multi-node jobs.
    """
    name, is_pending = f"work-{number}", free_by_node is None
    gpus = (random.choice((1, 2, 4, 8)) if is_pending else 1) if random.random() < 0.22 else 0
    size = {"cpu": random.randrange(100, 4000, 50), "memory": random.randrange(1, 64) * _GIB // 2, "pods": 1}
    group = f"group-{random.randrange(_GROUPS)}" if is_pending and random.random() < 0.2 else ""
    apart, job = random.random() < 0.05, gpus == 8 and random.random() < 0.5
    for replica in range(_PODS_PER_WORKLOAD):  # Pods share no objects, just as after decoding.
        term = {"topologyKey": marks.HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        needs = SchedulingNeeds(
            requests=size | ({_GPU: gpus} if gpus else {}),
            node_selector={marks.GROUP: group} if group else {},
            tolerations=[{"key": key, "operator": "Exists", "effect": "NoExecute"} for key in marks.UNREADY_TAINTS],
            anti_affinity=[term] if apart else (),
        )
        yield Pod(
            name=f"{name}-{replica}",
            namespace=f"team-{number % 20}",
            uid=f"{name}-{replica}",
            labels={"app": name},
            owner=OwnerRef("ReplicaSet", name, name),
            gang=f"JobSet {name}" if job else "",
            needs=needs,
            node="" if free_by_node is None else _bind(needs, free_by_node, random),
            unschedulable="no free capacity" if is_pending else "",
        )


def _bind(needs: SchedulingNeeds, free_by_node: list[dict[str, int]], random: Random) -> str:
    while insufficient_resource(needs.requests, free_by_node[number := random.randrange(len(free_by_node))]):
        pass
    for name, amount in needs.requests.items():
        free_by_node[number][name] -= amount
    return f"node-{number}"


def _node_capacity() -> dict[str, int]:
    return {"cpu": 95_000, "memory": 1000 * _GIB, "pods": 110, _GPU: 8}


def _node(number: int, group: Group) -> Node:
    assert group.status.pool
    name = f"node-{number}"
    labels = {marks.HOSTNAME: name, ZONE_LABEL: f"region-{_ZONES[number % len(_ZONES)]}", **group.status.pool.labels}
    return Node(name=name, uid=name, labels=labels, capacity=_node_capacity(), allocatable=_node_capacity())


def _group(number: int) -> Group:
    name, gpu = f"group-{number}", Gpu(vendor=Vendor.NVIDIA, model="H100", count=8)
    spec = GroupSpec.model_validate({"autoscaling": True}).model_copy(update={"max_nodes": _NO_BOUND})
    pool = PoolSpec(
        name=name,
        account="aws",
        region="region",
        zones=list(_ZONES),
        machine_types=[MachineType(name=name, gpu=gpu, cpus=96, memory_gib=1152, on_demand_price=30 + number)],
        max_nodes=_NO_BOUND,
        labels=pool_labels(name, spec, gpu),
        spec=spec,
    )
    status = GroupStatus(applied=spec, complete=True, provider=Cloud.AWS, pool=pool)
    return Group(name=name, uid=name, spec=spec, status=status)
