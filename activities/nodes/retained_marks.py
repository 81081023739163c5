"""Copies each Node's release protection and host paths to its group, and restores them if the Node is recreated."""

from contextlib import suppress
from functools import partial

from activities.common.dependencies import Dependencies, now
from activities.scaling.lifecycle import read_pools
from drover.model.clouds.pools import Machine
from drover.model.cluster.fleet import Fleet
from drover.model.common.errors import DroverError
from drover.model.groups.status import Group, GroupStatus
from drover.plan.nodes import retained_marks as plan


def retained_marks_are_stale(fleet: Fleet, group: Group) -> bool:
    if group.unreadable or not (group.status.pool or group.status.kept_machines):
        return False
    stored = group.status.kept_machines
    return plan.has_marks_without_node(fleet, group) or plan.desired_retained_marks(fleet, group) != stored


async def reconcile_retained_marks(deps: Dependencies, seen: Group) -> None:
    """Write the copies even if the cloud does not answer, but drop or restore one only if it does."""
    fleet = deps.fleet
    machines: list[Machine] | None = None
    new_copies = plan.desired_retained_marks(fleet, seen).keys() - seen.status.kept_machines.keys()
    if new_copies or plan.has_marks_without_node(fleet, seen):
        with suppress(DroverError):
            machines = [machine for pool in await read_pools(deps, seen) for machine in pool.machines]

    def copy(group: Group, status: GroupStatus) -> None:
        status.kept_machines = plan.desired_retained_marks(fleet, group, machines)

    group = await deps.groups.edit(seen.ref, copy)
    if machines is None:
        return
    nodes = fleet.nodes_by_provider_id()
    for retained in group.status.kept_machines.values():
        if (node := nodes.get(retained.provider_id)) and not node.unreadable and plan.marks_to_restore(fleet, node):
            await deps.nodes.edit_unless_gone(node.ref, partial(plan.restore_retained_marks, fleet, now()))
