"""Steers a purchase into the zones that its turn asks for.

Where the cloud can be told a zone, it is. Elsewhere a machine that came in the wrong zone is set aside as surplus, and
another is bought, until each needed zone has its machines. Surplus machines are given back once the turn has ended.
"""

from dataclasses import replace

from activities.common.dependencies import Dependencies, account_and_pool_spec, now
from activities.groups.pools import read_other_pools
from activities.scaling.resize_lock import require_resize_lock
from drover.clouds.provider import CanChooseZone
from drover.model.clouds.pools import Machine, Pool, machine_key
from drover.model.common.text import fingerprint, join_some, pluralise
from drover.model.groups.status import Group, GroupPhase, GroupStatus, SurplusRecord, ZoneTargets
from drover.model.scaling.payloads import ResizeLockInput, ScaleUpInput, ScaleUpProgress
from drover.plan.nodes.release_blockers import release_blocker, unjoined_release_blocker
from drover.plan.scaling import zones

_KEY = "wrong-zone"


async def read_zone_targets(
    deps: Dependencies, group: Group, turn: ResizeLockInput, pool: Pool | None
) -> ZoneTargets | None:
    """`pool` is the one in which the group buys, if the turn is for more nodes and not for a count."""
    waking = bool(group.status.hibernation and group.status.hibernation.waking)
    if turn.replaces and turn.count and group.status.phase is GroupPhase.ACTIVE:
        return zones.targets_for_scaling(deps.fleet, group, turn.count)
    if not waking and not (pool and turn.more):
        return None
    elsewhere = [machine for other in await read_other_pools(deps, group) for machine in other.live]
    if not pool:
        return zones.targets_for_waking(deps.fleet, group, elsewhere)
    return zones.targets_for_replacements(deps.fleet, group, [*pool.live, *elsewhere], turn.stands_in_for, turn.more)


async def wake_zone_warnings(deps: Dependencies, group: Group) -> list[str]:
    """Says in the plan where the group must get nodes, and what that may cost."""
    targets = zones.targets_for_waking(deps.fleet, group, ()) if group.status.pool else None
    if not (targets and targets.needed):
        return []
    account, wanted = account_and_pool_spec(deps, group)
    words = (
        f"Group {group.name} wakes only with nodes in {join_some(sorted(targets.needed))}, where pods have their disks."
    )
    if await account.read(lambda provider: isinstance(provider, CanChooseZone)):
        return [words]
    extra = pluralise(zones.max_extra_machines(targets, wanted.zones), "more machine")
    return [f"{words} Its cloud chooses the zones, so it may buy and give back up to {extra}."]


class ZoneBalancer:
    """One reading of a pool that is being bought in."""

    def __init__(
        self, deps: Dependencies, group: Group, round: ScaleUpInput, growth: ScaleUpProgress, pool: Pool
    ) -> None:
        self._deps, self._group, self._round, self._growth = deps, group, round, growth
        sizing = group.status.sizing if group.status.is_locked_by(round.target.operation) else None
        self.targets = sizing.zones if sizing and round.watched is None else None
        surplus = {key for record in group.status.surplus for key in record.machines} if self.targets else set()
        aside = {machine.id for machine in pool.live if machine_key(machine.provider_id) in surplus}
        self.pool_with_surplus, self.surplus_count = pool, len(aside)
        kept = [machine for machine in pool.machines if machine.id not in aside]
        self.pool = replace(pool, machines=kept, size=pool.size - len(aside)) if aside else pool

    def next_request(self, size: int) -> tuple[str, int]:
        """The zone to buy in, if any, and the size to take `pool` to."""
        growth, pool = self._growth, self.pool
        if not self.targets or growth.cloud_chooses_zones:
            return "", size
        growth.sold_out = sorted({*growth.sold_out, *(failure.place for failure in pool.failures if failure.place)})
        zone, more = zones.next_zone_request(self.targets, self._counted(), size - len(pool.live), growth.sold_out)
        return zone, len(pool.live) + more

    async def set_aside_misplaced(self, size: int) -> bool:
        """Sets one machine aside if the pool is full and a needed zone is not. Says whether it did."""
        growth, pool, targets = self._growth, self.pool, self.targets
        full = pool.size == len(pool.live) >= size
        if not (targets and full and zones.missing_by_zone(targets.needed, self._counted())):
            return False
        machine = zones.find_misplaced_machine(targets, self._counted(), self._removable())
        spent = growth.cloud_chooses_zones and self.surplus_count >= zones.max_extra_machines(targets, pool.zones)
        if machine and (self._round.one_more or not (spent or growth.given_up)):  # a stand-in there is of no use
            await self._set_aside(machine)
        growth.given_up |= spent or not machine
        return not growth.given_up

    async def raise_lock_target(self, size: int) -> None:
        """The turn's target says how large the pool may become, so it must cover the machines that were set aside."""

        def aim(group: Group, status: GroupStatus) -> None:
            require_resize_lock(group, self._round.target.operation)
            assert status.sizing
            status.sizing.target = max(status.sizing.target, size)

        if self.surplus_count:
            await self._deps.groups.edit(self._group.ref, aim)

    def update_progress(self) -> None:
        """Notes in the growth which zones still lack machines."""
        if not self.targets:
            return
        growth, counted = self._growth, self._counted()
        growth.unserved_zones = sorted(zones.missing_by_zone(self.targets.needed, counted))
        growth.zone_notes = []
        if fewer := zones.missing_by_zone(self.targets.preferred, counted):
            why = "the cloud chooses the zones" if growth.cloud_chooses_zones else "it could not buy more there"
            words = join_some([f"{nodes} fewer in {zone}" for zone, nodes in sorted(fewer.items())])
            growth.zone_notes.append(f"Group {self._group.name} has {words} than before, as {why}.")
        if self.surplus_count:
            extra = pluralise(self.surplus_count, "machine")
            growth.zone_notes.append(f"Group {self._group.name} gives back {extra} that came in other zones.")

    def _bought(self) -> list[Machine]:
        if self._growth.earlier is None:
            return []
        earlier, awaited = set(self._growth.earlier), self._round.awaited
        return [
            machine
            for machine in self.pool.live
            if fingerprint(machine.id) not in earlier and machine.id not in awaited
        ]

    def _counted(self) -> list[Machine]:
        """A purchase of more nodes is judged by those alone, and one to a size by the whole pool."""
        return self._bought() if self._round.one_more else self.pool.live

    def _removable(self) -> set[str]:
        fleet, bought = self._deps.fleet, {machine.id for machine in self._bought()}
        nodes = fleet.nodes_by_provider_id()

        def is_kept(machine: Machine) -> bool:
            if node := nodes.get(machine.provider_id.lower()):
                return node.record.vetoes_autoscalers or release_blocker(fleet, node, ()) is not None
            return unjoined_release_blocker(fleet, self._group, machine, ()) is not None

        return bought | {machine.id for machine in self._counted() if not is_kept(machine)}

    async def _set_aside(self, machine: Machine) -> None:
        round, key = self._round, machine_key(machine.provider_id)

        def note(group: Group, status: GroupStatus) -> None:
            require_resize_lock(group, round.target.operation)
            if all(key not in record.machines for record in status.surplus):
                floor = group.spec.min_nodes if round.one_more else round.size
                reason = "It came in another zone than a pod's disk"
                status.surplus.append(
                    SurplusRecord(key=f"{_KEY}-{key}", machines=[key], reason=reason, due=now(), down_to=floor)
                )

        await self._deps.groups.edit(self._group.ref, note)
