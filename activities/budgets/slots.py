"""Takes and frees the slots of a group's budget. Those that wait do so in their workflows, and are woken."""

import asyncio

from temporalio import activity

from activities.common.context import Tools, now
from activities.recovery.explain_refusals import first_foreign
from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import Slots, Ticket
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code
from drover.model.drain.payloads import DrainOrder
from drover.model.nodes.record import Operation
from drover.plan.budgets import slots as budget
from drover.plan.nodes.preconditions import require_may_go_on
from drover.plan.recovery.takeover import lost


class Queueing:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="check_queue")
    async def check_queue(self, order: DrainOrder) -> list[str]:
        """What it still waits for. Nothing, once it should ask for admission again."""
        tools = self._tools
        node = await tools.nodes.read(order.target.node)
        require_may_go_on(node, order)
        rules = rules_of(tools, tools.fleet.group_name(node))
        closed = not order.urgent and rules.opens_at(moment := now()) > moment
        return [] if closed else await take_slot(tools, order, node)


def rules_of(tools: Tools, group: str) -> BudgetRules:
    found = tools.fleet.groups.get(group)
    return found.spec.budget.over(tools.settings.budget) if found else tools.settings.budget


async def take_slot(tools: Tools, order: DrainOrder, node: Node) -> list[str]:
    """Or a place in the queue; then says what it waits for."""
    group, operation = tools.fleet.group_name(node), order.target.operation
    limit, ticket = slots_of(tools, group), Ticket(operation=operation, node=node.name, urgent=order.urgent)
    slots = await tools.budgets.edit(group, lambda slots: budget.ask(slots, ticket, limit))
    await _wake_new_holders(tools, slots)
    if order.automatic:
        budget.require_headroom(rules_of(tools, group), tools.fleet.members(group), group, node.name, slots)
    waits = budget.waits_for(slots, operation, group, limit)
    if waits and (foreign := await first_foreign(tools, (holder.operation for holder in slots.holders))):
        waits.append(str(lost(Code.OPERATION_LOST, f"a slot is held by {foreign}", foreign.temporal)))
    return waits


async def free_slot(tools: Tools, operation: Operation) -> None:
    """Or its place in the queue."""
    for group, slots in (await tools.budgets.all()).items():
        if slots.has(operation):
            limit = slots_of(tools, group)
            left = await tools.budgets.edit(group, lambda slots: budget.leave(slots, operation, limit))  # noqa: B023
            await _wake_new_holders(tools, left)


async def keep_queue_moving(tools: Tools, group: str) -> None:
    """A budget may have grown, and a worker may have died before it could wake the next in line."""
    limit, woken = slots_of(tools, group), set[str]()

    def move_on(slots: Slots) -> None:
        claiming = {node.record.claim.operation.key for node in tools.fleet.nodes if node.record.claim}
        budget.review_presumed(slots, claiming, woken)
        budget.promote(slots, limit)

    slots = await tools.budgets.edit(group, move_on)
    await _wake_new_holders(tools, slots)
    woken.update(holder.operation.key for holder in slots.holders if holder.presumed and holder.unaware)
    if woken:
        await _wake_new_holders(tools, await tools.budgets.edit(group, move_on))


def slots_of(tools: Tools, group: str) -> int:
    tools.cache.require_current()
    return rules_of(tools, group).slots(len(tools.fleet.members(group)))


async def _wake_new_holders(tools: Tools, slots: Slots) -> None:
    await asyncio.gather(*(tools.liveness.wake(each.operation) for each in slots.holders if each.unaware))
