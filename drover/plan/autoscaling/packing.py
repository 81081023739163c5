"""Puts pending pods on nodes, the largest first: on those that exist, on those that are coming, then on new ones."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term
from drover.model.common.text import pluralise
from drover.plan.autoscaling.bins import Bin, BinIndex, how_many_fit
from drover.plan.autoscaling.node_templates import with_name
from drover.plan.autoscaling.pending_pods import PodDemand, PodShape
from drover.plan.autoscaling.supply import NodeSource
from drover.plan.autoscaling.unschedulable_reasons import (
    describe_unschedulable,
    reasons_by_scope,
    topology_conflict,
    why_no_fit,
)
from drover.plan.scheduling.device_capacity import (
    DevicePlacement,
    device_inventory,
    movable_claims,
    needs_devices,
    place_devices_for_many,
)
from drover.plan.scheduling.topology import PlacedPod, spread_domains
from drover.plan.scheduling.topology_counts import TopologyCounts

_MOST_A_NODE = 10_000


@dataclass
class PackResult:
    """What became of one demand."""

    placements: list[tuple[Bin, list[Pod]]] = field(default_factory=list)
    new_nodes: list[NodeSource] = field(default_factory=list)  # once for each new node
    unplaced: list[Pod] = field(default_factory=list)
    why: str = ""


@dataclass
class _Task:
    """One shape, while it is being placed."""

    shape: PodShape
    job: str
    neighbours: TopologyCounts | None = None
    placed: int = 0

    @property
    def left(self) -> int:
        return len(self.shape.pods) - self.placed


class BinPacker:
    def __init__(
        self, fleet: Fleet, bins: BinIndex, sources: Sequence[NodeSource], gone: Collection[str], *, social: bool
    ):
        """`gone` are pods, by UID, that are about to be. Unless it is `social`, no pod has a rule about others."""
        self._fleet, self._bins, self._gone, self._social = fleet, bins, gone, social
        self._sources = sorted(sources, key=lambda it: (it.offer.price, it.offer.gpus, _is_narrow(it), it.offer.name))
        self._fitting: dict[tuple[int, bool], list[tuple[NodeSource, int]]] = {}
        self._refusals: dict[tuple[object, ...], dict[str, str]] = {}
        self._planned = Fleet()  # one pod for each shape that has been placed
        self._places: defaultdict[str, list[Node]] = defaultdict(list)  # of that shape's pods
        self._domains: dict[str, dict[str, str]] = {}
        self._claimed_in: dict[str, Bin] = {}  # where each named claim is to be allocated, by its key
        self._opened = 0
        self._packed = PackResult()
        self._undo: list[Callable[[], object]] = []

    def pack(self, demand: PodDemand) -> PackResult:
        self._packed, self._undo = PackResult(), []
        for shape in demand.shapes:
            task = _Task(shape, demand.job, self._neighbours(shape))
            self._fill(task)
            if task.left:
                self._buy_for_job(task) if demand.job else self._buy(task, self._fits(task))
            if task.left:
                self._packed.why = self._why_not(task)
                if demand.job:
                    self._roll_back(0)
                whole = [pod for each in demand.shapes for pod in each.pods]
                self._packed.unplaced = whole if demand.job else shape.pods[task.placed :]
                break
        return self._packed

    def groups_for(self, demand: PodDemand) -> set[str]:
        """Those whose new nodes could hold its largest pods, limits aside."""
        return {source.offer.name for source, _ in self._fits(_Task(demand.shapes[0], demand.job))}

    def _fill(self, task: _Task) -> None:
        """Uses the room that there is."""
        while task.left:
            slack, changed = task.neighbours and task.neighbours.spread_minimum, []
            for bin in self._bins.candidates(task.shape):
                if self._put(task, bin):
                    changed.append(bin)
                    if not task.left:
                        break
            for bin in changed:
                self._bins.reindex(bin)
            if not task.neighbours or task.neighbours.spread_minimum == slack:
                return

    def _put(self, task: _Task, bin: Bin) -> bool:
        needs, neighbours = task.shape.pod.needs, task.neighbours
        fit = how_many_fit(needs.requests, bin.free, 1 if needs.host_ports else task.left)
        if not fit or needs.host_ports & bin.ports:
            return False
        claims = movable_claims(self._fleet, task.shape.pod)
        if any(self._claimed_in.get(key, bin) is not bin for key in claims):
            return False
        fit, placement = self._with_devices(task.shape.pod, bin, fit)
        if not fit:
            return False
        if neighbours:
            most, fit = fit, 0
            while fit < most and not topology_conflict(neighbours, bin.node, bin.source):
                neighbours.add(bin.node)
                fit += 1
            if not fit:
                return False
            placement = self._with_devices(task.shape.pod, bin, fit)[1]
        stock, claimed_in = bin.free_devices, self._claimed_in
        bin.free_devices, self._claimed_in = (
            placement.inventory if placement else stock,
            claimed_in | dict.fromkeys(claims, bin),
        )
        taken = placement.requests if placement else {name: amount * fit for name, amount in needs.requests.items()}
        free, ports, places = bin.free, bin.ports, self._places[task.shape.pod.uid]
        bin.free = free | {name: free.get(name, 0) - amount for name, amount in taken.items()}
        bin.ports |= needs.host_ports
        self._packed.placements.append((bin, task.shape.pods[task.placed : task.placed + fit]))
        task.placed += fit
        places += [bin.node] * fit if self._social else []

        def take_back() -> None:
            bin.free, bin.ports, bin.free_devices, self._claimed_in = free, ports, stock, claimed_in
            self._bins.reindex(bin)
            self._packed.placements.pop()
            task.placed -= fit
            del places[-fit:]

        self._undo.append(take_back)
        return True

    def _with_devices(self, pod: Pod, bin: Bin, most: int) -> tuple[int, DevicePlacement | None]:
        """Return how many of `most` such pods find their devices there, and what they take if they need any."""
        if not needs_devices(self._fleet, pod):
            return most, None
        stock = bin.free_devices or (
            bin.source.offer.free_devices if bin.source else device_inventory(self._fleet, bin.node, self._gone)
        )
        return place_devices_for_many(self._fleet, pod, bin.node, bin.free, stock, most)

    def _buy(self, task: _Task, fits: Sequence[tuple[NodeSource, int]]) -> None:
        """Node by node, from the source that makes the rest cheapest."""
        for paid in (True, False):
            by_size: defaultdict[int, list[NodeSource]] = defaultdict(list)
            for source, holds in fits:
                if source.incoming is paid and source.tightest_limit(task.job)[0]:
                    by_size[holds].append(source)
            while task.left and (best := self._cheapest(task, by_size)):
                slack = task.neighbours and task.neighbours.spread_minimum
                self._open(task, best)
                if task.neighbours and task.neighbours.spread_minimum != slack:
                    self._fill(task)

    def _cheapest(self, task: _Task, by_size: dict[int, list[NodeSource]]) -> NodeSource | None:
        heads = {}
        for holds, sources in by_size.items():
            if head := next(
                (it for it in sources if it.tightest_limit(task.job)[0] and not self._barred(task, it)), None
            ):
                heads[holds] = head

        def cost(holds: int) -> tuple[float, int, int]:
            full, rest = divmod(task.left, holds)
            ways = [(math.ceil(rest / size) * it.offer.price, math.ceil(rest / size)) for size, it in heads.items()]
            price, nodes = min(ways) if full else (heads[holds].offer.price, 1)
            return round(full * heads[holds].offer.price + price, 6), full + nodes, holds if not full else -holds

        return heads[min(heads, key=cost)] if len(heads) > 1 else next(iter(heads.values()), None)

    def _buy_for_job(self, task: _Task) -> None:
        """Its ranks get like machines: all from one source, beside any that are on their way."""
        fits = self._fits(task)
        coming = [each for each in fits if each[0].incoming]
        if not self._buy_from_one(task, coming):
            self._buy(task, coming)
            self._buy_from_one(task, [each for each in fits if not each[0].incoming])

    def _buy_from_one(self, task: _Task, fits: Sequence[tuple[NodeSource, int]]) -> bool:
        needed = [(math.ceil(task.left / holds), source, holds) for source, holds in fits]
        mark = len(self._undo)
        for nodes, source, holds in sorted(needed, key=lambda it: (round(it[0] * it[1].offer.price, 6), it[0])):
            if source.tightest_limit(task.job)[0] >= nodes:
                self._buy(task, [(source, holds)])
                if not task.left:
                    return True
                if len(self._undo) > mark:
                    self._roll_back(mark)
                    task.neighbours = self._neighbours(task.shape)
        return False

    def _open(self, task: _Task, source: NodeSource) -> None:
        offer, zone = source.offer, source.likely_zone
        bin = Bin(self._next_node(source), offer.free_capacity, offer.ports, source)

        def take(nodes: int) -> None:
            offer.nodes_per_zone[zone] += nodes
            for limit, each in source.limits:
                limit.remaining -= nodes * each

        def give_back() -> None:
            take(-1)
            self._bins.remove(bin)
            self._packed.new_nodes.pop()

        take(1)
        self._opened += 1
        self._packed.new_nodes.append(source)
        self._undo.append(give_back)
        self._put(task, bin)
        self._bins.add(bin)

    def _next_node(self, source: NodeSource) -> Node:
        """Only rules about other pods need it to have a name and a zone."""
        if not self._social:
            return source.nodes[0]
        return with_name(source.offer.nodes[source.likely_zone][0], f"(new node {self._opened})")

    def _barred(self, task: _Task, source: NodeSource) -> str:
        if placed := [key for key in movable_claims(self._fleet, task.shape.pod) if key in self._claimed_in]:
            return f"the pods that share ResourceClaim {placed[0]} must all fit on one node"
        return topology_conflict(task.neighbours, self._next_node(source), source) if task.neighbours else ""

    def _roll_back(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def _fits(self, task: _Task) -> list[tuple[NodeSource, int]]:
        """Each source whose nodes could hold the shape, with how many of its pods; the cheapest node first."""
        shape, key = task.shape, (task.shape.fit_class, bool(task.job))
        if key not in self._fitting:
            requests, most = shape.pod.needs.requests, 1 if shape.pod.needs.host_ports else _MOST_A_NODE
            fitting = (source for source in self._sources if not why_no_fit(shape, source, of_a_job=bool(task.job))[1])
            empty = ((source, Bin(source.nodes[0], source.offer.free_capacity, source=source)) for source in fitting)
            self._fitting[key] = [
                (source, self._with_devices(shape.pod, bin, how_many_fit(requests, bin.free, most))[0])
                for source, bin in empty
            ]
        alone = task.neighbours and task.neighbours.has_self_anti_affinity
        return [(source, 1) for source, _ in self._fitting[key]] if alone else self._fitting[key]

    def _why_not(self, task: _Task) -> str:
        key = task.shape.fit_class, bool(task.job)
        if key not in self._refusals:
            self._refusals[key] = reasons_by_scope(task.shape, self._sources, of_a_job=bool(task.job))
        limits = {
            source.offer.scope.owner.name: self._why_no_more(task, source, holds)
            for source, holds in reversed(self._fits(task))
            if not source.incoming
        }
        return describe_unschedulable(task.job, limits, self._refusals[key])

    def _why_no_more(self, task: _Task, source: NodeSource, holds: int) -> str:
        (left, why), needed = source.tightest_limit(task.job), math.ceil(task.left / holds) if task.job else 1
        if left < needed:
            return f"the job needs {pluralise(needed, 'more node')}, and {why}" if task.job else why
        return self._barred(task, source) or "the pods' rules about each other rule it out"

    def _neighbours(self, shape: PodShape) -> TopologyCounts | None:
        if not self._social:
            return None
        fleet, pod = self._fleet, shape.pod
        self._planned.pods.put(replace(pod, node=""))
        running = (other for other in fleet.topology_related_pods(pod) if other.node and other.uid not in self._gone)
        others = [(it, node) for it in running if not it.finished and (node := fleet.nodes.get(it.node))]
        others += self._planned_near(pod)
        if not (others or pod.needs.affinity or pod.needs.anti_affinity or pod.needs.spread):
            return None
        return TopologyCounts(fleet, pod, others, [self._domains_of(pod, each) for each in pod.needs.spread])

    def _planned_near(self, pod: Pod) -> Iterable[PlacedPod]:
        return ((other, node) for other in self._planned.topology_related_pods(pod) for node in self._places[other.uid])

    def _domains_of(self, pod: Pod, constraint: Term) -> dict[str, str]:
        needs, policies = pod.needs, {key: it for key, it in constraint.items() if key.endswith(("Key", "Policy"))}
        keys = [each["topologyKey"] for each in needs.spread]
        key = repr((policies, keys, needs.node_selector, needs.node_affinity, needs.tolerations))
        if key not in self._domains:
            self._domains[key] = spread_domains(pod, constraint, self._fleet.nodes)
        return self._domains[key]


def _is_narrow(source: NodeSource) -> bool:
    """The cloud finds stock more easily where it may choose the zone."""
    return bool(source.zone or (source.offer.child_group and source.offer.child_group.multi_zone_group))
