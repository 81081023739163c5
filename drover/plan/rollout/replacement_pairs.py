"""An old machine and its replacement count as one machine, whichever of the two is released in the end."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from drover.model.clouds.pools import MachineState, Pool
from drover.model.groups.status import Group


def live_pairs(group: Group, live: Collection[str]) -> dict[str, str]:
    pairs = group.status.replacement.successors if group.status.replacement else {}
    return {going: staying for going, staying in pairs.items() if going in live and staying in live}


def merge_pools(group: Group, pool: Pool, others: Sequence[Pool]) -> Pool:
    """Return `pool` with the other pools' machines added. A machine that has a replacement counts as terminating."""
    if not (others or group.status.replacement):
        return pool
    live = {machine.id for source in (pool, *others) for machine in source.live}
    going = live_pairs(group, live)
    machines = [
        replace(machine, state=MachineState.TERMINATING) if machine.id in going else machine
        for source in (pool, *others)
        for machine in source.machines
    ]
    return replace(pool, machines=machines, size=pool.size - len(pool.live) + len(live) - len(going))


def has_replacement(group: Group, whole: Pool, machine: str) -> bool:
    """Return whether the machine is one of a pair, or someone has approved releasing it without a replacement."""
    pairs = live_pairs(group, {member.id for member in whole.machines})
    approved = group.status.replacement.vacancies if group.status.replacement else []
    return machine in (*pairs, *pairs.values(), *approved)
