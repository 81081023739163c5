"""One operation at a time changes a pool's size, and it leaves no request open that could be billed later."""

import time
from uuid import uuid4

from activities.common.at_most_once import is_settling
from activities.common.context import Tools, now, pool_of
from drover.model.clouds.pools import Pool, PoolState
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group, GroupStatus, Sizing
from drover.model.nodes.record import Deed, Operation
from drover.plan.scaling.surplus import call_in_loan


def require_sizing(group: Group, operation: Operation) -> Group:
    if group.status.has_turn(operation):
        return group
    sizing = group.status.sizing
    newer = f": {sizing.operation} is taking it to {sizing.target}" if sizing else ""
    raise DroverError(Code.SUPERSEDED, f"A newer target for group {group.name} has replaced this one{newer}.")


def give_up_sizing(status: GroupStatus, operation: Operation) -> None:
    if status.has_turn(operation):
        status.sizing = status.intent = None
    elif status.sizing:
        status.sizing.replaced = [each for each in status.sizing.replaced if each.key != operation.key]


async def has_ended(tools: Tools, sizing: Sizing) -> bool:
    return sizing.abandoned or await tools.liveness.is_closed(sizing.operation)


async def await_purchase(tools: Tools, group: Group) -> None:
    """Until the cloud's lists show the last purchase, or would have by now."""
    (account, wanted), intent = pool_of(tools, group), group.status.intent
    while intent and intent.deed is Deed.BUY and is_settling(intent, account.settings):
        if (pool := await account.find_pool(wanted.name)) is None or pool.size >= intent.expected_size:
            return
        await account.until_next_poll()


async def wind_down(tools: Tools, group: Group, operation: Operation) -> Pool | None:
    """Withdraws what the cloud has not filled, a purchase that is still on its way included. Returns the pool then."""
    account, wanted = pool_of(tools, group)
    if group.status.has_turn(operation):
        await await_purchase(tools, group)
    give_up_at = time.time() + tools.settings.give_up_after.total_seconds()
    while True:
        pool = await account.find_pool(wanted.name)
        if not (pool and pool.size > len(pool.live) and pool.state not in (PoolState.CREATING, PoolState.DELETING)):
            return pool
        if not (await tools.groups.read(group.ref)).status.has_turn(operation):
            return pool
        if time.time() >= give_up_at:
            cause = f"Pool {pool.name} still counts {pool.size}, and has {len(pool.live)}."
            raise DroverError(Code.CLOUD_UNAVAILABLE, cause, transient=False)
        await account.send(lambda provider: provider.withdraw(pool, str(uuid4())))  # noqa: B023
        await account.until_next_poll()


async def clean_up_sizing(tools: Tools, group: Group) -> None:
    """After an operation that ended without doing so."""
    sizing = group.status.sizing
    if not sizing or not await has_ended(tools, sizing):
        return
    operation = sizing.operation
    pool = await wind_down(tools, group, operation)

    def leave(group: Group, status: GroupStatus) -> None:
        if status.has_turn(operation):
            if pool:
                call_in_loan(tools.fleet, group, status, pool, now())
            give_up_sizing(status, operation)
            detail = f"{operation} ended without withdrawing its requests"
            status.note(operation.entry(f"{operation.key}-cleaned-up", "cleaned-up", detail, now()))

    await tools.groups.edit(group.ref, leave)
