"""What one `autoscaling` or `gpuPool` governs, and how large that is, counting what is on its way."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from drover.model.autoscaling.spec import AutoscalingTimes, ResolvedTimes, Scaler
from drover.model.autoscaling.status import AutoscalerStatus, ProvisionRecord
from drover.model.clouds.pools import machine_key
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import GroupKind
from drover.model.groups.spec import Autoscaling
from drover.model.groups.status import Group
from drover.model.nodes.record import HoldKind
from drover.plan.groups.lifecycle import GroupAction, phase_blocker
from drover.plan.scaling.scale_up import is_usable


def autoscaling_times(owner: Group, defaults: AutoscalingTimes) -> ResolvedTimes:
    return (owner.spec.autoscaling or Autoscaling()).with_defaults(defaults)


def autoscaling_owner(fleet: Fleet, group: Group) -> Group | None:
    """Whose rules size the group: its own, or its GPU pool's. None if it is not autoscaled."""
    owner = fleet.groups.get(group.spec.part_of) if group.spec.part_of else group
    if not owner or not owner.spec.scaler or bool(owner.status.menu) != bool(group.spec.part_of or group.status.menu):
        return None
    usable = all(each.kind is GroupKind.CUSTOMER and not each.unreadable for each in (owner, group))
    return owner if usable and (group.status.pool or group.status.menu) and not group.deleted else None


def why_autoscaling_paused(*groups: Group) -> str:
    """Why the autoscaler leaves these alone for now, or nothing."""
    for group in groups:
        if frozen := phase_blocker(group, GroupAction.RESIZE):
            return frozen.cause.rstrip(".")
        if not group.status.complete:
            return f"The creation of group {group.name} is not finished"
    return ""


def why_scale_down_paused(owner: Group, group: Group) -> str:
    """Why none of its idle nodes is released now. A replacement counts on the empty ones that it has bought."""
    if group.status.replacement and group.status.replacement.operation:
        return f"The nodes of group {group.name} are being replaced"
    return why_autoscaling_paused(owner, group)


@dataclass
class AutoscalingScope:
    """An autoscaled group; or a GPU pool, with the groups that were made for it."""

    owner: Group
    timing: ResolvedTimes
    groups: dict[str, Group] = field(default_factory=dict)  # each has a pool in a cloud
    nodes: defaultdict[str, list[Node]] = field(default_factory=lambda: defaultdict(list))  # by group

    @property
    def status(self) -> AutoscalerStatus:
        return self.owner.status.autoscaler

    @property
    def scaled_by_drover(self) -> bool:
        return self.owner.spec.scaler is Scaler.DROVER

    @cached_property
    def _joined(self) -> dict[str, str]:
        """Names by machine; only while the status names any."""
        named = self.status.purchases or self.status.given_up
        return {machine_key(node.provider_id): node.name for each in self.nodes.values() for node in each if named}

    @cached_property
    def provisioning_nodes(self) -> set[str]:
        """The nodes of open purchases."""
        keys = (key for purchase in self.status.purchases for key in purchase.machines or ())
        return {self._joined[key] for key in keys if key in self._joined}

    @cached_property
    def _written_off(self) -> set[str]:
        return {self._joined[key] for key in self.status.given_up if key in self._joined}

    def count_unjoined(self, purchase: ProvisionRecord) -> int:
        if purchase.machines is None:
            return purchase.nodes
        return sum(key not in self._joined for key in purchase.machines)

    def is_locked_by_other(self, group: Group) -> bool:
        """Whether a person's `scale`, a surge or the like is changing its size."""
        sizing = group.status.sizing
        return bool(sizing and all(each.id != sizing.operation.workflow_id for each in self.status.purchases))

    def incoming_from_others(self, group: Group) -> int:
        """The nodes that such an operation has yet to bring."""
        if not (group.status.sizing and self.is_locked_by_other(group)):
            return 0
        filled = [each for each in self.status.purchases if each.group == group.name and each.machines is not None]
        return max(0, group.status.sizing.target - len(self.nodes[group.name]) - sum(map(self.count_unjoined, filled)))

    def size(self, name: str) -> int:
        group, purchases = self.groups.get(name), [each for each in self.status.purchases if each.group == name]
        return (
            len(self.nodes[name])
            + sum(map(self.count_unjoined, purchases))
            + (self.incoming_from_others(group) if group else 0)
        )

    @cached_property
    def gpus_per_node(self) -> dict[str, int]:
        """Of a new one, by group."""
        return {name: group.pools[0].gpus_per_node for name, group in self.groups.items()}

    def total_gpus(self, name: str, of_a_new_node: int) -> int:
        """Nodes that are being replaced may have another number."""
        group, nodes = self.groups.get(name), self.nodes[name]
        if not (group and group.status.other_pools):
            return self.size(name) * of_a_new_node
        there = sum(pool.gpu.count for node in nodes if (pool := group.pool_for_labels(node.labels)) and pool.gpu)
        return there + (self.size(name) - len(nodes)) * of_a_new_node

    def is_new(self, node: Node, now: float) -> bool:
        """Young enough to be still setting itself up, and not taken out of service by anyone."""
        record = node.record
        if node.created + self.timing.ready_within.total_seconds() <= now or node.name in self._written_off:
            return False
        held = [hold.kind for hold in record.holds]
        taken_out = held != [HoldKind.CHECKS] if held else node.cordoned
        return not (taken_out or record.claim or node.silent)

    def is_starting(self, group: Group, node: Node, now: float) -> bool:
        return self.is_new(node, now) and not is_in_service(group, node)


def is_in_service(group: Group, node: Node) -> bool:
    gpu = pool.gpu if (pool := group.pool_for_labels(node.labels)) else None
    return is_usable(node, gpu) and not node.record.hold(HoldKind.CHECKS)


def autoscaling_scopes(fleet: Fleet, defaults: AutoscalingTimes) -> list[AutoscalingScope]:
    estates: dict[str, AutoscalingScope] = {}
    by_label: dict[
        str, dict[str, dict[str, AutoscalingScope]]
    ] = {}  # by a label's key, its value, and a group that may have it
    for group in sorted(fleet.groups, key=lambda each: each.name):
        if owner := autoscaling_owner(fleet, group):
            estate = estates.setdefault(owner.name, AutoscalingScope(owner, autoscaling_times(owner, defaults)))
            if group.status.pool:
                estate.groups[group.name] = group
                for selector in (group.selector, *(each.node_selector for each in group.status.other_pools)):
                    for key, value in selector.items():
                        by_label.setdefault(key, {}).setdefault(value, {})[group.name] = estate
    for node in fleet.nodes if by_label else ():
        near = (groups.get(node.labels.get(key, ""), {}) for key, groups in by_label.items())
        for name, estate in {name: estate for each in near for name, estate in each.items()}.items():
            if estate.groups[name].selects(node.labels):
                estate.nodes[name].append(node)
    return list(estates.values())


def why_over_gpu_limit(fleet: Fleet, group: Group, size: int) -> str:
    """For whatever else would take an autoscaled group to that size."""
    owner = autoscaling_owner(fleet, group)
    if not owner or (limit := owner.spec.gpu_limit) is None:
        return ""
    estate = next(each for each in autoscaling_scopes(fleet, AutoscalingTimes()) if each.owner.name == owner.name)
    gpus = estate.gpus_per_node
    total = sum(size * each if name == group.name else estate.total_gpus(name, each) for name, each in gpus.items())
    return f"group {owner.name} would have {total} GPUs, and its `gpuLimit` is {limit}" if total > limit else ""
