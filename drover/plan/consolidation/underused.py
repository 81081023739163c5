"""Finds the underused nodes, and the reasons why one must stay that need no simulation of its drain."""

from collections.abc import Collection
from dataclasses import replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.marks import CORDON_TAINT, DRAINING_TAINT
from drover.model.groups.status import Group
from drover.plan.autoscaling.pending_pods import PodShape, collect_demand
from drover.plan.autoscaling.scale_down import scale_down_veto
from drover.plan.drain.methods import runs_drover
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes.preconditions import keeps_node_busy
from drover.plan.scaling.scale_down import why_not_scale_down
from drover.plan.scheduling.device_capacity import allocatable_of
from drover.plan.scheduling.gpu_usage import gpus_held, gpus_offered
from drover.plan.scheduling.simulator import insufficient_resource

UNDERUSED_SHARE = 0.5


def workload_pods(fleet: Fleet, node: Node) -> list[Pod]:
    return [pod for pod in fleet.pods.where(node=node.name) if keeps_node_busy(fleet, pod)]


def share_in_use(node: Node, pods: Collection[Pod]) -> float:
    """Return the share of the node's GPUs that the pods hold. Without GPUs, it is that of CPU or memory, if higher."""
    if gpus := gpus_offered(node):
        return gpus_held(pods) / gpus
    offered = {name: amount for name in ("cpu", "memory") if (amount := node.allocatable.get(name))}
    shares = (sum(pod.needs.requests.get(name, 0) for pod in pods) / amount for name, amount in offered.items())
    return max(shares, default=1)


def why_node_is_kept(fleet: Fleet, node: Node, pods: Collection[Pod], recently_moved: Collection[str]) -> str:
    if blocker := why_not_scale_down(fleet, node, PlanInputs(node=node.name)):
        return blocker.cause
    if veto := scale_down_veto(node):
        return f"The annotation {veto} forbids a release."
    if node.record.fences:
        return "Capacity is reserved there for a pod that is moving."
    if essential := next((pod for pod in pods if runs_drover(pod, "")), None):
        return f"{essential.key} runs Drover or its Temporal."
    if moved := next((pod for pod in pods if pod.uid in recently_moved), None):
        return f"{moved.key} has been moved in the last hour."
    return ""


def waiting_shapes(fleet: Fleet, owner: Group, now: float) -> list[PodShape]:
    """Return the pending pods for which the group would buy a node, if they fit it."""
    futile = {uid for uid, until in owner.status.autoscaler.futile.items() if until.timestamp() > now}
    demands = collect_demand(fleet, fleet.pending_pods, (), futile, now).demands
    return [shape for demand in demands for shape in demand.shapes]


def why_node_is_wanted(fleet: Fleet, node: Node, shapes: Collection[PodShape]) -> str:
    """Name a pending pod that could run on the node if it were empty, and for which it would be bought again."""
    if not shapes:
        return ""
    taints = [taint for taint in node.taints if taint["key"] not in (CORDON_TAINT, DRAINING_TAINT)]
    reopened, capacity = replace(node, cordoned=False, taints=taints), allocatable_of(fleet, node)
    for shape in shapes:
        if not (insufficient_resource(shape.pod.needs.requests, capacity) or shape.why_node_unsuitable(reopened)):
            return f"Pending pod {shape.pod.key} may need the capacity."
    return ""


def why_release_is_off(fleet: Fleet, owner: Group, node: Node, now: float) -> str:
    """Return why a node that has just been emptied must stay after all."""
    if veto := scale_down_veto(node):
        return f"{node.name} has the annotation {veto}."
    return why_node_is_wanted(fleet, node, waiting_shapes(fleet, owner, now))
