"""The rules of a group's node budget: which operation gets a slot, and when automatic actions stop."""

from collections.abc import Collection, Sequence

from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import NodeBudgetState, SlotTicket
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.nodes.record import Operation
from drover.plan.nodes.cordon import stays_cordoned


def request_slot(slots: NodeBudgetState, ticket: SlotTicket, limit: int) -> None:
    """Give the ticket a slot or queue it. Urgent tickets go first, and the rest in order of arrival."""
    # An operation that asks for a slot is not disrupting a node yet, so it was wrongly presumed to hold one.
    slots.holders = [held for held in slots.holders if not (held.presumed and held.operation == ticket.operation)]
    if not slots.has_ticket(ticket.operation):
        slots.queue = sorted([*slots.queue, ticket], key=lambda queued: not queued.urgent)
    promote_queued(slots, limit)
    for holder in slots.holders:
        holder.unaware &= holder.operation.key != ticket.operation.key


def release_slot(slots: NodeBudgetState, operation: Operation, limit: int) -> None:
    for tickets in (slots.holders, slots.queue):
        tickets[:] = [ticket for ticket in tickets if ticket.operation.key != operation.key]
    promote_queued(slots, limit)


def promote_queued(slots: NodeBudgetState, limit: int) -> None:
    """Give free slots to the head of the queue. Lowering the limit takes no slot away from its holder."""
    while slots.queue and len(slots.holders) < limit:
        slots.holders.append(slots.queue.pop(0).model_copy(update={"unaware": True}))
        slots.limit = limit


def prune_presumed_holders(slots: NodeBudgetState, claiming: Collection[str], woken: Collection[str]) -> None:
    """Drop presumed holders that claim no node. Wake the others only once, because a true holder never asks again."""
    slots.holders = [held for held in slots.holders if not held.presumed or held.operation.key in claiming]
    for held in slots.holders:
        held.unaware &= not (held.presumed and held.operation.key in woken)


def describe_slot_wait(slots: NodeBudgetState, operation: Operation, group: str, limit: int) -> list[str]:
    """Return the operation's wait reasons, or nothing if it has a slot."""
    ahead = next((place for place, ticket in enumerate(slots.queue) if ticket.operation.key == operation.key), None)
    if ahead is None:
        return []
    holders = join_some([f"{holder.node} ({holder.operation.workflow_id})" for holder in slots.holders])
    budget = f"the node budget of {group_phrase(group)}, which lets {pluralise(limit, 'node')} be disrupted at once"
    reasons = [f"a slot in {budget}", f"in use for {holders}"]
    return [*reasons, f"{pluralise(ahead, 'operation')} ahead of it in the queue"] if ahead else reasons


def out_of_service_nodes(members: Sequence[Node]) -> set[str]:
    """Return the nodes that are held, not Ready, or cordoned by anyone."""
    return {node.name for node in members if node.cordoned or node.record.holds or not node.ready}


def require_headroom(
    rules: BudgetRules, members: Sequence[Node], group: str, node: str, slots: NodeBudgetState
) -> None:
    """Raise if an automatic action on `node` would exceed the limit. Ticket order decides between concurrent ones."""
    line = [ticket.node for ticket in slots.tickets]
    ahead, behind = (line[: line.index(node)], line[line.index(node) :]) if node in line else (line, [node])
    # These are cordoned only because they are queued behind this node, so they do not count against it.
    queued = {other.name for other in members if other.name in behind and not stays_cordoned(other) and other.ready}
    others = (out_of_service_nodes(members) | set(ahead)) - queued - {node}
    if len(others) >= (limit := rules.out_of_service_limit(len(members))):
        cause = f"Drover did not act on {node} automatically: {describe_out_of_service_limit(group, limit, others)}"
        way_out = "Repair or uncordon a node, raise the limit, or run the command yourself (manual ones are exempt)."
        raise DroverError(Code.OUT_OF_SERVICE_LIMIT, cause, way_out)


def describe_out_of_service_limit(group: str, limit: int, others: Collection[str]) -> str:
    setting = f"at most {pluralise(limit, 'node')} out of service (`budget.maxOutOfService`)"
    return f"{group_phrase(group)} may have {setting}. Already out of service: {join_some(sorted(others))}."


def require_not_forbidden(permissions: Collection[str], forbidden: Collection[str]) -> None:
    if flags := [name if name in ("force", "run") else f"allow {name}" for name in permissions if name in forbidden]:
        cause = f"This cluster's settings forbid --{' and --'.join(flags)}."
        raise DroverError(Code.FORBIDDEN_BY_SETTINGS, cause, "Leave the flag out, or change the workers' `forbid`.")


def group_phrase(group: str) -> str:
    return f"group {group}" if group else "the nodes in no group"
