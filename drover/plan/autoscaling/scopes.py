"""An autoscaling scope is what one `autoscaling` or `gpuPool` setting governs. Its size includes incoming nodes."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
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

DEFRAG_WITHIN = timedelta(minutes=10)  # After this long, nodes are bought for the pods that a defragmentation is for.


def autoscaling_times(owner: Group, defaults: AutoscalingTimes) -> ResolvedTimes:
    return (owner.spec.autoscaling or Autoscaling()).with_defaults(defaults)


def autoscaling_owner(fleet: Fleet, group: Group) -> Group | None:
    """Return the group whose rules size this group: itself or its GPU pool. Return None if it is not autoscaled."""
    owner = fleet.groups.get(group.spec.part_of) if group.spec.part_of else group
    if not owner or not owner.spec.scaler or bool(owner.status.menu) != bool(group.spec.part_of or group.status.menu):
        return None
    usable = all(checked.kind is GroupKind.CUSTOMER and not checked.unreadable for checked in (owner, group))
    return owner if usable and (group.status.pool or group.status.menu) and not group.deleted else None


def why_autoscaling_paused(*groups: Group) -> str:
    for group in groups:
        if blocker := phase_blocker(group, GroupAction.RESIZE):
            return blocker.cause.rstrip(".")
        if not group.status.complete:
            return f"The creation of group {group.name} is not finished"
    return ""


def why_scale_down_paused(owner: Group, group: Group) -> str:
    if group.status.rollout_operation:  # A rollout relies on the empty nodes that it has provisioned.
        return f"The nodes of group {group.name} are being replaced"
    return why_autoscaling_paused(owner, group)


@dataclass
class AutoscalingScope:
    """An autoscaled group, or a GPU pool with its child groups."""

    owner: Group
    timing: ResolvedTimes
    groups: dict[str, Group] = field(default_factory=dict)  # Each of these has a cloud pool.
    nodes: defaultdict[str, list[Node]] = field(default_factory=lambda: defaultdict(list))  # By group.

    @property
    def status(self) -> AutoscalerStatus:
        return self.owner.status.autoscaler

    @property
    def scaled_by_drover(self) -> bool:
        return self.owner.spec.scaler is Scaler.DROVER

    @cached_property
    def _joined(self) -> dict[str, str]:
        """Return node names by machine key. This is skipped unless the status names a machine."""
        needed = self.status.purchases or self.status.given_up
        return {machine_key(node.provider_id): node.name for nodes in self.nodes.values() for node in nodes if needed}

    @cached_property
    def provisioning_nodes(self) -> set[str]:
        keys = (key for record in self.status.purchases for key in record.machines or ())
        return {self._joined[key] for key in keys if key in self._joined}

    @cached_property
    def _given_up_nodes(self) -> set[str]:
        return {self._joined[key] for key in self.status.given_up if key in self._joined}

    def open_requests(self, name: str) -> list[ProvisionRecord]:
        return [record for record in self.status.purchases if record.group == name]

    def pods_awaiting_defrag(self, now: float) -> list[str]:
        running = self.status.consolidation.running
        return running.for_pods if running and now < (running.started_at + DEFRAG_WITHIN).timestamp() else []

    def count_unjoined(self, record: ProvisionRecord) -> int:
        return record.nodes if record.machines is None else sum(key not in self._joined for key in record.machines)

    def is_locked_by_other(self, group: Group) -> bool:
        """Return whether an operation that is not the autoscaler's, such as a scale or a surge, has the resize lock."""
        lock = group.status.sizing
        return bool(lock and all(record.id != lock.operation.workflow_id for record in self.status.purchases))

    def incoming_from_others(self, group: Group) -> int:
        if not (group.status.sizing and self.is_locked_by_other(group)):
            return 0
        filled = [record for record in self.open_requests(group.name) if record.machines is not None]
        return max(0, group.status.sizing.target - len(self.nodes[group.name]) - sum(map(self.count_unjoined, filled)))

    def size(self, name: str) -> int:
        from_others = self.incoming_from_others(self.groups[name]) if name in self.groups else 0
        return len(self.nodes[name]) + sum(map(self.count_unjoined, self.open_requests(name))) + from_others

    @cached_property
    def gpus_per_node(self) -> dict[str, int]:
        return {name: group.pools[0].gpus_per_node for name, group in self.groups.items()}

    def total_gpus(self, name: str, per_new_node: int) -> int:
        """Count a group's GPUs. During a rollout, its old nodes may have a different number from its new ones."""
        group, nodes = self.groups.get(name), self.nodes[name]
        if not (group and group.status.other_pools):
            return self.size(name) * per_new_node
        present = sum(pool.gpu.count for node in nodes if (pool := group.pool_for_labels(node.labels)) and pool.gpu)
        return present + (self.size(name) - len(nodes)) * per_new_node

    def is_new(self, node: Node, now: float) -> bool:
        """Return whether the node is young enough to be still starting, and nobody has taken it out of service."""
        if node.created + self.timing.ready_within.total_seconds() <= now or node.name in self._given_up_nodes:
            return False
        return not (is_taken_out_of_service(node) or node.record.claim or node.silent)

    def is_starting(self, group: Group, node: Node, now: float) -> bool:
        return self.is_new(node, now) and not is_in_service(group, node)


def is_taken_out_of_service(node: Node) -> bool:
    """Return whether the node is held or cordoned for any reason but its readiness checks."""
    holds = [hold.kind for hold in node.record.holds]
    return holds != [HoldKind.CHECKS] if holds else node.cordoned


def is_in_service(group: Group, node: Node) -> bool:
    gpu = pool.gpu if (pool := group.pool_for_labels(node.labels)) else None
    return is_usable(node, gpu) and not node.record.hold(HoldKind.CHECKS)


def autoscaling_scopes(fleet: Fleet, defaults: AutoscalingTimes) -> list[AutoscalingScope]:
    scopes: dict[str, AutoscalingScope] = {}
    by_label: dict[str, dict[str, dict[str, AutoscalingScope]]] = {}  # By label key, label value and group name.
    for group in sorted(fleet.groups, key=lambda group: group.name):
        if owner := autoscaling_owner(fleet, group):
            scope = scopes.setdefault(owner.name, AutoscalingScope(owner, autoscaling_times(owner, defaults)))
            if group.status.pool:
                scope.groups[group.name] = group
                for selector in (group.selector, *(other.node_selector for other in group.status.other_pools)):
                    for key, value in selector.items():
                        by_label.setdefault(key, {}).setdefault(value, {})[group.name] = scope
    for node in fleet.nodes if by_label else ():
        matches = (groups.get(node.labels.get(key, ""), {}) for key, groups in by_label.items())
        for name, scope in {name: scope for match in matches for name, scope in match.items()}.items():
            if scope.groups[name].selects(node.labels):
                scope.nodes[name].append(node)
    return list(scopes.values())


def why_over_gpu_limit(fleet: Fleet, group: Group, size: int) -> str:
    """Check `gpuLimit` for an operation other than the autoscaler's that would take the group to this size."""
    owner = autoscaling_owner(fleet, group)
    if not owner or (limit := owner.spec.gpu_limit) is None:
        return ""
    scope = next(scope for scope in autoscaling_scopes(fleet, AutoscalingTimes()) if scope.owner.name == owner.name)
    per_node = scope.gpus_per_node
    total = sum(size * gpus if name == group.name else scope.total_gpus(name, gpus) for name, gpus in per_node.items())
    return f"group {owner.name} would have {total} GPUs, and its `gpuLimit` is {limit}" if total > limit else ""
