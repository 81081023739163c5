"""A GPU pool has no machines of its own. Each kind of machine that it buys gets an ordinary group, its part."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from drover.model.clouds.conventions import conventions_of
from drover.model.clouds.hardware import MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.common.enums import Capacity
from drover.model.common.text import fingerprint
from drover.model.groups.spec import MAX_NODES, GroupSpec
from drover.model.groups.status import Group
from drover.plan.nodes.labels import pool_labels

# A part that differs in no more than these is still the same part.
IN_PLACE_FIELDS = {"max_nodes", "budget", "automation", "surge", "cache_paths"}
_NOT_INHERITED = {"gpu_pool", "gpu_limit", "autoscaling", "account", "provider", "region", "availability_zones"}


@dataclass(frozen=True)
class ChildGroup:
    """Whether or not its group exists yet."""

    owner: Group
    name: str
    machine_type: MachineType
    capacity: Capacity
    zones: list[str]
    multi_zone_group: str = ""  # for a part that keeps to one zone: the part that spans them all

    @cached_property
    def spec(self) -> GroupSpec:
        return child_group_spec(self.owner, self.machine_type, self.capacity, self.zones)

    @cached_property
    def pool(self) -> PoolSpec:
        menu, spec = self.owner.status.menu, self.spec
        assert menu
        return PoolSpec.model_construct(
            name=self.name,
            account=menu.account,
            region=menu.region,
            zones=self.zones,
            machine_types=[self.machine_type],
            max_nodes=spec.max_nodes or 0,
            labels=pool_labels(self.name, spec, self.machine_type.gpu),
            spec=spec,
        )


def child_groups_of(owner: Group) -> Iterator[ChildGroup]:
    """All that it may buy. A pod that needs one zone gets a part there, unless the cloud can be told the zone."""
    menu, wanted = owner.status.menu, owner.spec.gpu_pool
    if not (menu and wanted):
        return
    inherited = owner.spec.model_dump_json(exclude=_NOT_INHERITED | IN_PLACE_FIELDS, exclude_defaults=True)

    def part(machine: MachineType, capacity: Capacity, zones: list[str], within: str = "") -> ChildGroup:
        mark = fingerprint(f"{owner.name} {menu.account} {menu.region} {machine.name} {capacity} {zones} {inherited}")
        words = [owner.name, machine.name.removeprefix("Standard_"), *["spot"] * (capacity is Capacity.SPOT)]
        return ChildGroup(owner, _name(words, mark, menu.name_pattern), machine, capacity, zones, within)

    for machine in menu.machine_types:
        zones = [zone for zone in menu.zones if zone in machine.zones]
        for capacity in wanted.capacity_types:
            yield (spanning := part(machine, capacity, zones))
            if len(zones) > 1 and not conventions_of(owner.status.provider).can_choose_zone:
                yield from (part(machine, capacity, [zone], spanning.name) for zone in zones)


def child_group_spec(owner: Group, machine: MachineType, capacity: Capacity, zones: list[str]) -> GroupSpec:
    menu = owner.status.menu
    assert menu
    assert machine.gpu
    place = {"account": menu.account, "region": menu.region, "availability_zones": zones}
    own = {"machine_types": [machine.name], "capacity_type": capacity, "part_of": owner.name}
    most = owner.spec.cap_by_gpu_limit(MAX_NODES, machine.gpu.count) if owner.spec.gpu_limit else 0
    bounds = {"min_nodes": 0, "max_nodes": max(1, most)}
    return owner.spec.model_copy(update={**dict.fromkeys(_NOT_INHERITED), **place, **own, **bounds})


def _name(words: list[str], mark: str, pattern: str) -> str:
    """As telling as the cloud allows."""
    telling = re.sub(r"[^a-z0-9]+", "-", "-".join(words).lower())
    short = re.sub(r"^[0-9]+|-", "", words[0])[:5] or "gpu"
    names = (f"{telling}-{mark[:5]}", f"{telling[:30].rstrip('-')}-{mark[:7]}", f"{short}{mark[:7]}")
    return next((name for name in names if len(name) < 64 and re.fullmatch(pattern, name)), names[-1])
