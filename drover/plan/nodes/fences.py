"""The taints with which an operation keeps a node's free capacity for certain pods."""

from drover.model.cluster.objects import Node, Term
from drover.model.common.marks import FENCE_PREFIX
from drover.model.common.text import fingerprint
from drover.model.nodes.record import Operation


def fence_taint(operation: Operation, node: str) -> Term:
    """A defragmentation's fence has another value on each node, so that a pod can be let onto just one of them."""
    value = {"value": fingerprint(node)} if operation.is_defrag else {}
    return {"key": FENCE_PREFIX + operation.key, **value, "effect": "NoSchedule"}


def lasting_fences(node: Node) -> list[Term]:
    """Return the fences that a plan must respect. A drain's last for moments, but a defragmentation's for minutes."""
    return [fence_taint(fence, node.name) for fence in node.record.fences if fence.is_defrag]
