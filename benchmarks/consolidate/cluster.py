"""A cluster in simulated time: one autoscaled group of 8-GPU nodes, its workloads and a scheduler."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from random import Random

from benchmarks.consolidate.churn import Arrival
from benchmarks.consolidate.schedulers import GPU, Scheduler
from drover.model.clouds.hardware import Gpu, MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, OwnerRef, Pod, SchedulingNeeds, Workload
from drover.model.common import marks
from drover.model.common.enums import Cloud, Vendor
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.plan.nodes.labels import pool_labels
from drover.plan.scheduling.simulator import insufficient_resource

MIDNIGHT = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
POD_START = 120
_GIB = 2**30
_CAPACITY = {"cpu": 95_000, "memory": 1000 * _GIB, "pods": 110, GPU: 8}


@dataclass
class Replica:
    """One of a workload's replicas, through all the pods that replace each other."""

    created: float
    pending: float = 0  # in seconds
    last_moved: float | None = None


class SimulatedCluster:
    def __init__(self, scheduler: Scheduler, seed: int, *, consolidate: bool) -> None:
        self.group = _group(consolidate=consolidate)
        self.fleet = Fleet([self.group])
        self.now = MIDNIGHT
        self.replicas: dict[str, Replica] = {}  # By the UID of each of its pods.
        self._scheduler, self._random, self._numbers = scheduler, Random(seed), count()

    def add_node(self) -> None:
        assert self.group.status.pool
        name = f"node-{next(self._numbers)}"
        labels = {marks.HOSTNAME: name, **self.group.status.pool.labels}
        node = Node(name=name, uid=name, labels=labels, created=self.now, capacity=_CAPACITY, allocatable=_CAPACITY)
        self.fleet.nodes.put(node)

    def add_workload(self, arrival: Arrival) -> None:
        name, labels = arrival.name, {"app": arrival.name, marks.TEMPLATE_HASH: "1"}
        workload = Workload(kind=arrival.kind, name=name, namespace="ns", uid=name, replicas=arrival.replicas)
        self.fleet.workloads.put(workload)
        owner = OwnerRef("Job", name, name, "batch")
        if arrival.kind == "Deployment":
            owner, parent = OwnerRef("ReplicaSet", f"{name}-1", f"{name}-1"), OwnerRef(arrival.kind, name, name)
            replica_set = replace(workload, kind=owner.kind, name=owner.name, uid=owner.uid, owner=parent)
            self.fleet.workloads.put(replace(replica_set, selector={"matchLabels": labels}))
        requests = {"cpu": arrival.cpus * 1000, "memory": arrival.memory_gib * _GIB, "pods": 1, GPU: arrival.gpus}
        needs = SchedulingNeeds(requests=requests)
        template = Pod(name=name, namespace="ns", uid="", labels=labels, owner=owner, needs=needs)
        for _ in range(arrival.replicas):
            self.add_pod(template, Replica(self.now))

    def remove_workload(self, name: str) -> None:
        for pod in self.fleet.pods_of(name):
            self.fleet.pods.remove(pod.uid)
        for uid in (name, f"{name}-1"):
            self.fleet.workloads.remove(uid)

    def add_pod(self, like: Pod, replica: Replica) -> Pod:
        name = f"{like.labels['app']}-{next(self._numbers)}"
        pod = replace(like, name=name, uid=name, node="", created=self.now, ready_since=None, running=False)
        self.fleet.pods.put(pod)
        self.replicas[name] = replica
        return pod

    def schedule(self, pod: Pod, avoiding: Collection[str]) -> bool:
        """Bind the pod to the node with the best score, or else mark it unschedulable. Ties are broken at random."""
        fleet = self.fleet
        nodes = [
            node for node in fleet.nodes if not (node.record.claim or node.name in avoiding) and self._fits(pod, node)
        ]
        if not nodes:
            fleet.pods.put(replace(pod, unschedulable="Insufficient nvidia.com/gpu"))
            return False
        scores = self._scheduler(fleet, pod, nodes)
        best = self._random.choice([node for node, score in zip(nodes, scores, strict=True) if score == max(scores)])
        fleet.pods.put(replace(pod, node=best.name, unschedulable="", running=True, ready_since=self.now + POD_START))
        return True

    def _fits(self, pod: Pod, node: Node) -> bool:
        used = self.fleet.requested_on(node.name)
        return not insufficient_resource(
            pod.needs.requests, {name: all - used[name] for name, all in _CAPACITY.items()}
        )


def _group(*, consolidate: bool) -> Group:
    spec = GroupSpec.model_validate({"autoscaling": {"consolidate": consolidate}, "maxNodes": 200})
    gpu = Gpu(vendor=Vendor.NVIDIA, model="H100", count=8)
    machines = [MachineType(name="h100", gpu=gpu, cpus=96, memory_gib=1152, on_demand_price=50)]
    labels = pool_labels("gpu", spec, gpu)
    pool = PoolSpec(
        name="gpu", account="aws", region="r", machine_types=machines, max_nodes=200, labels=labels, spec=spec
    )
    status = GroupStatus(applied=spec, complete=True, provider=Cloud.AWS, pool=pool)
    return Group(name="gpu", uid="gpu", spec=spec, status=status)
