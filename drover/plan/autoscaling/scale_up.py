"""Decides which nodes to provision for the pending pods."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from drover.model.autoscaling.payloads import ProvisionItem, ProvisionRequest
from drover.model.clouds.pools import machine_key
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.text import join_some
from drover.model.jobs.moves import JobMovePhase
from drover.plan.autoscaling import supply
from drover.plan.autoscaling.bins import Bin, BinIndex
from drover.plan.autoscaling.packing import BinPacker
from drover.plan.autoscaling.pending_pods import PendingDemand, collect_demand, needs_capacity, pod_rules
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service
from drover.plan.autoscaling.supply import GroupOffer, NodeSource, SupplyLimit
from drover.plan.scheduling.device_capacity import allocatable_of

_STOPS_SOON_SECONDS = 120  # Waiting for a pod that stops this soon is quicker than booting any machine.
_STUCK_SECONDS = 60
_RECENT_SECONDS = 60  # Given clock skew, a node may have joined this long ago and not be in the cache yet.
_MAX_UNFILLED_REQUESTS = 8
_MAX_OPEN_REQUESTS = 200


@dataclass
class ScaleUpDecision:
    requests: list[ProvisionRequest] = field(default_factory=list)
    unschedulable: list[tuple[str, list[Pod]]] = field(default_factory=list)  # Why no group can hold these pods.
    pending_by_node: dict[str, list[Pod]] = field(default_factory=dict)  # The pending pods that fit each node.
    without_room: list[Pod] = field(default_factory=list)  # The pods that fit no existing or incoming node.


def plan_provisioning(
    fleet: Fleet, scopes: Sequence[AutoscalingScope], now: float, ignoring: Collection[str] = ()
) -> ScaleUpDecision:
    """Plan for the pending pods, except those whose UIDs are in `ignoring` or that a defragmentation makes room for."""
    skipped = {*ignoring, *(uid for scope in scopes for uid in scope.pods_awaiting_defrag(now))}
    pending = [pod for pod in fleet.pending_pods if pod.uid not in skipped] if scopes else []
    if not any(map(needs_capacity, pending)):
        small = [scope for scope in scopes if scope.size(scope.owner.name) < scope.owner.spec.min_nodes]
        return _Planner(fleet, [scope for scope in small if scope.scaled_by_drover], now).plan([])
    planner = _Planner(fleet, scopes, now)
    decision = planner.plan(pending)
    if planner.crowded_out:
        retry = _Planner(fleet, scopes, now).plan(pending, constrained_first=True)
        return min(decision, retry, key=lambda option: sum(len(pods) for _, pods in option.unschedulable))
    return decision


class _Planner:
    def __init__(self, fleet: Fleet, scopes: Sequence[AutoscalingScope], now: float) -> None:
        self._fleet, self._scopes, self._now = fleet, scopes, now
        self.crowded_out = False  # Pods that had other options may have used up the only group that other pods fit.
        self._decision = ScaleUpDecision()
        self._offers: list[GroupOffer] = []
        self._sources: list[NodeSource] = []
        for scope in scopes:
            offers = supply.offers_of(fleet, scope)
            self._offers += offers
            self._sources += supply.provisionable_sources(scope, offers, now)
        self._independent_nodes: Counter[NodeSource] = Counter()  # These are not part of a job's all-or-none request.
        self._pods_by_source: defaultdict[NodeSource, list[Pod]] = defaultdict(list)
        self._requests_by_group: Counter[str] = Counter()

    def plan(self, pending: list[Pod], *, constrained_first: bool = False) -> ScaleUpDecision:
        self._reach_minimums()
        if pending:
            self._pack(pending, constrained_first=constrained_first)
        for source, nodes in self._independent_nodes.items():
            pods = self._pods_by_source[source]
            names = join_some([pod.key for pod in pods[:3]], 3, total=len(pods))
            self._request({source: nodes}, f"For {names}" if pods else "To reach its `minNodes`")
        return self._decision

    def _reach_minimums(self) -> None:
        for source in list(self._sources):
            offer = source.offer
            if offer.group and not (source.zone or offer.child_group) and offer.scope.scaled_by_drover:
                nodes = min(offer.group.spec.min_nodes - offer.scope.size(offer.name), source.nodes_left())
                if nodes > 0:
                    self._independent_nodes[source] = nodes
                    self._sources.append(NodeSource(offer, incoming=True, limits=[(SupplyLimit(nodes), 1)]))
                    source.take(nodes)

    def _pack(self, pending: list[Pod], *, constrained_first: bool) -> None:
        decision, usage = self._decision, _NodeUsage(self._fleet, self._now)
        statuses = [scope.status for scope in self._scopes]
        futile = {key for status in statuses for key, until in status.futile.items() if until.timestamp() > self._now}
        wanted = collect_demand(self._fleet, pending, usage.repelling, futile, self._now)
        decision.unschedulable += wanted.unschedulable.items()
        releasing = {record.job for status in statuses for record in status.purchases if record.returning} - {""}
        packer, demands = self._build_packer(wanted, usage), wanted.demands
        if constrained_first:
            demands.sort(key=lambda demand: (-demand.shapes[0].pod.needs.priority, len(packer.groups_for(demand))))
        most_choices: dict[str, int] = {}  # For each group, the most groups that any demand placed in it could use.
        for demand in demands:
            if demand.job in releasing:
                continue
            packed = packer.pack(demand)
            choices = packer.groups_for(demand) if packed.new_nodes or packed.unplaced else set()
            for name in {source.offer.name for source in packed.new_nodes}:
                most_choices[name] = max(most_choices.get(name, 0), len(choices))
            if packed.unplaced:
                self.crowded_out |= any(most_choices.get(name, 0) > len(choices) for name in choices)
                decision.unschedulable.append((packed.why, packed.unplaced))
                decision.without_room += packed.unplaced
            new_nodes = Counter(source for source in packed.new_nodes if not source.incoming)
            all_or_none = bool(demand.job) and new_nodes.total() > 1
            for bin, pods in packed.placements:
                if bin.source and not bin.source.incoming:
                    decision.without_room += pods
                if not bin.source:
                    decision.pending_by_node.setdefault(bin.node.name, []).extend(pods)
                elif not all_or_none:
                    self._pods_by_source[bin.source] += pods
            if all_or_none:
                self._request(new_nodes, f"For {demand.job}", demand.job)
            else:
                self._independent_nodes += new_nodes

    def _build_packer(self, wanted: PendingDemand, usage: "_NodeUsage") -> BinPacker:
        shapes = [shape for demand in wanted.demands for shape in demand.shapes]
        bins, excluded = BinIndex(shapes), set()
        for offer in self._offers:
            incoming = []
            for node in (node for node in offer.scope.nodes[offer.name] if self._is_starting(offer, node, usage)):
                excluded.add(node.name)
                # Pods can be bound just before a node's checks hold it, and a node in service may never finish its
                # set-up. As a bin it is found to be futile; as an incoming node it would be bought again for ever.
                if (pods := usage.workload_pods(node)) or (offer.group and is_in_service(offer.group, node)):
                    free, ports = Counter(offer.free_capacity), offer.ports.union(usage.ports.get(node.name, ()))
                    for pod in pods:
                        free.subtract(pod.needs.requests)
                    bins.add(Bin(offer.predict_initialised(node), dict(free), ports))
                else:
                    incoming.append(node)
            self._sources += supply.incoming_sources(offer, incoming)
        moves = (record.move for record in self._fleet.job_records if record.move)
        excluded |= {rank.destination for move in moves if move.phase is JobMovePhase.PARKED for rank in move.ranks}
        for node in self._fleet.nodes:
            if node.ready and not (node.cordoned or node.record.holds or node.record.claim or node.name in excluded):
                bins.add(Bin(node, usage.free(node), frozenset(usage.ports.get(node.name, ()))))
        rules = bool(usage.repelling) or any(pod_rules(shape.pod) for shape in shapes)
        return BinPacker(self._fleet, bins, self._sources, usage.stopping, has_rules=rules)

    def _is_starting(self, offer: GroupOffer, node: Node, usage: "_NodeUsage") -> bool:
        """Return whether the node is still being set up, which includes being Ready before its GPUs are."""
        if not (offer.group and offer.scope.is_new(node, self._now)):
            return False
        if not is_in_service(offer.group, node):
            has_served = any(pod.gpus for pod in usage.workload_pods(node)) and not node.record.holds
            return not has_served or node.name in offer.scope.provisioning_nodes
        return not usage.workload_pods(node) and offer.is_initialising(node)

    def _request(self, nodes: dict[NodeSource, int], why: str, job: str = "") -> None:
        """Add a request. One that has to wait is left for a later decision, and is not sent to another group."""
        offers = [source.offer for source in nodes]
        if all(map(self._may_request, offers)):
            self._requests_by_group.update(offer.name for offer in offers)
            items = [self._item(source, number) for source, number in nodes.items()]
            timeout = max(offer.scope.timing.ready_within for offer in offers)
            self._decision.requests.append(ProvisionRequest(lots=items, job=job, why=why, timeout=timeout))

    def _item(self, source: NodeSource, nodes: int) -> ProvisionItem:
        offer, scope, since = source.offer, source.offer.scope, (self._now // _RECENT_SECONDS - 1) * _RECENT_SECONDS
        recent = [machine_key(node.provider_id) for node in scope.nodes[offer.name] if node.created >= since]
        incoming = [key for record in scope.open_requests(offer.name) for key in record.machines or ()]
        return ProvisionItem(
            owner=scope.owner.name,
            group=offer.name,
            zone=source.zone,
            nodes=nodes,
            size=scope.size(offer.name) + nodes,
            counted_since=since,
            counted=sorted({*recent, *incoming}),
            spec=None if offer.group else offer.pool.spec,
        )

    def _may_request(self, offer: GroupOffer) -> bool:
        scope, name = offer.scope, offer.name
        unfilled = self._requests_by_group[name] + sum(record.machines is None for record in scope.open_requests(name))
        if not offer.group:  # A child group must be created only once.
            return not unfilled
        within_limits = unfilled < _MAX_UNFILLED_REQUESTS and len(scope.status.purchases) < _MAX_OPEN_REQUESTS
        return within_limits and not scope.is_locked_by_other(offer.group)


def _promised_node(pod: Pod) -> str:
    """Return the node on which a drain or a defragmentation keeps room for a pod that is not bound yet."""
    if pod.handover and not pod.handover.placeholder_uid:
        return pod.handover.node
    return pod.reservation.node if pod.reservation else ""


class _NodeUsage:
    """What the pods that already have a node use of it, collected in one pass over them."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet = fleet
        self.repelling: list[Pod] = []  # The pods that have an anti-affinity.
        self.stopping: set[str] = set()
        self.ports: dict[str, set[tuple[str, int]]] = {}
        self._pods: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in fleet.pods:
            node = pod.node or pod.nominated_node or _promised_node(pod)
            if not node or pod.finished:
                continue
            if pod.stop_by is not None and now - _STUCK_SECONDS < pod.stop_by < now + _STOPS_SOON_SECONDS:
                self.stopping.add(pod.uid)
                continue
            self._pods[node].append(pod)
            if pod.needs.anti_affinity:
                self.repelling.append(pod)
            if pod.needs.host_ports:
                self.ports.setdefault(node, set()).update(pod.needs.host_ports)

    def workload_pods(self, node: Node) -> list[Pod]:
        return [pod for pod in self._pods.get(node.name, ()) if not (pod.stay_reason or pod.validation)]

    def free(self, node: Node) -> dict[str, int]:
        free = dict(allocatable_of(self._fleet, node))
        for pod in self._pods.get(node.name, ()):
            for name, amount in pod.needs.requests.items():
                free[name] = free.get(name, 0) - amount
        return free
