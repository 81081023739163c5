"""Keeps a group's copies of the marks that keep its machines, and puts them back on a Node that registers again."""

from contextlib import suppress
from functools import partial

from activities.common.dependencies import Dependencies, now
from activities.scaling.lifecycle import read_pools
from drover.model.clouds.pools import Machine
from drover.model.cluster.fleet import Fleet
from drover.model.common.errors import DroverError
from drover.model.groups.status import Group, GroupStatus
from drover.plan.nodes.retained_marks import (
    desired_retained_marks,
    has_marks_without_node,
    marks_to_restore,
    restore_retained_marks,
)


def retained_marks_are_stale(fleet: Fleet, group: Group) -> bool:
    if group.unreadable or not (group.status.pool or group.status.kept_machines):
        return False
    return has_marks_without_node(fleet, group) or desired_retained_marks(fleet, group) != group.status.kept_machines


async def reconcile_retained_marks(deps: Dependencies, seen: Group) -> None:
    """A copy is written even if the cloud does not answer. Dropping one or putting it back waits for its answer."""
    fleet = deps.fleet
    machines: list[Machine] | None = None
    if (
        has_marks_without_node(fleet, seen)
        or desired_retained_marks(fleet, seen).keys() - seen.status.kept_machines.keys()
    ):
        with suppress(DroverError):
            machines = [machine for pool in await read_pools(deps, seen) for machine in pool.machines]

    def copy(group: Group, status: GroupStatus) -> None:
        status.kept_machines = desired_retained_marks(fleet, group, machines)

    group = await deps.groups.edit(seen.ref, copy)
    if machines is None:
        return
    nodes = fleet.nodes_by_provider_id()
    for kept in group.status.kept_machines.values():
        if (node := nodes.get(kept.provider_id)) and not node.unreadable and marks_to_restore(fleet, node):
            await deps.nodes.edit_unless_gone(node.ref, partial(restore_retained_marks, fleet, now()))
