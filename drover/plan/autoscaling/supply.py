"""Where one more node can come from: those that are on their way already, and those that can be bought."""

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
from drover.plan.autoscaling.gpu_pools import ChildGroup, child_groups_of
from drover.plan.autoscaling.node_templates import (
    ZONE_LABEL,
    observe_template,
    pool_fingerprint,
    predict_nodes,
    zone_label,
)
from drover.plan.autoscaling.scopes import AutoscalingScope, why_autoscaling_paused
from drover.plan.scheduling.device_allocation import DeviceInventory
from drover.plan.scheduling.device_capacity import allocatable_of, device_inventory, place_devices_for_many
from drover.plan.scheduling.predicates import persistent_taints, pod_selects_node, untolerated_taints

_UNKNOWN_PRICE = 1e6


@dataclass(eq=False)
class SupplyLimit:
    remaining: int
    reason: str = ""  # why there is no more
    barred_job: str = ""


@dataclass(eq=False)
class GroupOffer:
    """The new nodes of one group, which for a GPU pool's part may not exist yet."""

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
        """What is reserved is paid for whether it is used or not."""
        machines = [self.child_group.machine_type] if self.child_group else self.pool.machine_types
        capacity = self.child_group.capacity if self.child_group else self.pool.spec.capacity_type
        if capacity.is_reserved:
            return 0
        price = machines[0].price(capacity) if machines else None
        return _UNKNOWN_PRICE if price is None else price

    @cached_property
    def template(self) -> NodeTemplate | None:
        """What its nodes are like, or were when it last had any."""
        estate, group, pool = self.scope, self.group, self.pool
        seen = estate.status.likenesses.get(self.name)
        seen = seen if seen and seen.of == pool_fingerprint(pool) else None
        return (group and observe_template(group, estate.nodes[self.name])) or seen

    @cached_property
    def nodes(self) -> dict[str, list[Node]]:
        """By zone."""
        estate, group, pool, seen = self.scope, self.group, self.pool, self.template
        taints = group.status.taints if group else pool.spec.taints
        return predict_nodes(
            self.fleet, pool, (group or estate.owner).status.provider, taints, seen, estate.owner.spec.autoscaling
        )

    @cached_property
    def daemon_set_pods(self) -> list[Pod]:
        nodes = [node for each in self.nodes.values() for node in each]
        pods = (daemon_set.pod for daemon_set in self.fleet.daemon_sets)
        return [
            pod
            for pod in pods
            if any(pod_selects_node(pod, it) and not untolerated_taints(pod, it.taints) for it in nodes)
        ]

    @cached_property
    def free_capacity(self) -> dict[str, int]:
        """On the smallest, beside its DaemonSets' pods."""
        offered = [allocatable_of(self.fleet, node) for node in next(iter(self.nodes.values()), [])]
        room = Counter({name: min(other.get(name, 0) for other in offered) for amounts in offered for name in amounts})
        for pod in self.daemon_set_pods:
            room.subtract(pod.needs.requests)
        return dict(room)

    @cached_property
    def free_devices(self) -> DeviceInventory:
        """The devices of the node that has the fewest, beside those that its DaemonSets' pods claim."""
        nodes = next(iter(self.nodes.values()), [])
        if not nodes:
            return DeviceInventory()
        node = min(nodes, key=lambda candidate: len(candidate.devices))
        stock = device_inventory(self.fleet, node)
        for pod in self.daemon_set_pods:
            stock = place_devices_for_many(self.fleet, pod, node, self.free_capacity, stock, most=1)[1].inventory
        return stock

    @cached_property
    def ports(self) -> frozenset[tuple[str, int]]:
        return frozenset(port for pod in self.daemon_set_pods for port in pod.needs.host_ports)

    @cached_property
    def nodes_per_zone(self) -> Counter[str]:
        """How many nodes each zone has, and will have."""
        there = Counter(node.labels.get(ZONE_LABEL) for node in self.scope.nodes[self.name])
        return Counter({zone: there[zone_label(self.pool, zone)] for zone in self.nodes})

    def zone_of(self, node: Node) -> str:
        return next((zone for zone in self.nodes if zone_label(self.pool, zone) == node.labels.get(ZONE_LABEL)), "")

    def predict_initialised(self, node: Node) -> Node:
        model = next((each[0] for each in self.nodes.values()), replace(node, taints=()))
        return replace(
            node, labels={**model.labels, **node.labels}, taints=model.taints, devices=node.devices or model.devices
        )

    def is_initialising(self, node: Node) -> bool:
        """Whether it has yet to get something that the group's nodes have, or to lose a taint that they do not."""
        rules, keys = self.scope.owner.spec.autoscaling, {taint["key"] for taint in persistent_taints(node)}
        known = {taint["key"] for each in self.nodes.values() for taint in each[0].taints}
        labels = [marks.CAPACITY_TYPE, *(rules.node_labels if rules else ())]
        resources = [name for name, amount in rules.node_resources.items() if amount] if rules else []
        lacks = any(key not in node.labels for key in labels) or not all(map(node.allocatable.get, resources))
        return bool(self.nodes) and (lacks or bool(keys - known))


@dataclass(eq=False)
class NodeSource:
    offer: GroupOffer
    zone: str = ""  # if none, the cloud chooses
    incoming: bool = False  # its nodes come, or are another autoscaler's to buy, whatever is decided here
    limits: list[tuple[SupplyLimit, int]] = field(default_factory=list)  # each with what one node takes of it

    @cached_property
    def nodes(self) -> list[Node]:
        """Any of these may come."""
        return [node for zone, each in self.offer.nodes.items() if self.zone in ("", zone) for node in each]

    @property
    def likely_zone(self) -> str:
        """Clouds keep a pool's zones even."""
        spread = self.offer.nodes_per_zone
        return self.zone or min(spread, key=spread.__getitem__)

    @property
    def has_known_zone(self) -> bool:
        return bool(self.zone) or len(self.offer.nodes) == 1

    def tightest_limit(self, job: str = "") -> tuple[int, str]:
        """How many more nodes it has, and what says so."""
        return min(
            (0 if job and limit.barred_job == job else max(0, limit.remaining) // each, limit.reason)
            for limit, each in self.limits
            if each
        )


def offers_of(fleet: Fleet, estate: AutoscalingScope) -> list[GroupOffer]:
    parts = {part.name: part for part in child_groups_of(estate.owner)}
    groups = {name: group for name, group in estate.groups.items() if group.status.complete or name not in parts}
    return [GroupOffer(fleet, estate, name, groups.get(name), parts.get(name)) for name in sorted({*groups, *parts})]


def incoming_sources(offer: GroupOffer, starting: Sequence[Node]) -> Iterator[NodeSource]:
    """`starting` have joined, and take no pods yet."""
    estate, group = offer.scope, offer.group
    coming = Counter(offer.zone_of(node) for node in starting)
    for purchase in estate.status.purchases:
        if purchase.group == offer.name and not purchase.returning:
            coming[purchase.zone] += estate.count_unjoined(purchase)
    if group:
        coming[""] += estate.incoming_from_others(group)
    if group and not estate.scaled_by_drover and not why_autoscaling_paused(group):
        most = group.spec.cap_by_gpu_limit(group.max_nodes or 0, offer.gpus)
        coming[""] += max(0, most - estate.size(offer.name))
    for zone, nodes in sorted(coming.items()):
        if nodes:
            yield NodeSource(offer, zone, incoming=True, limits=[(SupplyLimit(nodes), 1)])


def provisionable_sources(estate: AutoscalingScope, offers: Sequence[GroupOffer], now: float) -> Iterator[NodeSource]:
    owner, sizes = estate.owner, {offer.name: estate.size(offer.name) for offer in offers}
    shared: list[tuple[SupplyLimit, bool]] = []  # and whether it counts GPUs
    if (limit := owner.spec.gpu_limit) is not None:
        used = sum(estate.total_gpus(offer.name, offer.gpus) for offer in offers if sizes[offer.name])
        shared.append((SupplyLimit(limit - used, f"its `gpuLimit` is {limit}"), True))
    if owner.status.menu and (most := owner.spec.max_nodes) is not None:
        shared.append((SupplyLimit(most - sum(sizes.values()), f"its `maxNodes` is {most}"), False))
    if not estate.scaled_by_drover:
        shared.append((SupplyLimit(0, "its cloud's autoscaler may take it no higher"), False))
    pauses = {
        (each.group, each.zone): SupplyLimit(each.spare, f"its last purchase failed: {each.cause}", each.job)
        for each in estate.status.back_offs
        if each.until.timestamp() > now
    }
    for offer in offers:
        if owner.status.menu and not offer.child_group:  # the pool no longer buys such machines
            continue
        limits = [(limit, offer.gpus if by_gpu else 1) for limit, by_gpu in shared]
        if offer.group and not (offer.child_group and offer.group.max_nodes == offer.child_group.spec.max_nodes):
            most = offer.group.max_nodes or 0
            limits.append((SupplyLimit(most - sizes[offer.name], f"its `maxNodes` is {most}"), 1))
        elif owner.spec.gpu_limit is None:  # which only kubectl can have taken out
            limits.append((SupplyLimit(0, "it has no `gpuLimit`"), 1))
        if paused := why_autoscaling_paused(owner, *filter(None, [offer.group])):
            limits = [(SupplyLimit(0, paused[0].lower() + paused[1:]), 1)]
        zones = offer.child_group.zones if offer.child_group else offer.pool.zones
        for zone in ["", *(zones if conventions_of(owner.status.provider).can_choose_zone and len(zones) > 1 else ())]:
            places = {
                (offer.name, ""),
                (offer.name, zone),
                (offer.child_group.multi_zone_group if offer.child_group else "", ""),
            }
            yield NodeSource(offer, zone, limits=[*limits, *((pauses[each], 1) for each in places if each in pauses)])
