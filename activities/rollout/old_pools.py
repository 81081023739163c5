"""Deletes a group's old pools once they are empty, for a running rollout or after one that has ended."""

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


async def _delete_if_empty(deps: Dependencies, seen: Group, old: PoolRecord, deadline: datetime) -> None:
    account, name = account_and_pool_spec(deps, seen)[0], old.pool.name
    hosted, pool = await account.has_pools(), await account.find_pool(name)
    foreign = pool and hosted and not (old.applied.adopt or is_created_by_drover(pool, old.pool))
    if pool and pool.live and not foreign:
        return

    def commit(group: Group, status: GroupStatus) -> None:
        if group.status.rollout_operation == seen.status.rollout_operation:  # A newer one may be rolling back to it.
            for record in status.other_pools:
                record.deleting |= record.pool.name == name

    def forget(_: Group, status: GroupStatus) -> None:
        status.other_pools = [record for record in status.other_pools if record.pool.name != name]

    committed = (await deps.groups.edit(seen.ref, commit)).status
    if not any(record.deleting and record.pool.name == name for record in committed.other_pools):
        return
    # Without a recorded permission, an adopted pool is only forgotten, and stays in the cloud.
    may_delete = not foreign and (not old.applied.adopt or name in committed.deletable_pools)
    if may_delete and await account.delete_pool(name, deadline):
        cause = f"The cloud had not deleted pool {name} by the deadline."
        raise DroverError(Code.CLOUD_UNAVAILABLE, cause, "A worker will keep trying.", transient=False)
    await deps.groups.edit(seen.ref, forget)


async def restore_cloud_autoscaler(deps: Dependencies, group: Group, deadline: datetime) -> None:
    """Turn the cloud's autoscaler back on. The old nodes must be gone, as it fills the new pool to its minimum."""
    account, spec = account_and_pool_spec(deps, group)
    if spec.spec.scaler is Scaler.CLOUD and not spec.spec.adopt:
        await update_cloud_pool(account, spec, deadline)


async def clean_up_rollout(deps: Dependencies, group: Group) -> None:
    """Clean up after a rollout that was terminated, or once the last old node that had to stay has gone."""
    operation = group.status.rollout_operation
    if group.status.deletion or (operation and not await deps.liveness.is_closed(operation)):
        return
    await sync_labels_and_taints(deps, group)
    for old in group.status.other_pools:
        if old.deleting or not any(old.selects(node.labels) for node in deps.fleet.nodes):
            await _delete_if_empty(deps, group, old, now() + deps.settings.give_up_after)
    group = await deps.groups.read(group.ref)
    if not group.status.other_pools and group.status.rollout_operation == operation:
        await restore_cloud_autoscaler(deps, group, now() + deps.settings.give_up_after)

    def end(_: Group, status: GroupStatus) -> None:
        if status.replacement and status.rollout_operation == operation:
            status.end_rollout()
            if operation:
                detail = f"{operation} ended in the middle of replacing its nodes"
                status.add_entry(operation.history_entry(f"{operation.key}-left", "cleaned-up", detail, now()))

    await deps.groups.edit(group.ref, end)
