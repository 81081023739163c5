"""Deletes the pools that a group has left, once they are empty; whether its own operation sees to that or has ended."""

import time
from datetime import datetime

from activities.common.dependencies import Dependencies, account_and_pool_spec, now
from activities.groups.apply import is_created_by_drover
from activities.groups.update_in_place import sync_labels_and_taints, update_cloud_pool
from drover.model.autoscaling.spec import Scaler
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group, GroupRef, GroupStatus, PoolRecord


async def delete_empty_pools(deps: Dependencies, ref: GroupRef, deadline: datetime) -> Group:
    group = await deps.groups.read(ref)
    for other in group.status.other_pools:
        await _delete_if_empty(deps, group, other, deadline)
    return await deps.groups.read(ref)


async def _delete_if_empty(deps: Dependencies, seen: Group, other: PoolRecord, deadline: datetime) -> None:
    account, name = account_and_pool_spec(deps, seen)[0], other.pool.name
    hosted, pool = await account.has_pools(), await account.find_pool(name)
    theirs = pool and hosted and not (other.applied.adopt or is_created_by_drover(pool, other.pool))
    if pool and pool.live and not theirs:
        return

    def commit(group: Group, status: GroupStatus) -> None:
        """Whoever has begun to change the group since may be going back to this pool."""
        for each in status.other_pools if group.status.rollout_operation == seen.status.rollout_operation else ():
            each.deleting |= each.pool.name == name

    def forget(_: Group, status: GroupStatus) -> None:
        status.other_pools = [each for each in status.other_pools if each.pool.name != name]

    committed_status = (await deps.groups.edit(seen.ref, commit)).status
    if not any(each.deleting and each.pool.name == name for each in committed_status.other_pools):
        return
    # An adopted pool for which no permission is on record is let go of, and stays in the cloud.
    if not theirs and (not other.applied.adopt or name in committed_status.deletable_pools):
        await account.write(lambda provider: provider.delete_pool(name))
        while hosted and await account.find_pool(name):
            if time.time() >= deadline.timestamp():
                cause = f"The cloud had not deleted pool {name} by the deadline."
                raise DroverError(Code.CLOUD_UNAVAILABLE, cause, "A worker will keep trying.", transient=False)
            await account.wait_poll_interval()
    await deps.groups.edit(seen.ref, forget)


async def restore_cloud_autoscaler(deps: Dependencies, group: Group, deadline: datetime) -> None:
    """To the cloud's own autoscaler. Not while old nodes are still to go: it would fill the new pool to its minimum."""
    account, wanted = account_and_pool_spec(deps, group)
    if wanted.spec.scaler is Scaler.CLOUD and not wanted.spec.adopt:
        await update_cloud_pool(account, wanted, deadline)


async def clean_up_rollout(deps: Dependencies, group: Group) -> None:
    """After one that was terminated; or when the last node that had to stay has gone."""
    operation = group.status.rollout_operation
    if group.status.deletion or (operation and not await deps.liveness.is_closed(operation)):
        return
    await sync_labels_and_taints(deps, group)
    for other in group.status.other_pools:
        if other.deleting or not any(other.selects(node.labels) for node in deps.fleet.nodes):
            await _delete_if_empty(deps, group, other, now() + deps.settings.give_up_after)
    if (
        not (left := await deps.groups.read(group.ref)).status.other_pools
        and left.status.rollout_operation == operation
    ):
        await restore_cloud_autoscaler(deps, left, now() + deps.settings.give_up_after)

    def leave(_: Group, status: GroupStatus) -> None:
        if status.replacement and status.rollout_operation == operation:
            status.end_rollout()
            if operation:
                detail = f"{operation} ended in the middle of replacing its nodes"
                status.add_entry(operation.history_entry(f"{operation.key}-left", "cleaned-up", detail, now()))

    await deps.groups.edit(group.ref, leave)
