"""A GPU pool has no machines of its own. Each kind of machine that it provisions gets an ordinary child group."""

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

# A change to these fields updates a child group. Any other change gives the GPU pool new child groups.
IN_PLACE_FIELDS = {"max_nodes", "budget", "automation", "surge", "cache_paths"}
_NOT_INHERITED = {"gpu_pool", "gpu_limit", "autoscaling", "account", "provider", "region", "availability_zones"}


@dataclass(frozen=True)
class ChildGroup:
    """A group that a GPU pool may use, whether or not it exists yet."""

    owner: Group
    name: str
    machine_type: MachineType
    capacity: Capacity
    zones: list[str]
    multi_zone_group: str = ""  # For a single-zone child group, the name of the one that spans all the zones.

    @cached_property
    def spec(self) -> GroupSpec:
        owner, menu, gpu = self.owner, self.owner.status.menu, self.machine_type.gpu
        assert menu
        assert gpu
        location = {"account": menu.account, "region": menu.region, "availability_zones": self.zones}
        own = {"machine_types": [self.machine_type.name], "capacity_type": self.capacity, "part_of": owner.name}
        max_nodes = owner.spec.cap_by_gpu_limit(MAX_NODES, gpu.count) if owner.spec.gpu_limit else 0
        bounds = {"min_nodes": 0, "max_nodes": max(1, max_nodes)}
        return owner.spec.model_copy(update={**dict.fromkeys(_NOT_INHERITED), **location, **own, **bounds})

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
    """Yield every possible child group. Single-zone ones are needed only where the cloud cannot be given a zone."""
    menu, wanted = owner.status.menu, owner.spec.gpu_pool
    if not (menu and wanted):
        return
    inherited = owner.spec.model_dump_json(exclude=_NOT_INHERITED | IN_PLACE_FIELDS, exclude_defaults=True)

    def child(machine: MachineType, capacity: Capacity, zones: list[str], within: str = "") -> ChildGroup:
        digest = fingerprint(f"{owner.name} {menu.account} {menu.region} {machine.name} {capacity} {zones} {inherited}")
        parts = [owner.name, machine.name.removeprefix("Standard_"), *(["spot"] if capacity is Capacity.SPOT else [])]
        return ChildGroup(owner, _name(parts, digest, menu.name_pattern), machine, capacity, zones, within)

    for machine in menu.machine_types:
        zones = [zone for zone in menu.zones if zone in machine.zones]
        for capacity in wanted.capacity_types:
            yield (spanning := child(machine, capacity, zones))
            if len(zones) > 1 and not conventions_of(owner.status.provider).can_choose_zone:
                yield from (child(machine, capacity, [zone], spanning.name) for zone in zones)


def _name(parts: list[str], digest: str, pattern: str) -> str:
    """Return the most descriptive name that the cloud allows."""
    full = re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower())
    short = re.sub(r"^[0-9]+|-", "", parts[0])[:5] or "gpu"
    names = (f"{full}-{digest[:5]}", f"{full[:30].rstrip('-')}-{digest[:7]}", f"{short}{digest[:7]}")
    return next((name for name in names if len(name) < 64 and re.fullmatch(pattern, name)), names[-1])
