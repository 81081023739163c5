"""A group's breaker: alerts take no more of its nodes out of service than its limit, and then none at all."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import AdmittedNode, NodeBudgetState
from drover.model.cluster.objects import Node
from drover.model.common.text import join_some, pluralise
from drover.model.nodes.record import Breaker
from drover.plan.budgets.slots import group_phrase, out_of_service_nodes

_NEVER_HELD = timedelta(minutes=5)  # by then the alert that was admitted has failed, or been delivered again


def admits_all(slots: NodeBudgetState, rules: BudgetRules, size: int) -> bool:
    """A limit that the whole group cannot pass needs no record of who was admitted."""
    return rules.out_of_service_limit(size) >= size and not slots.breaker


def admit_nodes(
    slots: NodeBudgetState,
    rules: BudgetRules,
    group: str,
    members: Sequence[Node],
    asking: Sequence[tuple[AdmittedNode, str | None]],
) -> set[str]:
    """Returns the names of the nodes that may be held. Each asks with its alert's delivery, or None if it can wait."""
    limit = rules.out_of_service_limit(len(members))
    nodes = {node.name: node for node in members}
    slots.admitted = [each for each in slots.admitted if _is_unseen(each, nodes.get(each.node), asking[0][0].at)]
    promised = {each.node for each in slots.admitted}
    taken = out_of_service_nodes(members) | promised | {ticket.node for ticket in slots.tickets}
    for each, delivery in asking:
        if slots.breaker or each.node in promised:
            continue
        if len(others := taken - {each.node}) < limit:
            slots.admitted.append(each)
            promised.add(each.node)
            taken.add(each.node)
        elif delivery:
            cause = f"An alert asked for {each.node}, but automatic actions stop at {pluralise(limit, 'node')} out of "
            cause += f"service, and {group_phrase(group)} has: {join_some(sorted(others))}."
            slots.breaker = Breaker(since=each.at, cause=cause, delivery=delivery)
    return promised


def _is_unseen(admitted: AdmittedNode, node: Node | None, now: datetime) -> bool:
    return node is not None and not node.record.alerts.is_settled(admitted.alert) and now - admitted.at < _NEVER_HELD


def reset_command(group: str) -> str:
    return f"drover breaker reset {group}".strip()
