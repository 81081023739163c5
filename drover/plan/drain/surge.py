"""Plans a drain with one extra node, if its pods fit nowhere else and the group may buy a node."""

from dataclasses import replace

from drover.model.cluster.devices import devices_for_new_node
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import GroupKind, Policy
from drover.model.common.errors import Code
from drover.model.common.marks import HOSTNAME
from drover.model.drain.plan import Caution, Plan
from drover.model.groups.status import Group
from drover.model.nodes.record import NodeRecord
from drover.plan.autoscaling.scopes import why_over_gpu_limit
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.groups.lifecycle import GroupAction, phase_blocker

NEW_NODE = "(a new node)"


def plan_with_surge(fleet: Fleet, inputs: PlanInputs, surge: bool | None) -> Plan:
    """Plan the drain, with a surge node if that unblocks it. If `surge` is None, the group's setting decides."""
    plan, node = plan_drain(fleet, inputs), fleet.nodes.get(inputs.node)
    no_capacity = [blocker for blocker in plan.blockers if blocker.code in (Code.NO_ROOM, Code.WORKER_STRANDED)]
    if not (node and no_capacity and inputs.policy is Policy.GRACEFUL):
        return plan
    group = fleet.group_of(node)
    if not (group.spec.surge if group and surge is None else surge):
        return plan
    if not (why_not := _why_not_surge(fleet, node, group)):
        assert group
        with fleet.with_simulated_node(_simulated_surge_node(node, group)):
            with_surge = plan_drain(fleet, inputs)
        if not with_surge.blockers:
            warning = f"The pods fit on no other node, so group {group.name} buys one node first"
            with_surge.warnings.insert(0, Caution(message=warning))
            return with_surge.model_copy(update={"buys_a_node": True})
        why_not = "the drain would still be blocked"
    no_capacity[0].cause += f" No node is bought for it: {why_not}."
    return plan


def _why_not_surge(fleet: Fleet, node: Node, group: Group | None) -> str:
    if not (group and group.status.pool):
        return f"{node.name} is in no group with a pool"
    if group.kind is not GroupKind.CUSTOMER:
        return f"group {group.name} is {group.kind}"
    if phase_blocker(group, GroupAction.RESIZE):
        return f"group {group.name} is {group.status.phase}"
    if node.record.surge:
        return f"{node.record.surge.node.name} was already bought for this node's pods"
    if len(fleet.nodes_in_group(group.name)) >= (group.max_nodes or 0):
        return f"group {group.name} is at its `maxNodes` of {group.max_nodes}"
    return why_over_gpu_limit(fleet, group, len(fleet.nodes_in_group(group.name)) + 1)


def _simulated_surge_node(node: Node, group: Group) -> Node:
    gpu = group.status.pool.gpu if group.status.pool else None
    allocatable = {**node.allocatable, **({gpu.resource: gpu.count} if gpu and gpu.resource in node.capacity else {})}
    return replace(
        node,
        name=NEW_NODE,
        uid=NEW_NODE,
        labels={**node.labels, HOSTNAME: NEW_NODE},
        taints=[taint.model_dump(mode="json") for taint in group.status.taints],
        cordoned=False,
        ready=True,
        allocatable=allocatable,
        devices=devices_for_new_node(node.devices),
        record=NodeRecord(),
    )
