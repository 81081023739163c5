"""The start-up taint, which keeps work off a node from the moment that it registers until it has passed the gate.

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
    """Whether it has the taint, and no worker has held it or let it in yet."""
    return has_start_up_taint(node) and not node.record.hold(HoldKind.CHECKS)


def _others(taints: Sequence[Term]) -> list[Term]:
    return [taint for taint in taints if taint["key"] != START_UP_TAINT["key"]]


def admitted_labels_and_taints(node: Node) -> tuple[Labels, list[Term]]:
    """The labels and taints of a node that has no gate to pass. The label outlasts a cloud's putting the taint back."""
    if node.record.hold(HoldKind.CHECKS):
        return node.labels, list(node.taints)
    return {**node.labels, ARRIVED: "true"}, _others(node.taints)


def desired_taints(node: Node, record: NodeRecord, taints: Sequence[Term]) -> list[Term] | None:
    """What `taints` become as the node gets that record. None if the start-up taint is to be left as it is."""
    if not has_start_up_taint(node):
        return None
    if record.hold(HoldKind.CHECKS):
        lowered = {**START_UP_TAINT, "effect": "PreferNoSchedule"}
        is_lowered = [taint for taint in taints if taint["key"] == lowered["key"]] == [lowered]
        return None if is_lowered else [*_others(taints), lowered]
    return _others(taints) if ARRIVED in node.labels or node.record.hold(HoldKind.CHECKS) else None


def arrival_operation(node: Node, temporal: str) -> Operation:
    """No workflow: it stands for the workers themselves, where no operation is seeing a new node in."""
    return Operation(type=ARRIVAL, workflow_id=f"arrival-{node.name}", run_id=node.uid, temporal=temporal)


def may_still_pass_checks(node: Node) -> bool:
    """Whether workers should keep checking a held node. One that failed its validation pod waits for a person."""
    record = node.record
    return bool(record.hold(HoldKind.CHECKS)) and not (record.claim or record.recall or record.has_entry(FAILED_CHECKS))


def is_arrival_validation_pod(fleet: Fleet, pod: Pod) -> bool:
    """Whether it is a validation pod whose result the workers still wait for."""
    node = fleet.nodes.get(pod.node)
    return bool(pod.validation and pod.validation.operation.type == ARRIVAL and node and may_still_pass_checks(node))
