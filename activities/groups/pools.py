"""A group's machines, of which some are in other pools while its nodes are being replaced."""

import asyncio

from activities.common.dependencies import Dependencies, account_and_pool_spec
from drover.model.clouds.pools import Pool
from drover.model.groups.status import Group
from drover.plan.rollout.replacement_pairs import has_replacement, merge_pools


async def read_other_pools(deps: Dependencies, group: Group) -> list[Pool]:
    """Those that the cloud has."""
    account = account_and_pool_spec(deps, group)[0]
    found = await asyncio.gather(*(account.find_pool(each.pool.name) for each in group.status.other_pools))
    return [pool for pool in found if pool]


async def read_merged_pool(deps: Dependencies, group: Group) -> Pool:
    """For counting and choosing, and never for a call to the cloud."""
    account, wanted = account_and_pool_spec(deps, group)
    return merge_pools(group, await account.require_pool(wanted.name), await read_other_pools(deps, group))


async def count_in_other_pools(deps: Dependencies, group: Group, pool: Pool) -> int:
    """By how much the group is larger than `pool`, the one in which it buys."""
    return len(merge_pools(group, pool, await read_other_pools(deps, group)).live) - len(pool.live)


async def pool_for_minimum_check(deps: Dependencies, group: Group, pool: Pool, machine: str) -> Pool | None:
    """All that counts toward the group's size beside a machine of `pool`. None if that machine would not be missed."""
    if not (group.status.other_pools or group.status.replacement):
        return pool
    whole = await read_merged_pool(deps, group)
    return None if has_replacement(group, whole, machine) else whole


async def find_pool_name(deps: Dependencies, group: Group, machine: str) -> str:
    holders = (pool for pool in await read_other_pools(deps, group) if any(it.id == machine for it in pool.machines))
    return next((pool.name for pool in holders), account_and_pool_spec(deps, group)[1].name)
