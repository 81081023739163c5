"""The start-up taint keeps pods off a node from when it registers until it has passed the readiness gate.

A node registers with the effect NoSchedule. That would also keep off the DaemonSets that install its driver and device
plugin, without which it cannot pass. So one write cordons the node, which every DaemonSet tolerates, and lowers the
effect to PreferNoSchedule. The key stays until the hold ends, because it tells a cluster-autoscaler that the node is
still starting.
"""

from collections.abc import Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Labels, Node, Pod, Term
from drover.model.common.marks import ARRIVAL, ARRIVED, START_UP_TAINT
from drover.model.nodes.record import HoldKind, NodeRecord, Operation

FAILED_CHECKS = "failed-checks"  # the key of an entry in a node's history


def has_start_up_taint(node: Node) -> bool:
    return any(taint["key"] == START_UP_TAINT["key"] for taint in node.taints)


def is_unhandled_new_node(node: Node) -> bool:
    """Return whether the node has the taint, and no worker has held or admitted it yet."""
    return has_start_up_taint(node) and not node.record.hold(HoldKind.CHECKS)


def _other_taints(taints: Sequence[Term]) -> list[Term]:
    return [taint for taint in taints if taint["key"] != START_UP_TAINT["key"]]


def admitted_labels_and_taints(node: Node) -> tuple[Labels, list[Term]]:
    """Return these for a node with no gate to pass. The label still shows that if a cloud puts the taint back."""
    if node.record.hold(HoldKind.CHECKS):
        return node.labels, list(node.taints)
    return {**node.labels, ARRIVED: "true"}, _other_taints(node.taints)


def desired_taints(node: Node, record: NodeRecord, taints: Sequence[Term]) -> list[Term] | None:
    """Return what `taints` become when the node gets `record`, or None to leave the start-up taint as it is."""
    if not has_start_up_taint(node):
        return None
    if record.hold(HoldKind.CHECKS):
        lowered = {**START_UP_TAINT, "effect": "PreferNoSchedule"}
        is_lowered = [taint for taint in taints if taint["key"] == lowered["key"]] == [lowered]
        return None if is_lowered else [*_other_taints(taints), lowered]
    return _other_taints(taints) if ARRIVED in node.labels or node.record.hold(HoldKind.CHECKS) else None


def arrival_operation(node: Node, temporal: str) -> Operation:
    """Return the operation, with no workflow, under which workers admit a node that no runbook is waiting for."""
    return Operation(type=ARRIVAL, workflow_id=f"arrival-{node.name}", run_id=node.uid, temporal=temporal)


def may_still_pass_checks(node: Node) -> bool:
    """Return whether workers should keep checking a held node. After a failed validation pod, a person decides."""
    record = node.record
    return bool(record.hold(HoldKind.CHECKS)) and not (record.claim or record.recall or record.has_entry(FAILED_CHECKS))


def is_arrival_validation_pod(fleet: Fleet, pod: Pod) -> bool:
    """Return whether this is a new node's validation pod, whose result the workers still wait for."""
    node = fleet.nodes.get(pod.node)
    return bool(pod.validation and pod.validation.operation.type == ARRIVAL and node and may_still_pass_checks(node))
