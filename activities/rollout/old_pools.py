"""Deletes the pools that a group has left, once they are empty; whether its own operation sees to that or has ended."""

import time
from datetime import datetime

from activities.common.context import Tools, now, pool_of
from activities.groups.apply import is_ours
from activities.groups.update_in_place import mark_nodes, tell_cloud
from drover.model.autoscaling.spec import Scaler
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group, GroupRef, GroupStatus, OtherPool


async def delete_empty_pools(tools: Tools, ref: GroupRef, deadline: datetime) -> Group:
    group = await tools.groups.read(ref)
    for other in group.status.other_pools:
        await _delete_if_empty(tools, group, other, deadline)
    return await tools.groups.read(ref)


async def _delete_if_empty(tools: Tools, seen: Group, other: OtherPool, deadline: datetime) -> None:
    account, name = pool_of(tools, seen)[0], other.pool.name
    hosted, pool = await account.has_pools(), await account.find_pool(name)
    theirs = pool and hosted and not (other.applied.adopt or is_ours(pool, other.pool))
    if pool and pool.live and not theirs:
        return

    def commit(group: Group, status: GroupStatus) -> None:
        """Whoever has begun to change the group since may be going back to this pool."""
        for each in status.other_pools if group.status.replacer == seen.status.replacer else ():
            each.deleting |= each.pool.name == name

    def forget(_: Group, status: GroupStatus) -> None:
        status.other_pools = [each for each in status.other_pools if each.pool.name != name]

    committed_status = (await tools.groups.edit(seen.ref, commit)).status
    if not any(each.deleting and each.pool.name == name for each in committed_status.other_pools):
        return
    # An adopted pool for which no permission is on record is let go of, and stays in the cloud.
    if not theirs and (not other.applied.adopt or name in committed_status.deletable_pools):
        await account.send(lambda provider: provider.delete_pool(name))
        while hosted and await account.find_pool(name):
            if time.time() >= deadline.timestamp():
                cause = f"The cloud had not deleted pool {name} by the deadline."
                raise DroverError(Code.CLOUD_UNAVAILABLE, cause, "A worker will keep trying.", transient=False)
            await account.until_next_poll()
    await tools.groups.edit(seen.ref, forget)


async def hand_back(tools: Tools, group: Group, deadline: datetime) -> None:
    """To the cloud's own autoscaler. Not while old nodes are still to go: it would fill the new pool to its minimum."""
    account, wanted = pool_of(tools, group)
    if wanted.spec.scaler is Scaler.CLOUD and not wanted.spec.adopt:
        await tell_cloud(account, wanted, deadline)


async def clean_up_replacement(tools: Tools, group: Group) -> None:
    """After one that was terminated; or when the last node that had to stay has gone."""
    operation = group.status.replacer
    if group.status.deletion or (operation and not await tools.liveness.is_closed(operation)):
        return
    await mark_nodes(tools, group)
    for other in group.status.other_pools:
        if other.deleting or not any(other.has(node.labels) for node in tools.fleet.nodes):
            await _delete_if_empty(tools, group, other, now() + tools.settings.give_up_after)
    if not (left := await tools.groups.read(group.ref)).status.other_pools and left.status.replacer == operation:
        await hand_back(tools, left, now() + tools.settings.give_up_after)

    def leave(_: Group, status: GroupStatus) -> None:
        if status.replacement and status.replacer == operation:
            status.end_replacement()
            if operation:
                detail = f"{operation} ended in the middle of replacing its nodes"
                status.note(operation.entry(f"{operation.key}-left", "cleaned-up", detail, now()))

    await tools.groups.edit(group.ref, leave)
