"""One operation at a time changes a pool's size, and it leaves no request open that could be billed later."""

import time
from uuid import uuid4

from activities.common.at_most_once import is_intent_settling
from activities.common.dependencies import Dependencies, account_and_pool_spec, now
from drover.model.clouds.pools import Pool, PoolState
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group, GroupStatus, ResizeLock
from drover.model.nodes.record import CloudAction, Operation
from drover.plan.scaling.surplus import record_leftover_surplus


def require_resize_lock(group: Group, operation: Operation) -> Group:
    if group.status.is_locked_by(operation):
        return group
    sizing = group.status.sizing
    newer = f": {sizing.operation} is taking it to {sizing.target}" if sizing else ""
    raise DroverError(Code.SUPERSEDED, f"A newer target for group {group.name} has replaced this one{newer}.")


def release_resize_lock(status: GroupStatus, operation: Operation) -> None:
    if status.is_locked_by(operation):
        status.sizing = status.intent = None
    elif status.sizing:
        status.sizing.replaced = [each for each in status.sizing.replaced if each.key != operation.key]


async def is_lock_stale(deps: Dependencies, sizing: ResizeLock) -> bool:
    return sizing.abandoned or await deps.liveness.is_closed(sizing.operation)


async def wait_for_pending_scale_up(deps: Dependencies, group: Group) -> None:
    """Until the cloud's lists show the last purchase, or would have by now."""
    (account, wanted), intent = account_and_pool_spec(deps, group), group.status.intent
    while intent and intent.deed is CloudAction.BUY and is_intent_settling(intent, account.settings):
        if (pool := await account.find_pool(wanted.name)) is None or pool.size >= intent.expected_size:
            return
        await account.wait_poll_interval()


async def withdraw_open_requests(deps: Dependencies, group: Group, operation: Operation) -> Pool | None:
    """Withdraws what the cloud has not filled, a purchase that is still on its way included. Returns the pool then."""
    account, wanted = account_and_pool_spec(deps, group)
    if group.status.is_locked_by(operation):
        await wait_for_pending_scale_up(deps, group)
    give_up_at = time.time() + deps.settings.give_up_after.total_seconds()
    while True:
        pool = await account.find_pool(wanted.name)
        if not (pool and pool.size > len(pool.live) and pool.state not in (PoolState.CREATING, PoolState.DELETING)):
            return pool
        if not (await deps.groups.read(group.ref)).status.is_locked_by(operation):
            return pool
        if time.time() >= give_up_at:
            cause = f"Pool {pool.name} still counts {pool.size}, and has {len(pool.live)}."
            raise DroverError(Code.CLOUD_UNAVAILABLE, cause, transient=False)
        await account.write(lambda provider: provider.withdraw(pool, str(uuid4())))  # noqa: B023
        await account.wait_poll_interval()


async def clean_up_resize_lock(deps: Dependencies, group: Group) -> None:
    """After an operation that ended without doing so."""
    sizing = group.status.sizing
    if not sizing or not await is_lock_stale(deps, sizing):
        return
    operation = sizing.operation
    pool = await withdraw_open_requests(deps, group, operation)

    def leave(group: Group, status: GroupStatus) -> None:
        if status.is_locked_by(operation):
            if pool:
                record_leftover_surplus(deps.fleet, group, status, pool, now())
            release_resize_lock(status, operation)
            detail = f"{operation} ended without withdrawing its requests"
            status.add_entry(operation.history_entry(f"{operation.key}-cleaned-up", "cleaned-up", detail, now()))

    await deps.groups.edit(group.ref, leave)
