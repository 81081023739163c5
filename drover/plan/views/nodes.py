"""Describes a node for `drover nodes`, the API and the console."""

from collections import defaultdict
from datetime import datetime

from pydantic import BaseModel

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import Stage
from drover.model.health.results import State, worst_state
from drover.model.nodes.record import Hold, Operation
from drover.plan.scheduling.gpu_usage import gpu_fraction, gpus_held, gpus_offered
from drover.plan.views.fragmentation import Fragmentation, stranded_gpus

_STATES = {state.value: state for state in State}


class WorkloadView(BaseModel):
    name: str
    pods: list[str]
    gpus: int  # the GPUs that it holds, whole or in part
    gpu_fraction: float = 0  # the sum of the fractions that the KAI scheduler gives its pods
    uses_gpu: bool  # a runtime class or a device claim reaches a GPU without requesting one
    stays: bool
    placeholder: bool  # reserves capacity for a pod that a drain is moving here


class NodeView(BaseModel):
    node: str
    group: str
    ready: bool
    health: State | None  # the worst of its conditions; None if it has never been checked
    unhealthy: list[str]
    stage: Stage
    stage_since: datetime | None
    recalled_since: datetime | None
    reason: str
    repairs_itself: bool
    needs_person: str
    faults: list[str]
    cordoned: bool
    cordoned_by_another: bool
    holds: list[Hold]
    protected: bool
    claim: Operation | None  # the operation that is draining, rebooting or releasing the node
    gpus_used: int
    gpus_allocatable: int
    gpus_stranded: int | None = None  # None if the devices that its pods claim cannot be read
    idle: bool
    workloads: list[WorkloadView]
    unreadable: str


class Nodes(BaseModel):
    nodes: list[NodeView]
    fragmentation: Fragmentation = Fragmentation()  # these nodes' stranded GPUs, and the whole cluster's Pending pods


def overall_health(node: Node) -> State | None:
    states = (_STATES.get(state, State.UNKNOWN) for state, _ in node.health.values())
    return worst_state(states) if node.health else None


def describe_node(fleet: Fleet, node: Node) -> NodeView:
    record, recall = node.record, node.record.recall
    by_workload: dict[str, list[Pod]] = defaultdict(list)
    for pod in fleet.active_pods_on(node.name):
        placeholder = pod.reservation and f"placeholder for {pod.reservation.pod}"
        by_workload[str(placeholder or fleet.workload_of(pod) or f"Pod {pod.key}")].append(pod)
    workloads = [
        WorkloadView(
            name=name,
            pods=sorted(pod.key for pod in pods),
            gpus=gpus_held(pods),
            gpu_fraction=gpu_fraction(pods, node),
            uses_gpu=any(pod.uses_gpu for pod in pods),
            stays=bool(pods[0].stay_reason),
            placeholder=pods[0].reservation is not None,
        )
        for name, pods in by_workload.items()
    ]
    return NodeView(
        node=node.name,
        group=fleet.group_name(node),
        ready=node.ready,
        health=overall_health(node),
        unhealthy=list(dict.fromkeys(why for _, why in node.health.values() if why)),
        stage=record.stage,
        stage_since=recall.stage_since if recall else None,
        recalled_since=recall.since if recall else None,
        reason=recall.reason if recall else next((hold.reason for hold in record.holds if hold.reason), ""),
        repairs_itself=bool(recall and recall.repairs_itself),
        needs_person=recall.needs_person if recall else "",
        faults=[fault.words for fault in recall.faults] if recall else [],
        cordoned=node.cordoned,
        cordoned_by_another=node.cordoned and not node.cordon_is_ours,
        holds=record.holds,
        protected=record.protected,
        claim=record.claim.operation if record.claim else None,
        gpus_used=gpus_held(fleet.active_pods_on(node.name)),
        gpus_allocatable=gpus_offered(node),
        gpus_stranded=stranded_gpus(fleet, node),
        idle=not any(workload.uses_gpu and not workload.stays for workload in workloads),
        workloads=sorted(workloads, key=lambda workload: (-workload.gpus, not workload.uses_gpu, workload.name)),
        unreadable=node.unreadable,
    )
