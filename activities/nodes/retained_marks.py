"""Keeps a group's copies of the marks that keep its machines, and puts them back on a Node that registers again."""

from contextlib import suppress
from functools import partial

from activities.common.context import Tools, now
from activities.scaling.lifecycle import read_pools
from drover.model.clouds.pools import Machine
from drover.model.cluster.snapshot import Fleet
from drover.model.common.errors import DroverError
from drover.model.groups.status import Group, GroupStatus
from drover.plan.nodes.retained_marks import copies_due, owed_to, put_back, without_their_node


def needs_tending(fleet: Fleet, group: Group) -> bool:
    if group.unreadable or not (group.status.pool or group.status.kept_machines):
        return False
    return without_their_node(fleet, group) or copies_due(fleet, group) != group.status.kept_machines


async def tend_kept_machines(tools: Tools, seen: Group) -> None:
    """A copy is written even if the cloud does not answer. Dropping one or putting it back waits for its answer."""
    fleet = tools.fleet
    machines: list[Machine] | None = None
    if without_their_node(fleet, seen) or copies_due(fleet, seen).keys() - seen.status.kept_machines.keys():
        with suppress(DroverError):
            machines = [machine for pool in await read_pools(tools, seen) for machine in pool.machines]

    def copy(group: Group, status: GroupStatus) -> None:
        status.kept_machines = copies_due(fleet, group, machines)

    group = await tools.groups.edit(seen.ref, copy)
    if machines is None:
        return
    nodes = fleet.by_provider_id()
    for kept in group.status.kept_machines.values():
        if (node := nodes.get(kept.provider_id)) and not node.unreadable and owed_to(fleet, node):
            await tools.nodes.edit_unless_gone(node.ref, partial(put_back, fleet, now()))
