"""The cluster as numbers: a node is an index, and capacity is a vector. Nothing here changes during a search."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add, le, sub

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Resources, gpu_resources
from drover.model.common.enums import Allow, GroupKind
from drover.model.defrag.plan import DOWNTIME
from drover.model.drain.plan import Blocker, Method
from drover.plan.autoscaling.pending_pods import owner_or_pod_uid, pod_rules
from drover.plan.defrag.effort import Effort
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.mobility import Mobility, Verdict, why_node_keeps_pods
from drover.plan.defrag.simulation import MoveSimulator
from drover.plan.jobs.blockers import node_budget_blocker
from drover.plan.scheduling.device_capacity import allocatable_of, needs_devices

Vector = tuple[int, ...]  # GPUs of every kind come first, and then each resource that some pod requests.
NOWHERE = -1  # the source of a Pending pod, and the destination of a pod that is only evicted


def plus(one: Vector, other: Vector) -> Vector:
    return tuple(map(add, one, other))


def minus(one: Vector, other: Vector) -> Vector:
    return tuple(map(sub, one, other))


def fits(need: Vector, room: Vector) -> bool:
    return all(map(le, need, room))


@dataclass(eq=False)
class Item:
    """A pod that may move, or a Pending pod."""

    pod: Pod
    need: Vector
    source: int
    kind: int  # Items of one kind suit the same nodes, if capacity and other pods are ignored.
    shape: Hashable  # Items of one shape are interchangeable.
    related: bool  # whether it has affinity or spread rules, or those of other pods may concern it
    uses_devices: bool
    verdict: Verdict | None = None
    cost: int = 0  # the cost of its bundle
    within: frozenset[tuple[str, str]] = frozenset()  # the labels of the zone in which a Pending job is being tried

    @property
    def surges(self) -> bool:
        return self.verdict is not None and self.verdict.move.method is Method.LABEL

    @property
    def is_evicted(self) -> bool:
        return self.verdict is not None and self.verdict.move.method is Method.EVICT

    @property
    def together(self) -> str:
        return self.verdict.together if self.verdict else ""


@dataclass(eq=False)
class Bundle:
    """Pods of one node that can only leave it together. Most bundles are one pod."""

    items: list[Item]
    need: Vector
    cost: int  # how many pods are disrupted
    together: str


Way = tuple[Bundle, ...]  # the pods that leave a node to make room on it
_EFFORT = 1_000_000
_JUDGING_A_POD, _CHECKING_A_NODE = 70, 4


class Problem:
    def __init__(self, fleet: Fleet, inputs: DefragInputs) -> None:
        self.fleet, self.inputs = fleet, inputs
        self.effort = Effort(_EFFORT)
        draining = [*inputs.drain.ahead, *(node.name for node in fleet.nodes if node.record.claim)]
        drains = replace(inputs.drain, node="", only=None, ahead=list(dict.fromkeys(draining)))
        self.simulator = MoveSimulator(fleet, drains, self.effort)
        self.booked = self.simulator.arrivals_by_node()  # the pods that other moves and preemptions have room for
        excluded = {*inputs.untouched, *draining}
        usable = (node for node in fleet.nodes if node.name not in excluded and _is_in_service(fleet, node))
        self.nodes = sorted(usable, key=lambda node: node.name)
        self.index = {node.name: number for number, node in enumerate(self.nodes)}
        self.in_scope = [not inputs.groups or fleet.group_name(node) in inputs.groups for node in self.nodes]
        self._resources = sorted({name for pod in fleet.pods for name in pod.needs.requests})
        self._gpu_resources = list(gpu_resources(dict.fromkeys(self._resources, 1)))
        self.residents: list[list[Pod]] = []  # for each node, the running pods that a drain would stop
        self.ending: dict[int, Vector] = {}  # Terminating pods' capacity. A Pending pod can wait for it; a move cannot.
        self.room = [self._read_node(number, node) for number, node in enumerate(self.nodes)]
        self.known_ways: dict[Hashable, list[Way]] = {}
        self._mobility = Mobility(fleet, inputs, self.index)
        self._verdicts: dict[int, dict[str, Verdict]] = {}
        self._bundles: dict[int, list[Bundle]] = {}
        self._kinds: dict[str, int] = {}
        self._related: dict[str, bool] = {}  # by owner
        self._suits: dict[tuple[int, int], bool] = {}

    def _read_node(self, number: int, node: Node) -> Vector:
        pods = [pod for pod in self.fleet.pods_to_drain(node.name) if not pod.finished]
        self.residents.append([pod for pod in pods if pod.live])
        before = self._free_on(node)
        if not (ending := [pod for pod in pods if not pod.live]):
            return before
        self.simulator.remove(ending, node)
        self.ending[number] = minus(after := self._free_on(node), before)
        return after

    def _free_on(self, node: Node) -> Vector:
        return self._vector(self.simulator.free_capacity(node.name), self.simulator.devices.free_gpus(node))

    def _vector(self, resources: Resources, devices: int) -> Vector:
        gpus = devices + sum(max(0, resources.get(name, 0)) for name in self._gpu_resources)
        return gpus, *[max(0, resources.get(name, 0)) for name in self._resources]

    def numbers_of(self, names: Iterable[str]) -> list[int]:
        """Return the numbers of those of the nodes that are in service."""
        return sorted({self.index[name] for name in names if name in self.index})

    def need_of(self, pod: Pod) -> Vector:
        return self._vector(pod.needs.requests, pod.needs.claimed_gpus)

    @cached_property
    def capacities(self) -> list[Vector]:
        return [self._vector(allocatable_of(self.fleet, node), len(node.gpu_devices)) for node in self.nodes]

    @cached_property
    def nodes_by_capacity(self) -> dict[Vector, list[int]]:
        """Group the nodes on which room may be made."""
        found: dict[Vector, list[int]] = {}
        for node, capacity in enumerate(self.capacities):
            if self.in_scope[node]:
                found.setdefault(capacity, []).append(node)
        return found

    @cached_property
    def may_lose_pods(self) -> list[bool]:
        nodes = zip(self.nodes, self.in_scope, strict=True)
        return [in_scope and not why_node_keeps_pods(self.fleet, node) for node, in_scope in nodes]

    @cached_property
    def evictable_gpus(self) -> list[int]:
        """Return at least the GPUs that each node's pods would give up without needing others, by being evicted."""

        def needs_no_node(pod: Pod) -> bool:
            may_end = pod.expendable or Allow.BARE_PODS in self.inputs.allow or bool(self.inputs.drain.jobs)
            return pod.is_helper or (may_end and DOWNTIME in self.inputs.allow)

        return [sum(self.need_of(pod)[0] for pod in pods if needs_no_node(pod)) for pods in self.residents]

    @cached_property
    def gpu_sizes(self) -> list[tuple[int, ...]]:
        """Return the GPUs of each node's pods, largest first, whether or not those pods turn out to be movable."""
        sizes = (filter(None, (self.need_of(pod)[0] for pod in pods)) for pods in self.residents)
        return [tuple(sorted(found, reverse=True)) for found in sizes]

    def item(self, pod: Pod, source: int = NOWHERE, verdict: Verdict | None = None) -> Item:
        needs, need = pod.needs, self.need_of(pod)
        volumes = [(volume.zones, volume.node_affinity) for volume in self.fleet.volumes_of(pod)]
        placement = repr((needs.node_selector, needs.node_affinity, needs.tolerations, volumes))
        kind = self._kinds.setdefault(placement, len(self._kinds))
        if (related := self._related.get(owner := owner_or_pod_uid(pod))) is None:
            related = self._related[owner] = bool(pod_rules(pod) or self.fleet.topology_related_pods(pod))
        uses_devices = needs_devices(self.fleet, pod)
        is_special = related or uses_devices or needs.host_ports or needs.volume_claims
        shape = need, kind, owner if is_special else "", verdict and verdict.move.method
        return Item(pod, need, source, kind, shape, related, uses_devices, verdict)

    def suits(self, item: Item, node: int) -> bool:
        """Return whether the node's labels and taints let the pod run there."""
        if item.within and not item.within <= self.nodes[node].labels.items():
            return False
        if (known := self._suits.get((item.kind, node))) is None:
            self.effort.spent += _CHECKING_A_NODE
            known = self._suits[item.kind, node] = not self.simulator.why_unsuitable(item.pod, self.nodes[node])
        return known

    def verdicts(self, node: int) -> dict[str, Verdict]:
        """Judge the node's pods. That takes long enough to be left until the search considers the node."""
        if node not in self._verdicts:
            self._verdicts[node] = self._mobility.judge(self.nodes[node].name)
            self.effort.limit -= _JUDGING_A_POD * len(self._verdicts[node])  # It is not part of any one search's share.
        return self._verdicts[node]

    def why_over_budget(self, items: Iterable[Item]) -> Blocker | None:
        """A job leaves all its nodes in one restart, so the node budget must let them drain at once."""
        sources: defaultdict[str, set[str]] = defaultdict(set)
        for item in items:
            if item.verdict and (job := item.verdict.job):
                sources[job.name].add(item.pod.node)
                slots = self.inputs.slots.get(self.fleet.group_name(self.nodes[item.source]), 1)
                if blocker := node_budget_blocker(self.fleet, job, sources[job.name], item.pod.node, max(1, slots)):
                    return blocker
        return None

    def bundles(self, node: int) -> list[Bundle]:
        """Return the node's movable pods, largest first. Helper pods serve the pods that stay, and are left alone."""
        if node not in self._bundles:
            verdicts = self.verdicts(node) if self.may_lose_pods[node] and self.residents[node] else {}
            by_key: defaultdict[str, list[Item]] = defaultdict(list)
            for pod in self.residents[node] if verdicts else ():
                if not ((verdict := verdicts[pod.uid]).blocker or pod.is_helper):
                    by_key[verdict.together or pod.uid].append(self.item(pod, node, verdict))
            whole = (_bundle(items) for items in by_key.values() if not self._is_held_back(items[0], verdicts))
            self._bundles[node] = sorted(whole, key=lambda bundle: bundle.need, reverse=True)
        return self._bundles[node]

    def _is_held_back(self, item: Item, verdicts: dict[str, Verdict]) -> bool:
        """Return whether a pod that would stop with this one must not move."""
        return bool(item.together) and any(
            other.blocker and other.together == item.together for other in verdicts.values()
        )


def total(vectors: Iterable[Vector]) -> Vector:
    return tuple(map(sum, zip(*vectors, strict=True)))


def _bundle(items: Sequence[Item]) -> Bundle:
    restarts = max(item.verdict.restarts for item in items if item.verdict)
    for item in items:
        item.cost = max(len(items), restarts)
    return Bundle(list(items), total(item.need for item in items), items[0].cost, items[0].together)


def _is_in_service(fleet: Fleet, node: Node) -> bool:
    record = node.record
    if not node.ready or node.cordoned or node.unreadable or record.holds or record.is_reserved_for_job:
        return False
    return not record.is_kept_by_defrag and fleet.group_kind_of(node) is not GroupKind.MONITORING_ONLY
