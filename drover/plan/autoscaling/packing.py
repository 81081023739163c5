"""Packs pending pods, largest first: onto existing nodes, then onto incoming nodes, and then onto new nodes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term
from drover.model.common.text import pluralise
from drover.plan.autoscaling import unschedulable_reasons as reasons
from drover.plan.autoscaling.bins import Bin, BinIndex, how_many_fit
from drover.plan.autoscaling.node_templates import with_name
from drover.plan.autoscaling.pending_pods import PodDemand, PodShape, pod_rules
from drover.plan.autoscaling.supply import NodeSource
from drover.plan.scheduling import device_capacity as devices
from drover.plan.scheduling.topology import spread_domains
from drover.plan.scheduling.topology_counts import TopologyCounts

_MAX_PODS_PER_NODE = 10_000
_Fit = tuple[NodeSource, int]  # A source, and how many pods of a shape one of its nodes holds.


@dataclass
class PackResult:
    placements: list[tuple[Bin, list[Pod]]] = field(default_factory=list)
    new_nodes: list[NodeSource] = field(default_factory=list)  # A source appears once for each new node.
    unplaced: list[Pod] = field(default_factory=list)
    why: str = ""


@dataclass
class _ShapeTask:
    shape: PodShape
    job: str
    topology: TopologyCounts | None = None
    placed: int = 0

    @property
    def left(self) -> int:
        return len(self.shape.pods) - self.placed


class BinPacker:
    def __init__(
        self, fleet: Fleet, bins: BinIndex, sources: Sequence[NodeSource], stopping: Collection[str], *, has_rules: bool
    ):
        """Take the UIDs of pods that are `stopping`. `has_rules` says whether any pod has a rule about other pods."""
        self._fleet, self._bins, self._stopping, self._has_pod_rules = fleet, bins, stopping, has_rules
        self._sources = sorted(sources, key=_preference)
        self._fits_cache: dict[tuple[int, bool], list[_Fit]] = {}
        self._reasons_cache: dict[tuple[int, bool], dict[str, str]] = {}
        self._planned = Fleet()  # This holds one pod for each shape that has been placed.
        self._planned_nodes: defaultdict[str, list[Node]] = defaultdict(list)  # Where that shape's pods went, by UID.
        self._domains: dict[str, dict[str, str]] = {}
        self._claimed_in: dict[str, Bin] = {}  # Where each named ResourceClaim is to be allocated, by its key.
        self._nodes_added = 0
        self._result = PackResult()
        self._undo: list[Callable[[], object]] = []

    def pack(self, demand: PodDemand) -> PackResult:
        self._result, self._undo = PackResult(), []
        for shape in demand.shapes:
            task = _ShapeTask(shape, demand.job, self._count_topology(shape))
            self._fill_bins(task)
            if task.left:
                self._add_nodes_for_job(task) if demand.job else self._add_nodes(task, self._fits(task))
            if task.left:
                self._result.why = self._why_unplaced(task)
                if demand.job:
                    self._roll_back(0)
                all_pods = [pod for job_shape in demand.shapes for pod in job_shape.pods]
                self._result.unplaced = all_pods if demand.job else shape.pods[task.placed :]
                break
        return self._result

    def groups_for(self, demand: PodDemand) -> set[str]:
        """Return the groups whose new nodes could hold the demand's largest pods, ignoring limits."""
        return {source.offer.name for source, _ in self._fits(_ShapeTask(demand.shapes[0], demand.job))}

    def _fill_bins(self, task: _ShapeTask) -> None:
        while task.left:
            minimum, changed = task.topology and task.topology.spread_minimum, []
            for bin in self._bins.candidates(task.shape):
                if self._place(task, bin):
                    changed.append(bin)
                    if not task.left:
                        break
            for bin in changed:
                self._bins.reindex(bin)
            if not task.topology or task.topology.spread_minimum == minimum:
                return

    def _place(self, task: _ShapeTask, bin: Bin) -> bool:
        """Place as many of the task's pods as fit in the bin, and return whether any did."""
        pod, needs, topology = task.shape.pod, task.shape.pod.needs, task.topology
        fit = how_many_fit(needs.requests, bin.free, 1 if needs.host_ports else task.left)
        if not fit or needs.host_ports & bin.ports:
            return False
        claims = devices.movable_claims(self._fleet, pod)
        if any(self._claimed_in.get(key, bin) is not bin for key in claims):
            return False
        fit, placement = self._fit_devices(pod, bin, fit)
        if fit and topology:
            most, fit = fit, 0
            while fit < most and not reasons.topology_conflict(topology, bin.node, bin.source):
                topology.add(bin.node)
                fit += 1
            if fit:
                _, placement = self._fit_devices(pod, bin, fit)
        if not fit:
            return False
        before, planned_nodes = (bin.free, bin.ports, bin.free_devices, self._claimed_in), self._planned_nodes[pod.uid]
        taken = placement.requests if placement else {name: amount * fit for name, amount in needs.requests.items()}
        bin.free = bin.free | {name: bin.free.get(name, 0) - amount for name, amount in taken.items()}
        bin.ports |= needs.host_ports
        bin.free_devices = placement.inventory if placement else bin.free_devices
        self._claimed_in = self._claimed_in | dict.fromkeys(claims, bin)
        self._result.placements.append((bin, task.shape.pods[task.placed : task.placed + fit]))
        task.placed += fit
        planned_nodes += [bin.node] * fit if self._has_pod_rules else []

        def undo() -> None:
            bin.free, bin.ports, bin.free_devices, self._claimed_in = before
            self._bins.reindex(bin)
            self._result.placements.pop()
            task.placed -= fit
            del planned_nodes[-fit:]

        self._undo.append(undo)
        return True

    def _fit_devices(self, pod: Pod, bin: Bin, most: int) -> tuple[int, devices.DevicePlacement | None]:
        """Return how many of `most` such pods find their devices in the bin, and what they take if they need any."""
        if not devices.needs_devices(self._fleet, pod):
            return most, None
        free = bin.free_devices or (bin.source and bin.source.offer.free_devices)
        free = free or devices.device_inventory(self._fleet, bin.node, self._stopping)
        return devices.place_devices_for_many(self._fleet, pod, bin.node, bin.free, free, most)

    def _add_nodes(self, task: _ShapeTask, fits: Sequence[_Fit]) -> None:
        """Add nodes one at a time, incoming ones first, each from the source that makes the remaining pods cheapest."""
        for incoming in (True, False):
            by_size: defaultdict[int, list[NodeSource]] = defaultdict(list)
            for source, pods_per_node in fits:
                if source.incoming is incoming and source.nodes_left(task.job):
                    by_size[pods_per_node].append(source)
            while task.left and (best := self._cheapest(task, by_size)):
                minimum = task.topology and task.topology.spread_minimum
                self._add_node(task, best)
                if task.topology and task.topology.spread_minimum != minimum:
                    self._fill_bins(task)

    def _cheapest(self, task: _ShapeTask, by_size: dict[int, list[NodeSource]]) -> NodeSource | None:
        best = {}  # The cheapest usable source of each size.
        for size, sources in by_size.items():
            usable = (source for source in sources if source.nodes_left(task.job) and not self._conflict(task, source))
            if first := next(usable, None):
                best[size] = first

        def cost(size: int) -> tuple[float, int, int]:
            full, rest = divmod(task.left, size)
            endings = [(ceil(rest / other) * best[other].offer.price, ceil(rest / other)) for other in best]
            price, nodes = min(endings) if full else (best[size].offer.price, 1)
            return round(full * best[size].offer.price + price, 6), full + nodes, -size if full else size

        return best[min(best, key=cost)] if len(best) > 1 else next(iter(best.values()), None)

    def _add_nodes_for_job(self, task: _ShapeTask) -> None:
        """Give a job's ranks identical machines: apart from incoming nodes, they all come from one source."""
        fits = self._fits(task)
        incoming = [(source, size) for source, size in fits if source.incoming]
        if not self._add_from_one_source(task, incoming):
            self._add_nodes(task, incoming)
            self._add_from_one_source(task, [(source, size) for source, size in fits if not source.incoming])

    def _add_from_one_source(self, task: _ShapeTask, fits: Sequence[_Fit]) -> bool:
        needed, checkpoint = {source: ceil(task.left / size) for source, size in fits}, len(self._undo)
        sizes = dict(fits)
        cost = {source: (round(nodes * source.offer.price, 6), nodes) for source, nodes in needed.items()}
        for source in sorted(cost, key=cost.__getitem__):
            if source.nodes_left(task.job) >= needed[source]:
                self._add_nodes(task, [(source, sizes[source])])
                if not task.left:
                    return True
                if len(self._undo) > checkpoint:
                    self._roll_back(checkpoint)
                    task.topology = self._count_topology(task.shape)
        return False

    def _add_node(self, task: _ShapeTask, source: NodeSource) -> None:
        offer, zone = source.offer, source.likely_zone
        bin = Bin(self._next_node(source), offer.free_capacity, offer.ports, source)

        def undo() -> None:
            offer.nodes_per_zone[zone] -= 1
            source.take(-1)
            self._bins.remove(bin)
            self._result.new_nodes.pop()

        offer.nodes_per_zone[zone] += 1
        source.take(1)
        self._nodes_added += 1
        self._result.new_nodes.append(source)
        self._undo.append(undo)
        self._place(task, bin)
        self._bins.add(bin)

    def _next_node(self, source: NodeSource) -> Node:
        if not self._has_pod_rules:  # Only rules about other pods need the node to have a name and a zone.
            return source.nodes[0]
        return with_name(source.offer.nodes[source.likely_zone][0], f"(new node {self._nodes_added})")

    def _conflict(self, task: _ShapeTask, source: NodeSource) -> str:
        if placed := [key for key in devices.movable_claims(self._fleet, task.shape.pod) if key in self._claimed_in]:
            return f"the pods that share ResourceClaim {placed[0]} must all fit on one node"
        return reasons.topology_conflict(task.topology, self._next_node(source), source) if task.topology else ""

    def _roll_back(self, checkpoint: int) -> None:
        while len(self._undo) > checkpoint:
            self._undo.pop()()

    def _fits(self, task: _ShapeTask) -> list[_Fit]:
        """Return each source whose nodes could hold the shape, with the cheapest node first."""
        shape, key = task.shape, (task.shape.fit_class, bool(task.job))
        if key not in self._fits_cache:
            self._fits_cache[key], needs = [], shape.pod.needs
            for source in self._sources:
                if not reasons.find_misfit(shape, source, of_a_job=bool(task.job)).why:
                    empty = Bin(source.nodes[0], source.offer.free_capacity, source=source)
                    most = how_many_fit(needs.requests, empty.free, 1 if needs.host_ports else _MAX_PODS_PER_NODE)
                    size, _ = self._fit_devices(shape.pod, empty, most)
                    self._fits_cache[key].append((source, size))
        one_per_node = task.topology and task.topology.has_self_anti_affinity
        return [(source, 1) for source, _ in self._fits_cache[key]] if one_per_node else self._fits_cache[key]

    def _why_unplaced(self, task: _ShapeTask) -> str:
        key = task.shape.fit_class, bool(task.job)
        if key not in self._reasons_cache:
            self._reasons_cache[key] = reasons.reasons_by_scope(task.shape, self._sources, of_a_job=bool(task.job))
        fits = [(source, size) for source, size in reversed(self._fits(task)) if not source.incoming]
        limits = {source.offer.scope.owner.name: self._why_exhausted(task, source, size) for source, size in fits}
        return reasons.describe_unschedulable(task.job, limits, self._reasons_cache[key])

    def _why_exhausted(self, task: _ShapeTask, source: NodeSource, pods_per_node: int) -> str:
        (left, why), needed = source.tightest_limit(task.job), ceil(task.left / pods_per_node) if task.job else 1
        if left < needed:
            return f"the job needs {pluralise(needed, 'more node')}, and {why}" if task.job else why
        return self._conflict(task, source) or "the pods' rules about each other rule it out"

    def _count_topology(self, shape: PodShape) -> TopologyCounts | None:
        if not self._has_pod_rules:
            return None
        fleet, pod = self._fleet, shape.pod
        self._planned.pods.put(replace(pod, node=""))
        bound = (other for other in fleet.topology_related_pods(pod) if other.node and other.uid not in self._stopping)
        others = [(other, node) for other in bound if not other.finished and (node := fleet.nodes.get(other.node))]
        planned = self._planned.topology_related_pods(pod)
        others += [(other, node) for other in planned for node in self._planned_nodes[other.uid]]
        if not (others or pod_rules(pod)):
            return None
        return TopologyCounts(fleet, pod, others, [self._domains_of(pod, spread) for spread in pod.needs.spread])

    def _domains_of(self, pod: Pod, constraint: Term) -> dict[str, str]:
        policies = {key: value for key, value in constraint.items() if key.endswith(("Key", "Policy"))}
        needs, keys = pod.needs, [spread["topologyKey"] for spread in pod.needs.spread]
        key = repr((policies, keys, needs.node_selector, needs.node_affinity, needs.tolerations))
        if key not in self._domains:
            self._domains[key] = spread_domains(pod, constraint, self._fleet.nodes)
        return self._domains[key]


def _preference(source: NodeSource) -> tuple[float, int, bool, str]:
    """Order sources by price and size. The cloud finds capacity more easily where it may choose the zone."""
    offer = source.offer
    single_zone = bool(source.zone or (offer.child_group and offer.child_group.multi_zone_group))
    return offer.price, offer.gpus, single_zone, offer.name
