"""Measures how long it takes to calculate the costs of a large fleet that is already listed."""

import time
from collections import Counter
from collections.abc import Callable
from statistics import median

from benchmarks.harness import require
from benchmarks.report import BenchmarkRow, format_timings
from drover.model.clouds.hardware import Gpu, MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node, OwnerRef, Pod, SchedulingNeeds, Workload
from drover.model.common import marks
from drover.model.common.enums import Vendor
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.plan.views.costs import calculate_costs

NODES, _GROUPS, _PODS_PER_NODE, _WORKLOADS = 5000, 50, 10, 2000
_PRICE = 56
_TARGET = 1
_GPU = Gpu(vendor=Vendor.NVIDIA, model="H100", count=8)


async def measure(repeats: int) -> list[BenchmarkRow]:
    fleet = build_large_fleet()
    total = calculate_costs(fleet).total
    require((total.hourly_cost, total.idle_share) == (NODES * _PRICE, 0.25), "The costs are wrong.")
    drover = [time_call(lambda: calculate_costs(fleet)) for _ in range(repeats)]
    bare = [time_call(lambda: _gpus_by_namespace(fleet)) for _ in range(repeats)]
    what = f"Costs of {NODES:,} nodes with {NODES * _PODS_PER_NODE:,} pods, in {_GROUPS} groups"
    baseline = f"adding up each namespace's GPUs: {format_timings(bare)}"
    return [BenchmarkRow(what, f"under {_TARGET} s", format_timings(drover), [baseline], met=median(drover) < _TARGET)]


def time_call(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _gpus_by_namespace(fleet: Fleet) -> Counter[str]:
    gpus: Counter[str] = Counter()
    for pod in fleet.pods:
        gpus[pod.namespace] += pod.gpus
    return gpus


def build_large_fleet() -> Fleet:
    machine = MachineType(name="big", gpu=_GPU, cpus=192, memory_gib=2048, on_demand_price=_PRICE)
    pool = PoolSpec(name="", account="", region="", max_nodes=NODES, machine_types=[machine], spec=GroupSpec())
    owners = [
        Workload(kind="StatefulSet", namespace=f"team-{number % 100}", name=f"w{number}", uid=f"w{number}")
        for number in range(_WORKLOADS)
    ]
    objects: list[KubeObject] = [*owners]
    objects += [Group(name=f"g{n}", uid="", spec=pool.spec, status=GroupStatus(pool=pool)) for n in range(_GROUPS)]
    for number in range(NODES):
        name, capacity = f"n{number}", {_GPU.resource: 8, "cpu": 192_000}
        labels = {marks.GROUP: f"g{number % _GROUPS}"}
        objects.append(Node(name=name, uid=name, labels=labels, capacity=capacity, allocatable=capacity))
        for index in range(_PODS_PER_NODE):
            owner, uid = owners[(number + index * _GROUPS) % _WORKLOADS], f"{name}-{index}"
            needs = SchedulingNeeds(requests={"cpu": 1000, "memory": 2**30} | ({_GPU.resource: 1} if index < 6 else {}))
            ref = OwnerRef(owner.kind, owner.name, owner.uid)
            objects.append(Pod(name=uid, uid=uid, namespace=owner.namespace, node=name, needs=needs, owner=ref))
    return Fleet(objects)
