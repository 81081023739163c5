"""A group's machines, of which some are in other pools while its nodes are being replaced."""

import asyncio

from activities.common.context import Tools, pool_of
from drover.model.clouds.pools import Pool
from drover.model.groups.status import Group
from drover.plan.rollout.replacement_pairs import as_one_pool, has_stand_in


async def read_other_pools(tools: Tools, group: Group) -> list[Pool]:
    """Those that the cloud has."""
    account = pool_of(tools, group)[0]
    found = await asyncio.gather(*(account.find_pool(each.pool.name) for each in group.status.other_pools))
    return [pool for pool in found if pool]


async def whole_pool(tools: Tools, group: Group) -> Pool:
    """For counting and choosing, and never for a call to the cloud."""
    account, wanted = pool_of(tools, group)
    return as_one_pool(group, await account.pool(wanted.name), await read_other_pools(tools, group))


async def count_elsewhere(tools: Tools, group: Group, pool: Pool) -> int:
    """By how much the group is larger than `pool`, the one in which it buys."""
    return len(as_one_pool(group, pool, await read_other_pools(tools, group)).live) - len(pool.live)


async def counted_with(tools: Tools, group: Group, pool: Pool, machine: str) -> Pool | None:
    """All that counts toward the group's size beside a machine of `pool`. None if that machine would not be missed."""
    if not (group.status.other_pools or group.status.replacement):
        return pool
    whole = await whole_pool(tools, group)
    return None if has_stand_in(group, whole, machine) else whole


async def pool_name_of(tools: Tools, group: Group, machine: str) -> str:
    holders = (pool for pool in await read_other_pools(tools, group) if any(it.id == machine for it in pool.machines))
    return next((pool.name for pool in holders), pool_of(tools, group)[1].name)
