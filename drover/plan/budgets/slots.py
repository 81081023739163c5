"""The rules of a group's budget: who gets a slot, and when automatic actions stop."""

from collections.abc import Collection, Sequence

from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import NodeBudgetState, SlotTicket
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.nodes.record import Operation
from drover.plan.nodes.cordon import stays_cordoned


def request_slot(slots: NodeBudgetState, ticket: SlotTicket, limit: int) -> None:
    """Urgent work goes ahead of all that is not; otherwise the first to come is served first."""
    # Whoever asks is not disrupting a node, so a slot that it was only presumed to have is not its own.
    slots.holders = [held for held in slots.holders if not (held.presumed and held.operation == ticket.operation)]
    if not slots.has_ticket(ticket.operation):
        slots.queue = sorted([*slots.queue, ticket], key=lambda each: not each.urgent)
    promote_queued(slots, limit)
    for holder in slots.holders:
        holder.unaware &= holder.operation.key != ticket.operation.key


def release_slot(slots: NodeBudgetState, operation: Operation, limit: int) -> None:
    for tickets in (slots.holders, slots.queue):
        tickets[:] = [each for each in tickets if each.operation.key != operation.key]
    promote_queued(slots, limit)


def promote_queued(slots: NodeBudgetState, limit: int) -> None:
    """A lowered limit takes no slot back."""
    while slots.queue and len(slots.holders) < limit:
        slots.holders.append(slots.queue.pop(0).model_copy(update={"unaware": True}))
        slots.limit = limit


def prune_presumed_holders(slots: NodeBudgetState, claiming: Collection[str], woken: Collection[str]) -> None:
    """Both are operations' keys. A presumed holder is woken only once, as a true one never comes for its slot."""
    slots.holders = [held for held in slots.holders if not held.presumed or held.operation.key in claiming]
    for held in slots.holders:
        held.unaware &= not (held.presumed and held.operation.key in woken)


def describe_slot_wait(slots: NodeBudgetState, operation: Operation, group: str, limit: int) -> list[str]:
    """Nothing, if it has a slot."""
    ahead = next((at for at, each in enumerate(slots.queue) if each.operation.key == operation.key), None)
    if ahead is None:
        return []
    taken = join_some([f"{each.node} ({each.operation.workflow_id})" for each in slots.holders])
    lines = [
        f"a slot in the budget of {group_phrase(group)}, which lets {pluralise(limit, 'node')} be disrupted at once"
    ]
    return [*lines, f"in use for {taken}", *[f"{pluralise(ahead, 'operation')} ahead of it in the queue"] * bool(ahead)]


def out_of_service_nodes(members: Sequence[Node]) -> set[str]:
    """Whoever cordoned them."""
    return {node.name for node in members if node.cordoned or node.record.holds or not node.ready}


def require_headroom(
    rules: BudgetRules, members: Sequence[Node], group: str, node: str, slots: NodeBudgetState
) -> None:
    """For an automatic action on `node`. Among those that ask at once, the order of their tickets decides."""
    line = [ticket.node for ticket in slots.tickets]
    ahead, behind = (line[: line.index(node)], line[line.index(node) :]) if node in line else (line, [node])
    just_claimed = {each.name for each in members if each.name in behind and not stays_cordoned(each) and each.ready}
    others = sorted((out_of_service_nodes(members) | set(ahead)) - just_claimed - {node})
    limit = rules.out_of_service_limit(len(members))
    if len(others) >= limit:
        most = pluralise(limit, "node")
        cause = f"Automatic actions stop at {most} out of service, and {group_phrase(group)} has: {join_some(others)}."
        raise DroverError(Code.OUT_OF_SERVICE_LIMIT, cause, "Return some to service, or run this yourself.")


def require_not_forbidden(asks: Collection[str], forbidden: Collection[str]) -> None:
    if barred := [each if each in ("force", "run") else f"allow {each}" for each in asks if each in forbidden]:
        cause = f"This cluster's settings forbid --{' and --'.join(barred)}."
        raise DroverError(Code.FORBIDDEN_BY_SETTINGS, cause, "Do without, or take it out of the workers' `forbid`.")


def group_phrase(group: str) -> str:
    return f"group {group}" if group else "the nodes in no group"
