"""Decides what to buy for the pods that are pending."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from drover.model.autoscaling.payloads import ProvisionItem, ProvisionRequest
from drover.model.clouds.pools import machine_key
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.text import join_some
from drover.model.jobs.moves import JobMovePhase
from drover.plan.autoscaling.bins import Bin, BinIndex
from drover.plan.autoscaling.packing import BinPacker
from drover.plan.autoscaling.pending_pods import PendingDemand, collect_demand, needs_capacity
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service
from drover.plan.autoscaling.supply import (
    GroupOffer,
    NodeSource,
    SupplyLimit,
    incoming_sources,
    offers_of,
    provisionable_sources,
)
from drover.plan.scheduling.device_capacity import allocatable_of

_STOPS_SOON = 120  # seconds: waiting for such a pod's room is quicker than any boot
_STUCK = 60
_LATELY = 60  # a node may have joined so long ago, by clocks that differ, and not be in the cache yet
_UNFILLED_AT_ONCE = 8
_OPEN_AT_ONCE = 200


@dataclass
class ScaleUpDecision:
    requests: list[ProvisionRequest] = field(default_factory=list)
    unschedulable: list[tuple[str, list[Pod]]] = field(default_factory=list)  # why no group can hold these
    pending_by_node: dict[str, list[Pod]] = field(default_factory=dict)  # by node, the pending pods that fit it


def plan_provisioning(fleet: Fleet, estates: Sequence[AutoscalingScope], now: float) -> ScaleUpDecision:
    pending = fleet.pending_pods if estates else []
    waiting = any(map(needs_capacity, pending))
    short = [
        each for each in estates if each.scaled_by_drover and each.size(each.owner.name) < each.owner.spec.min_nodes
    ]
    planner = _Planner(fleet, estates if waiting else short, now)
    decision = planner.plan(pending if waiting else [])
    if planner.crowded_out:
        other = _Planner(fleet, estates, now, choosy_first=True).plan(pending)
        return min(decision, other, key=lambda each: sum(len(pods) for _, pods in each.unschedulable))
    return decision


class _Planner:
    def __init__(
        self, fleet: Fleet, estates: Sequence[AutoscalingScope], now: float, *, choosy_first: bool = False
    ) -> None:
        self._fleet, self._estates, self._now, self._choosy_first = fleet, estates, now, choosy_first
        self.crowded_out = False  # pods that could have gone elsewhere may have used up the only group of others
        self._decision = ScaleUpDecision()
        self._offers: list[GroupOffer] = []
        self._sources: list[NodeSource] = []
        for estate in estates:
            offers = offers_of(fleet, estate)
            self._offers += offers
            self._sources += provisionable_sources(estate, offers, now)
        self._loose: Counter[NodeSource] = Counter()
        self._for_whom: defaultdict[NodeSource, list[Pod]] = defaultdict(list)
        self._ordered: Counter[str] = Counter()  # by group

    def plan(self, pending: list[Pod]) -> ScaleUpDecision:
        self._reach_minimums()
        if pending:
            self._pack(pending)
        for source, nodes in self._loose.items():
            pods = [pod.key for pod in self._for_whom[source][:3]]
            why = f"For {join_some(pods, 3, total=len(self._for_whom[source]))}" if pods else "To reach its `minNodes`"
            self._order({source: nodes}, why)
        return self._decision

    def _reach_minimums(self) -> None:
        for source in list(self._sources):
            offer = source.offer
            if offer.group and not (source.zone or offer.child_group) and offer.scope.scaled_by_drover:
                nodes = min(offer.group.spec.min_nodes - offer.scope.size(offer.name), source.tightest_limit()[0])
                if nodes > 0:
                    self._loose[source] = nodes
                    self._sources.append(NodeSource(offer, incoming=True, limits=[(SupplyLimit(nodes), 1)]))
                    for limit, each in source.limits:
                        limit.remaining -= nodes * each

    def _pack(self, pending: list[Pod]) -> None:
        decision, room = self._decision, _Room(self._fleet, self._now)
        statuses = [estate.status for estate in self._estates]
        futile = {key for it in statuses for key, until in it.futile.items() if until.timestamp() > self._now}
        wants = collect_demand(self._fleet, pending, room.repelling, futile, self._now)
        decision.unschedulable += wants.unschedulable.items()
        returning = {each.job for it in statuses for each in it.purchases if each.returning} - {""}
        packing = self._packing(wants, room)
        if self._choosy_first:
            wants.demands.sort(key=lambda it: (-it.shapes[0].pod.needs.priority, len(packing.groups_for(it))))
        widest: dict[str, int] = {}  # by group, the most groups that a demand which took from it could choose among
        for demand in wants.demands:
            if demand.job in returning:
                continue
            packed = packing.pack(demand)
            choices = packing.groups_for(demand) if packed.new_nodes or packed.unplaced else set()
            for name in {source.offer.name for source in packed.new_nodes}:
                widest[name] = max(widest.get(name, 0), len(choices))
            if packed.unplaced:
                self.crowded_out |= any(widest.get(name, 0) > len(choices) for name in choices)
                decision.unschedulable.append((packed.why, packed.unplaced))
            bought = Counter(source for source in packed.new_nodes if not source.incoming)
            together = bool(demand.job) and bought.total() > 1
            for bin, pods in packed.placements:
                if not bin.source:
                    decision.pending_by_node.setdefault(bin.node.name, []).extend(pods)
                elif not together:
                    self._for_whom[bin.source] += pods
            if together:
                self._order(bought, f"For {demand.job}", demand.job)
            else:
                self._loose += bought

    def _packing(self, wants: PendingDemand, room: "_Room") -> BinPacker:
        shapes = [shape for demand in wants.demands for shape in demand.shapes]
        bins, coming = BinIndex(shapes), set()
        for offer in self._offers:
            starting = [node for node in offer.scope.nodes[offer.name] if self._is_starting(offer, node, room)]
            coming |= {node.name for node in starting}
            # Pods can come in the moment before its checks hold it. And one that serves may never be finished: as a
            # bin it shows up as futile, where as a promise it would be released and bought again without end.
            here = {it.name for it in starting if room.work_on(it) or (offer.group and is_in_service(offer.group, it))}
            self._sources += incoming_sources(offer, [node for node in starting if node.name not in here])
            for node in (it for it in starting if it.name in here):
                free = Counter(offer.free_capacity)
                for pod in room.work_on(node):
                    free.subtract(pod.needs.requests)
                bins.add(
                    Bin(offer.predict_initialised(node), dict(free), offer.ports.union(room.ports.get(node.name, ())))
                )
        parked = (each.move for each in self._fleet.job_records if each.move and each.move.phase is JobMovePhase.PARKED)
        closed = coming | {rank.destination for move in parked for rank in move.ranks}
        for node in self._fleet.nodes:
            if node.ready and not (node.cordoned or node.record.holds or node.record.claim or node.name in closed):
                bins.add(Bin(node, room.free(node), frozenset(room.ports.get(node.name, ()))))
        needs = [shape.pod.needs for shape in shapes]
        social = bool(room.repelling) or any(each.affinity or each.anti_affinity or each.spread for each in needs)
        return BinPacker(self._fleet, bins, self._sources, room.gone, social=social)

    def _is_starting(self, offer: GroupOffer, node: Node, room: "_Room") -> bool:
        """A node that is Ready long before its GPUs are is one of them."""
        if not (offer.group and offer.scope.is_new(node, self._now)):
            return False
        if not is_in_service(offer.group, node):
            has_served = any(pod.gpus for pod in room.work_on(node)) and not node.record.holds
            return not has_served or node.name in offer.scope.provisioning_nodes
        return not room.work_on(node) and offer.is_initialising(node)

    def _order(self, nodes: dict[NodeSource, int], why: str, job: str = "") -> None:
        """What has to wait is left for a later decision, and buys nothing elsewhere meanwhile."""
        offers = [source.offer for source in nodes]
        if all(map(self._may_order, offers)):
            self._ordered.update(offer.name for offer in offers)
            lots = [self._lot(source, number) for source, number in nodes.items()]
            timeout = max(offer.scope.timing.ready_within for offer in offers)
            self._decision.requests.append(ProvisionRequest(lots=lots, job=job, why=why, timeout=timeout))

    def _lot(self, source: NodeSource, nodes: int) -> ProvisionItem:
        offer, estate, since = source.offer, source.offer.scope, self._now // _LATELY * _LATELY - _LATELY
        recent = [machine_key(node.provider_id) for node in estate.nodes[offer.name] if node.created >= since]
        coming = [key for each in estate.status.purchases if each.group == offer.name for key in each.machines or ()]
        return ProvisionItem(
            owner=estate.owner.name,
            group=offer.name,
            zone=source.zone,
            nodes=nodes,
            size=estate.size(offer.name) + nodes,
            counted_since=since,
            counted=sorted({*recent, *coming}),
            spec=None if offer.group else offer.pool.spec,
        )

    def _may_order(self, offer: GroupOffer) -> bool:
        purchases = offer.scope.status.purchases
        unfilled = self._ordered[offer.name] + sum(it.group == offer.name and it.machines is None for it in purchases)
        if not offer.group:  # its group is made once
            return not unfilled
        return (
            unfilled < _UNFILLED_AT_ONCE
            and len(purchases) < _OPEN_AT_ONCE
            and not offer.scope.is_locked_by_other(offer.group)
        )


class _Room:
    """What the pods that have a node take of it, from one pass over them."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet = fleet
        self.repelling: list[Pod] = []
        self.gone: set[str] = set()
        self.ports: dict[str, set[tuple[str, int]]] = {}
        self._pods: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in fleet.pods:
            node = pod.node or pod.nominated_node or (promised.node if (promised := pod.reservation) else "")
            if not node or pod.finished:
                continue
            if pod.stop_by is not None and now - _STUCK < pod.stop_by < now + _STOPS_SOON:
                self.gone.add(pod.uid)
                continue
            self._pods[node].append(pod)
            if pod.needs.anti_affinity:
                self.repelling.append(pod)
            if pod.needs.host_ports:
                self.ports.setdefault(node, set()).update(pod.needs.host_ports)

    def work_on(self, node: Node) -> list[Pod]:
        return [pod for pod in self._pods.get(node.name, ()) if not (pod.stay_reason or pod.validation)]

    def free(self, node: Node) -> dict[str, int]:
        free = dict(allocatable_of(self._fleet, node))
        for pod in self._pods.get(node.name, ()):
            for name, amount in pod.needs.requests.items():
                free[name] = free.get(name, 0) - amount
        return free
