"""A group's circuit breaker. It opens when alerts would take too many nodes out of service, and then refuses all."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import AdmittedNode, NodeBudgetState
from drover.model.cluster.objects import Node
from drover.model.nodes.record import Breaker
from drover.plan.budgets.slots import describe_out_of_service_limit, out_of_service_nodes

_ADMISSION_EXPIRY = timedelta(minutes=5)  # by then the admitted alert has failed, or has been delivered again


def admits_all(slots: NodeBudgetState, rules: BudgetRules, size: int) -> bool:
    """Return whether even the whole group is within the limit, in which case admissions need not be recorded."""
    return rules.out_of_service_limit(size) >= size and not slots.breaker


def admit_nodes(
    slots: NodeBudgetState,
    rules: BudgetRules,
    group: str,
    members: Sequence[Node],
    requests: Sequence[tuple[AdmittedNode, str | None]],
) -> set[str]:
    """Return the nodes that alerts may hold. A refused request opens the breaker, unless its delivery id is None."""
    limit = rules.out_of_service_limit(len(members))
    nodes = {node.name: node for node in members}
    slots.admitted = [entry for entry in slots.admitted if _is_pending(entry, nodes.get(entry.node), requests[0][0].at)]
    admitted = {entry.node for entry in slots.admitted}
    taken = out_of_service_nodes(members) | admitted | {ticket.node for ticket in slots.tickets}
    for request, delivery in requests:
        if slots.breaker or request.node in admitted:
            continue
        if len(others := taken - {request.node}) < limit:
            slots.admitted.append(request)
            admitted.add(request.node)
            taken.add(request.node)
        elif delivery:
            cause = f"An alert asked for {request.node}, but {describe_out_of_service_limit(group, limit, others)}"
            slots.breaker = Breaker(since=request.at, cause=cause, delivery=delivery)
    return admitted


def _is_pending(entry: AdmittedNode, node: Node | None, now: datetime) -> bool:
    return node is not None and not node.record.alerts.is_settled(entry.alert) and now - entry.at < _ADMISSION_EXPIRY


def reset_command(group: str) -> str:
    return f"drover breaker reset {group}".strip()
