"""The sources of additional nodes: those that are already incoming, and those that can be provisioned."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from drover.model.autoscaling.status import NodeTemplate
from drover.model.clouds.conventions import conventions_of
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, gpu_resources
from drover.model.common import marks
from drover.model.groups.status import Group
from drover.plan.autoscaling import node_templates
from drover.plan.autoscaling.gpu_pools import ChildGroup, child_groups_of
from drover.plan.autoscaling.node_templates import ZONE_LABEL, zone_label
from drover.plan.autoscaling.scopes import AutoscalingScope, why_autoscaling_paused
from drover.plan.scheduling.device_allocation import DeviceInventory
from drover.plan.scheduling.device_capacity import allocatable_of, device_inventory, place_devices_for_many
from drover.plan.scheduling.predicates import persistent_taints, pod_selects_node, untolerated_taints

_UNKNOWN_PRICE = 1e6


@dataclass(eq=False)
class SupplyLimit:
    remaining: int
    reason: str = ""  # This is shown when the limit is reached.
    barred_job: str = ""


@dataclass(eq=False)
class GroupOffer:
    """The new nodes that one group can supply. A GPU pool's child group may not exist yet."""

    fleet: Fleet
    scope: AutoscalingScope
    name: str
    group: Group | None
    child_group: ChildGroup | None = None

    @cached_property
    def pool(self) -> PoolSpec:
        pool = self.group.status.pool if self.group else self.child_group and self.child_group.pool
        assert pool
        return pool

    @cached_property
    def gpus(self) -> int:
        if gpu := self.child_group.machine_type.gpu if self.child_group else self.pool.gpu:
            return gpu.count
        return sum(gpu_resources(self.free_capacity).values()) or self.free_devices.free_gpus

    @cached_property
    def price(self) -> float:
        machines = [self.child_group.machine_type] if self.child_group else self.pool.machine_types
        capacity = self.child_group.capacity if self.child_group else self.pool.spec.capacity_type
        if capacity.is_reserved:  # Reserved capacity is paid for whether it is used or not.
            return 0
        price = machines[0].price(capacity) if machines else None
        return _UNKNOWN_PRICE if price is None else price

    @cached_property
    def template(self) -> NodeTemplate | None:
        """Return what the group's nodes are like, or were like when it last had any."""
        stored = self.scope.status.likenesses.get(self.name)
        stored = stored if stored and stored.of == node_templates.pool_fingerprint(self.pool) else None
        return (self.group and node_templates.observe_template(self.group, self.scope.nodes[self.name])) or stored

    @cached_property
    def nodes(self) -> dict[str, list[Node]]:
        """Return the predicted nodes, by zone."""
        owner, taints = self.scope.owner, self.group.status.taints if self.group else self.pool.spec.taints
        cloud = (self.group or owner).status.provider
        return node_templates.predict_nodes(self.fleet, self.pool, cloud, taints, self.template, owner.spec.autoscaling)

    @cached_property
    def daemon_set_pods(self) -> list[Pod]:
        def runs_on(pod: Pod, node: Node) -> bool:
            return pod_selects_node(pod, node) and not untolerated_taints(pod, node.taints)

        pods = (daemon_set.pod for daemon_set in self.fleet.daemon_sets)
        return [pod for pod in pods if any(runs_on(pod, node) for nodes in self.nodes.values() for node in nodes)]

    @cached_property
    def free_capacity(self) -> dict[str, int]:
        """Return the capacity that the DaemonSets leave free on the smallest node."""
        offered = [allocatable_of(self.fleet, node) for node in next(iter(self.nodes.values()), [])]
        free = Counter({name: min(other.get(name, 0) for other in offered) for amounts in offered for name in amounts})
        for pod in self.daemon_set_pods:
            free.subtract(pod.needs.requests)
        return dict(free)

    @cached_property
    def free_devices(self) -> DeviceInventory:
        """Return the devices that the DaemonSets leave free on the node that has the fewest."""
        nodes = next(iter(self.nodes.values()), [])
        if not nodes:
            return DeviceInventory()
        node = min(nodes, key=lambda candidate: len(candidate.devices))
        free = device_inventory(self.fleet, node)
        for pod in self.daemon_set_pods:
            _, placement = place_devices_for_many(self.fleet, pod, node, self.free_capacity, free, most=1)
            free = placement.inventory
        return free

    @cached_property
    def ports(self) -> frozenset[tuple[str, int]]:
        return frozenset(port for pod in self.daemon_set_pods for port in pod.needs.host_ports)

    @cached_property
    def nodes_per_zone(self) -> Counter[str]:
        """Count the nodes in each zone. The packer adds the nodes that it plans."""
        counts = Counter(node.labels.get(ZONE_LABEL) for node in self.scope.nodes[self.name])
        return Counter({zone: counts[zone_label(self.pool, zone)] for zone in self.nodes})

    def zone_of(self, node: Node) -> str:
        return next((zone for zone in self.nodes if zone_label(self.pool, zone) == node.labels.get(ZONE_LABEL)), "")

    def predict_initialised(self, node: Node) -> Node:
        predicted = next((nodes[0] for nodes in self.nodes.values()), replace(node, taints=()))
        labels = {**predicted.labels, **node.labels}
        return replace(node, labels=labels, taints=predicted.taints, devices=node.devices or predicted.devices)

    def is_initialising(self, node: Node) -> bool:
        """Return whether the node lacks a label or resource that the group's nodes get, or has a taint they lose."""
        rules, keys = self.scope.owner.spec.autoscaling, {taint["key"] for taint in persistent_taints(node)}
        known = {taint["key"] for nodes in self.nodes.values() for taint in nodes[0].taints}
        labels = [marks.CAPACITY_TYPE, *(rules.node_labels if rules else ())]
        resources = [name for name, amount in rules.node_resources.items() if amount] if rules else []
        lacks = any(key not in node.labels for key in labels) or not all(map(node.allocatable.get, resources))
        return bool(self.nodes) and (lacks or bool(keys - known))


@dataclass(eq=False)
class NodeSource:
    offer: GroupOffer
    zone: str = ""  # If this is empty, the cloud chooses.
    incoming: bool = False  # The nodes are on their way, or another autoscaler buys them, whatever is decided here.
    limits: list[tuple[SupplyLimit, int]] = field(default_factory=list)  # Each has the amount that one node uses.

    @cached_property
    def nodes(self) -> list[Node]:
        """Return every node that the cloud might supply."""
        return [node for zone, nodes in self.offer.nodes.items() if self.zone in ("", zone) for node in nodes]

    @property
    def likely_zone(self) -> str:
        counts = self.offer.nodes_per_zone  # Clouds keep a pool's zones even.
        return self.zone or min(counts, key=counts.__getitem__)

    @property
    def has_known_zone(self) -> bool:
        return bool(self.zone) or len(self.offer.nodes) == 1

    def tightest_limit(self, job: str = "") -> tuple[int, str]:
        """Return how many more nodes the source can supply, and the reason for that limit."""
        return min(
            (0 if job and limit.barred_job == job else max(0, limit.remaining) // per_node, limit.reason)
            for limit, per_node in self.limits
            if per_node
        )

    def nodes_left(self, job: str = "") -> int:
        nodes, _ = self.tightest_limit(job)
        return nodes

    def take(self, nodes: int) -> None:
        for limit, per_node in self.limits:
            limit.remaining -= nodes * per_node


def offers_of(fleet: Fleet, scope: AutoscalingScope) -> list[GroupOffer]:
    children = {child.name: child for child in child_groups_of(scope.owner)}
    groups = {name: group for name, group in scope.groups.items() if group.status.complete or name not in children}
    return [GroupOffer(fleet, scope, name, groups.get(name), children.get(name)) for name in sorted(groups | children)]


def incoming_sources(offer: GroupOffer, starting: Sequence[Node]) -> Iterator[NodeSource]:
    """Yield the nodes that are on their way, by zone. The `starting` nodes have joined but take no pods yet."""
    scope, group = offer.scope, offer.group
    incoming = Counter(offer.zone_of(node) for node in starting)
    for record in scope.open_requests(offer.name):
        incoming[record.zone] += 0 if record.returning else scope.count_unjoined(record)
    if group:
        incoming[""] += scope.incoming_from_others(group)
    if group and not scope.scaled_by_drover and not why_autoscaling_paused(group):
        max_nodes = group.spec.cap_by_gpu_limit(group.max_nodes or 0, offer.gpus)
        incoming[""] += max(0, max_nodes - scope.size(offer.name))
    for zone, nodes in sorted(incoming.items()):
        if nodes:
            yield NodeSource(offer, zone, incoming=True, limits=[(SupplyLimit(nodes), 1)])


def provisionable_sources(scope: AutoscalingScope, offers: Sequence[GroupOffer], now: float) -> Iterator[NodeSource]:
    owner, sizes = scope.owner, {offer.name: scope.size(offer.name) for offer in offers}
    gpu_limits, node_limits = [], []  # All the scope's groups share these.
    if (gpu_limit := owner.spec.gpu_limit) is not None:
        used = sum(scope.total_gpus(offer.name, offer.gpus) for offer in offers if sizes[offer.name])
        gpu_limits.append(SupplyLimit(gpu_limit - used, f"its `gpuLimit` is {gpu_limit}"))
    if owner.status.menu and (max_nodes := owner.spec.max_nodes) is not None:
        node_limits.append(SupplyLimit(max_nodes - sum(sizes.values()), f"its `maxNodes` is {max_nodes}"))
    if not scope.scaled_by_drover:
        node_limits.append(SupplyLimit(0, "its cloud's autoscaler may take it no higher"))
    back_offs = {
        (entry.group, entry.zone): SupplyLimit(entry.spare, f"its last node request failed: {entry.cause}", entry.job)
        for entry in scope.status.back_offs
        if entry.until.timestamp() > now
    }
    for offer in offers:
        group, child = offer.group, offer.child_group
        if owner.status.menu and not child:  # The GPU pool no longer provisions such machines.
            continue
        limits = [(limit, offer.gpus) for limit in gpu_limits] + [(limit, 1) for limit in node_limits]
        if group and not (child and group.max_nodes == child.spec.max_nodes):
            max_nodes = group.max_nodes or 0
            limits.append((SupplyLimit(max_nodes - sizes[offer.name], f"its `maxNodes` is {max_nodes}"), 1))
        elif gpu_limit is None:  # Only an edit with kubectl can have removed it.
            limits.append((SupplyLimit(0, "it has no `gpuLimit`"), 1))
        if paused := why_autoscaling_paused(owner, *filter(None, [group])):
            limits = [(SupplyLimit(0, paused[0].lower() + paused[1:]), 1)]
        zones = child.zones if child else offer.pool.zones
        for zone in ["", *(zones if conventions_of(owner.status.provider).can_choose_zone and len(zones) > 1 else ())]:
            keys = {(offer.name, ""), (offer.name, zone), (child.multi_zone_group if child else "", "")}
            yield NodeSource(offer, zone, limits=[*limits, *((back_offs[key], 1) for key in keys if key in back_offs)])
