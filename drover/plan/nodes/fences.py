"""The taints with which an operation keeps a node's free capacity for certain pods."""

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term
from drover.model.common.marks import FENCE_PREFIX
from drover.model.common.text import fingerprint
from drover.model.nodes.record import Operation
from drover.plan.scheduling.predicates import tolerates


def fence_taint(operation: Operation, node: str) -> Term:
    """A defragmentation's fence has another value on each node, so that a pod can be let onto just one of them."""
    value = {"value": fingerprint(node)} if operation.is_defrag else {}
    return {"key": FENCE_PREFIX + operation.key, **value, "effect": "NoSchedule"}


def lasting_fences(node: Node) -> list[Term]:
    """Return the fences that a plan must respect. A drain's last for moments, but a defragmentation's for minutes."""
    return [fence_taint(fence, node.name) for fence in node.record.fences if fence.is_defrag]


def fences_passed_by(fleet: Fleet, pod: Pod) -> list[Term]:
    """Return the standing fences that a defragmentation has let the pod through, for the sake of its replacement."""
    given = [toleration for toleration in pod.needs.tolerations if toleration.get("key", "").startswith(FENCE_PREFIX)]
    standing = (taint for node in fleet.fenced_nodes for taint in lasting_fences(node)) if given else ()
    return [taint for taint in standing if tolerates(given, taint)]
