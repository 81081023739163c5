"""A machine and the one that was bought to take its place count as one, whichever of them goes in the end."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from drover.model.clouds.pools import MachineState, Pool
from drover.model.groups.status import Group


def live_pairs(group: Group, live: Collection[str]) -> dict[str, str]:
    pairs = group.status.replacement.successors if group.status.replacement else {}
    return {going: staying for going, staying in pairs.items() if going in live and staying in live}


def merge_pools(group: Group, pool: Pool, others: Sequence[Pool]) -> Pool:
    """`pool`, with the machines of the others. One that has a successor is as good as gone."""
    if not (others or group.status.replacement):
        return pool
    live = {machine.id for each in (pool, *others) for machine in each.live}
    going = live_pairs(group, live)
    machines = [
        replace(machine, state=MachineState.TERMINATING) if machine.id in going else machine
        for each in (pool, *others)
        for machine in each.machines
    ]
    return replace(pool, machines=machines, size=pool.size - len(pool.live) + len(live) - len(going))


def has_replacement(group: Group, whole: Pool, machine: str) -> bool:
    """Or someone has approved of its going without one."""
    pairs = live_pairs(group, {each.id for each in whole.machines})
    approved = group.status.replacement.vacancies if group.status.replacement else []
    return machine in (*pairs, *pairs.values(), *approved)
