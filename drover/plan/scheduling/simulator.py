"""Predicts where the scheduler can put a pod's replacement. Only the scheduler's own binding confirms a prediction."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Resources, Term, gpu_resources
from drover.model.common.enums import GroupKind
from drover.model.common.marks import OUTGOING_TAINT
from drover.model.common.text import pluralise
from drover.model.jobs.moves import JobMovePhase
from drover.model.nodes.record import Operation
from drover.plan.drain.expendable import expendable_pods_on, preemptible_nodes
from drover.plan.nodes.fences import lasting_fences
from drover.plan.scheduling import predicates, topology
from drover.plan.scheduling.device_capacity import DRA_UNREADABLE, allocatable_of, as_placeholder, has_unknown_claims
from drover.plan.scheduling.device_forecast import DeviceForecast
from drover.plan.scheduling.predicates import TAINTS_WHILE_DRAINING, persistent_taints, untolerated_taints
from drover.plan.scheduling.topology import NodePredicate, PlacedPod, spread_domains

_DRAINED = "being drained"
_ENOUGH_CANDIDATES = 50  # Like the scheduler, stop searching early in a large fleet.


@dataclass
class FitResult:
    nodes: list[str] = field(default_factory=list)  # The tightest fit comes first.
    rejections: Counter[str] = field(default_factory=Counter)

    @property
    def failure_reason(self) -> str:
        reasons = [f"{pluralise(nodes, 'node')}: {why}" for why, nodes in self.rejections.most_common(4)]
        return "; ".join(reasons) or "there is no other node"


class SchedulingSimulator:
    """The fleet as it will be once the pods placed so far have arrived."""

    def __init__(self, fleet: Fleet, closed: Collection[str], ignoring: str = "", job: Operation | None = None) -> None:
        """Simulate the fleet while the `closed` nodes are drained.

        Capacity counts as free if it is reserved by the placeholder with the UID `ignoring`, or for the move `job`.
        """
        self._fleet = fleet
        self._closed = closed
        self._changed: dict[str, Pod | None] = {ignoring: None}
        self._arriving: list[PlacedPod] = []
        self._free: dict[str, Counter[str]] = {}
        self._domains: dict[str, dict[str, str]] = {}
        self._reserved_nodes: set[str] = set()  # These are kept for a stopped job that is waiting for more capacity.
        own = (pod.uid for pod in fleet.marked_pods if pod.reservation and pod.reservation.operation == job)
        self.devices = DeviceForecast(fleet, gone={ignoring, *own})
        self._count_moves_under_way(ignoring, job)
        self._count_stopped_jobs(job)

    def find_nodes(self, pod: Pod, *, surge: bool, only: str | None = None) -> FitResult:
        """Find nodes for the pod's replacement. With `surge`, the old pod still runs when the replacement is placed.

        The capacity of expendable pods counts only if there is no other, because the scheduler preempts only then.
        """
        fit = self._find(pod, surge=surge, only=only)
        if fit.nodes or not (hosts := preemptible_nodes(self._fleet, pod)):
            return fit
        displacing = self._find(pod, surge=surge, only=only, hosts=hosts)
        return displacing if displacing.nodes else fit

    def pods_displaced_from(self, node: str) -> list[Pod]:
        """Return the expendable pods that must leave the node for the pods that have been placed on it."""
        overdrawn, displaced = -self.free_capacity(node), []
        for pod in expendable_pods_on(self._fleet, node) if overdrawn else ():
            if any(pod.needs.requests.get(name) for name in overdrawn):
                overdrawn -= Counter(pod.needs.requests)
                displaced.append(pod)
        return displaced

    def _find(self, pod: Pod, *, surge: bool, only: str | None, hosts: Collection[str] = ()) -> FitResult:
        """Find nodes, counting the capacity of expendable pods as free on `hosts`."""
        pod, fit = _with_hash(pod if surge else as_placeholder(pod)), FitResult()
        if pod.node and not surge and has_unknown_claims(self._fleet, pod):
            return FitResult(rejections=Counter({DRA_UNREADABLE: max(1, len(self._open_nodes))}))
        following = [other for other in self._fleet.dra.pods_sharing_claims(pod) if other.uid not in self._changed]
        rules = self._rules(pod, surge=surge)
        if only is None and (closed := len(self._closed_nodes) - (pod.node in self._closed_nodes)):
            fit.rejections[_DRAINED] = closed
        for node in self._open_nodes if only is None else filter(None, [self._fleet.nodes.get(only)]):
            if node.name == pod.node:
                continue
            leaving = expendable_pods_on(self._fleet, node.name) if node.name in hosts else ()
            why = self.why_unsuitable(pod, node) or self._why_full(pod, node, leaving)
            why = why or self._why_sharers_cannot_fit(pod, following, node)
            if why := why or next((name for name, rule in rules if not rule(node)), ""):
                fit.rejections[why] += 1
                continue
            fit.nodes.append(node.name)
            if len(fit.nodes) == _ENOUGH_CANDIDATES:
                break
        fit.nodes.sort(key=lambda name: self._preference(pod, name, surge=surge))
        return fit

    @cached_property
    def _open_nodes(self) -> list[Node]:
        """Return the nodes that are not being drained. When a whole group is drained, these are few."""
        return [node for node in self._fleet.nodes if node.name not in self._closed]

    @cached_property
    def _closed_nodes(self) -> set[str]:
        return {name for name in self._closed if self._fleet.nodes.get(name)}

    def place(self, pod: Pod, node: str, *, surge: bool) -> None:
        self._changed[pod.uid] = without_hash(pod) if surge else None
        self._arrive(pod if surge else as_placeholder(pod), node, uses_capacity=True)

    def free_capacity(self, node: str) -> Counter[str]:
        if node not in self._free:
            found = self._fleet.nodes.get(node)
            self._free[node] = Counter(allocatable_of(self._fleet, found) if found else {})
            self._free[node].subtract(self._fleet.requested_on(node))
        return self._free[node]

    def why_unsuitable(self, pod: Pod, node: Node) -> str:
        """Return why the pod could not run on the node even if the node had no pods."""
        if node.name in self._closed or node.record.claim:
            return _DRAINED
        if self._fleet.group_kind_of(node) is GroupKind.MONITORING_ONLY:
            return "monitoring-only"
        return "kept for a stopped job" if node.name in self._reserved_nodes else self._why_rejects(pod, node)

    def is_closed_to(self, pod: Pod, node: Node) -> bool:
        """Return whether a pod that runs on the node could not be scheduled there again."""
        return bool(node.name in self._closed or node.record.claim or self._why_rejects(pod, node))

    def monitoring_only_candidates(self, pod: Pod) -> list[str]:
        """Return the monitoring-only nodes that the scheduler could choose. Drover may not fence such nodes."""
        nodes = self._monitoring_only_nodes
        return sorted(node.name for node in nodes if not (self._why_rejects(pod, node) or self._why_full(pod, node)))

    @cached_property
    def _monitoring_only_nodes(self) -> list[Node]:
        fleet = self._fleet
        if all(group.kind is not GroupKind.MONITORING_ONLY for group in fleet.groups):
            return []
        return [node for node in fleet.nodes if fleet.group_kind_of(node) is GroupKind.MONITORING_ONLY]

    def _why_rejects(self, pod: Pod, node: Node) -> str:
        if node.cordoned or node.record.holds:
            return "cordoned"
        if not node.ready:
            return "not Ready"
        if not predicates.pod_selects_node(pod, node):
            return "excluded by the pod's node selector or affinity"
        if taints := untolerated_taints(pod, persistent_taints(node)):
            return f"taint {taints[0]['key']}"
        if node.record.fences and untolerated_taints(pod, lasting_fences(node)):
            return "kept by a defragmentation"
        for volume in self._fleet.volumes_of(pod):
            if not predicates.can_access_volume(node, volume):
                return f"out of reach of volume {volume.name}"
        return ""

    def _why_full(self, pod: Pod, node: Node, leaving: Collection[Pod] = ()) -> str:
        free = self.free_capacity(node.name).copy() if leaving else self.free_capacity(node.name)
        for other in leaving:
            free.update(other.needs.requests)
        if short := insufficient_resource(pod.needs.requests, free):
            return f"too little free {short}"
        if pod.needs.host_ports or pod.needs.volume_claims or pod.ephemeral_claims:
            arriving = [other for other, target in self._arriving if target.name == node.name]
            others = self._fleet.active_pods_on(node.name) + arriving
            if driver := predicates.driver_at_attach_limit(self._fleet, pod, node, others):
                return f"attach limit reached for volumes of {driver}"
            if any(pod.needs.host_ports & other.needs.host_ports for other in others):
                return "the pod's host port is taken"
        return self.devices.why_no_fit(pod, node, free)

    def _why_sharers_cannot_fit(self, pod: Pod, following: list[Pod], node: Node) -> str:
        """Return why the pods that share a claim with this pod could not follow it to the node."""
        if not following:
            return ""
        together = sum((Counter(other.needs.requests) for other in following), Counter(pod.needs.requests))
        is_short = insufficient_resource(together, self.free_capacity(node.name))
        if is_short or any(self._why_rejects(other, node) for other in following):
            return "not enough capacity for all the pods that share its ResourceClaim"
        return ""

    def _preference(self, pod: Pod, node: str, *, surge: bool) -> tuple[bool, int, float, str]:
        """Return a sort key that saves whole GPU nodes for pods that need them, and then prefers the most free CPU."""
        free, found = self.free_capacity(node), self._fleet.nodes.get(node)
        outgoing = found is not None and any(taint["key"] == OUTGOING_TAINT for taint in found.taints)
        spare_gpus = sum(gpu_resources(free).values()) + (self.devices.free_gpus(found) if found else 0)
        return outgoing, spare_gpus if pod.gpus or not surge else 0, -free["cpu"], node

    def _rules(self, pod: Pod, *, surge: bool) -> list[tuple[str, NodePredicate]]:
        fleet, needs = self._fleet, pod.needs
        changed = {**self._changed, pod.uid: without_hash(pod) if surge else None}
        others = list(self._placed_pods(fleet.topology_related_pods(pod), changed))
        rules = [("pod anti-affinity", topology.anti_affinity_rule(fleet, pod, others))]
        if needs.affinity:
            rules.append(("pod affinity", topology.affinity_rule(fleet, pod, others)))
        for constraint in needs.spread:
            rule = topology.spread_rule(pod, constraint, self._domains_of(pod, constraint), others)
            rules.append((f"spread over {constraint['topologyKey']}", rule))
        return rules

    def _domains_of(self, pod: Pod, constraint: Term) -> dict[str, str]:
        needs = pod.needs
        policies = [constraint.get(name) for name in ("topologyKey", "nodeAffinityPolicy", "nodeTaintsPolicy")]
        keys = [term["topologyKey"] for term in needs.spread]
        shape = repr((policies, keys, needs.node_selector, needs.node_affinity, needs.tolerations))
        if shape not in self._domains:
            self._domains[shape] = spread_domains(pod, constraint, map(self._with_drain_taints, self._fleet.nodes))
        return self._domains[shape]

    def _placed_pods(self, pods: Sequence[Pod], changed: dict[str, Pod | None]) -> Iterator[PlacedPod]:
        for listed in pods:
            pod = changed.get(listed.uid, listed)
            if pod and not pod.finished and (node := self._fleet.nodes.get(pod.node)):
                yield pod, node
        yield from self._arrivals_among(pods)

    def _arrivals_among(self, related: Sequence[Pod]) -> Iterable[PlacedPod]:
        """Return at least the arriving pods that replace the `related` ones, or whose moves are under way."""
        return self._arriving

    def _with_drain_taints(self, node: Node) -> Node:
        return replace(node, taints=[*node.taints, *TAINTS_WHILE_DRAINING]) if node.name in self._closed else node

    def _count_moves_under_way(self, ignoring: str, job: Operation | None) -> None:
        for pod in self._fleet.marked_pods:
            if pod.uid == ignoring or (pod.reservation and pod.reservation.operation == job and not pod.finished):
                self._changed[pod.uid] = None
                self.free_capacity(pod.node).update(pod.needs.requests)
            elif pod.reservation and pod.live:
                # For affinity and spread, a placeholder counts as the pod that it reserves capacity for.
                self._changed[pod.reservation.uid] = None
                stands_for = self._fleet.pods.get(pod.reservation.uid) or pod
                self._arrive(as_placeholder(stands_for), pod.reservation.node, uses_capacity=not pod.node)
        for pod in self._fleet.pending_pods:
            if pod.handover and (uid := pod.handover.placeholder_uid) and not self._fleet.pods.get(uid):
                self._arrive(pod, pod.handover.node, uses_capacity=True)
            elif pod.nominated_node:
                self._arrive(pod, pod.nominated_node, uses_capacity=True)

    def _count_stopped_jobs(self, own: Operation | None) -> None:
        """Count the capacity of other stopped jobs as used. It looks free, but a fence reserves it."""
        moves = [record.move for record in self._fleet.job_records if record.move]
        reserved = {pod.reservation.uid for pod in self._fleet.marked_pods if pod.reservation} if moves else set()
        own_ranks = (rank for move in moves if move.mark == own for rank in move.ranks)
        own_nodes = {name for rank in own_ranks for name in (rank.node, rank.destination)}
        for move in moves:
            for rank in move.ranks if move.mark != own else ():
                node = self._fleet.nodes.get(rank.destination or rank.node)
                if node is None or move.mark not in node.record.fences:
                    continue
                if move.phase is JobMovePhase.PARKED and node.name not in own_nodes:
                    self._reserved_nodes.add(node.name)
                old = self._fleet.pods.get(rank.uid)
                if rank.uid not in reserved and not (old and old.node == node.name and not old.finished):
                    self._arrive(move.replacement_pod(rank), node.name, uses_capacity=True)

    def _arrive(self, pod: Pod, name: str, *, uses_capacity: bool) -> None:
        if node := self._fleet.nodes.get(name):
            self._arriving.append((replace(_with_hash(pod), stop_by=None), node))
            if uses_capacity:
                self.free_capacity(name).subtract(self.devices.allocate(pod, node, self.free_capacity(name)))
            else:
                self.devices.record_reserved_claims(pod, node)


def insufficient_resource(requests: Resources, free: Resources) -> str:
    """Return the first resource of which too little is free, preferring a GPU resource, or an empty string."""
    short = {name: amount for name, amount in requests.items() if amount > max(0, free.get(name, 0))}
    return next(iter(gpu_resources(short) or short), "")


def without_hash(pod: Pod) -> Pod:
    return replace(pod, labels={key: value for key, value in pod.labels.items() if key != pod.hash_label})


def _with_hash(pod: Pod) -> Pod:
    return replace(pod, labels={**pod.labels, pod.hash_label: pod.detached.template_hash}) if pod.detached else pod
