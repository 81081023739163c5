"""Reserves capacity for a drain's pods: with a placeholder if a pod cannot run twice, or else with its replacement.

No pod that cannot run twice stops until the others have capacity, so a drain that finds too little can be fully undone.
"""

from collections import defaultdict

from drover.model.cluster.objects import Pod
from drover.model.drain.plan import Method, Move
from drover.model.drain.pod_marks import DetachedMark
from drover.plan.drain import blockers
from drover.plan.drain.actions import AddTolerations, Detach, WaitLimit
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.methods import runs_drover
from drover.plan.drain.placeholders import CapacityReserver
from drover.plan.nodes.fences import fences_passed_by
from drover.plan.scheduling.predicates import untolerated_taints
from drover.plan.scheduling.topology import matches_pod_affinity

RunningMoves = list[tuple[Move, Pod]]


def reserve_capacity(ctx: ReconcileContext, running: RunningMoves) -> set[str]:
    """Return the UIDs of the pods that may stop without waiting for any more capacity."""
    return _Reservations(ctx, running).reserve_all()


class _Reservations:
    def __init__(self, ctx: ReconcileContext, running: RunningMoves) -> None:
        self._ctx = ctx
        self._running = running
        self._detaching_in: set[str] = set()  # namespaces
        self._reserver = CapacityReserver(ctx, ctx.drain.operation, ctx.simulator, closed={ctx.drain.node})

    def reserve_all(self) -> set[str]:
        """Create the placeholders first, because each is pinned to its node. Then start replacements wave by wave."""
        if self._ctx.drain.termination_time is not None:  # no pod can afford to wait for another's capacity
            ordered = sorted(self._running, key=lambda pair: pair[0].method is Method.LABEL)
            return {pod.uid for move, pod in ordered if not move.migrates or self._reserve(move, pod)}
        tiers = {pod.uid: self._tier(move, pod) for move, pod in self._running}
        waves: dict[tuple[int, int], RunningMoves] = defaultdict(list)
        for move, pod in self._running:
            if move.migrates:
                waves[tiers[pod.uid], move.wave if move.method is Method.LABEL else -1].append((move, pod))
        for (tier, _), wave in sorted(waves.items()):
            reserved = [self._reserve(move, pod) for move, pod in wave]
            if not all(reserved):
                return {uid for uid, other in tiers.items() if other < tier}
        return set(tiers)

    def _reserve(self, move: Move, pod: Pod) -> bool:
        if move.method is Method.LABEL:
            return self._start_replacement(move, pod)
        return bool(self._reserver.reserve(pod, move.headcount, move.destination))

    def _tier(self, move: Move, pod: Pod) -> int:
        """Return more than 0 for a pod that can get capacity only after others have moved. They do not wait for it."""
        fleet = self._ctx.fleet
        if move.last and move.method is Method.LABEL and fleet.quotas.where(namespace=pod.namespace):
            return 3 if runs_drover(pod, self._ctx.drain.own_pod) else 2  # it would use up the quota that they need
        others = (other for other_move, other in self._running if other_move.workload != move.workload)
        return int(bool(pod.needs.affinity) and any(matches_pod_affinity(fleet, pod, other) for other in others))

    def _start_replacement(self, move: Move, pod: Pod) -> bool:
        """Detach the pod so that its ReplicaSet starts a replacement. Return True once the replacement is bound."""
        ctx, count = self._ctx, self._ctx.replica_count(move)
        if ctx.has_detached(pod):
            fences = fences_passed_by(ctx.fleet, pod)
            repelled = (new for new in count.pending if not new.handover and untolerated_taints(new, fences))
            ctx.progress.actions += [AddTolerations(new, fences) for new in repelled]
            return count.short_of_bound <= 0
        if not count.workload or ctx.wait_if_refused(pod):
            return False
        under_quota = bool(ctx.fleet.quotas.where(namespace=pod.namespace))
        if under_quota and self._is_creating_in(pod.namespace):  # one at a time, so each dry run sees the one before
            ctx.progress.wait(f"{pod.key} waits for an earlier replacement under its namespace's quota")
            return False
        fit = ctx.simulator.find_nodes(pod, surge=True)
        # Under a cloud's deadline even a Pending replacement is useful, because an autoscaler sees it.
        if not fit.nodes and not pod.detached and ctx.drain.termination_time is None:
            ctx.progress.wait_on_blocker(blockers.no_capacity(pod, fit.failure_reason), WaitLimit.LIMITED)
            return False
        if fit.nodes:
            ctx.simulator.place(pod, move.destination if move.destination in fit.nodes else fit.nodes[0], surge=True)
        turns = [other.detached.turn for other in count.pods if other.detached]
        mark = DetachedMark(
            operation=ctx.drain.operation,
            template_hash=pod.detached.template_hash if pod.detached else pod.labels[pod.hash_label],
            label=pod.hash_label,
            owner_uid=owner.uid if (owner := count.workload.owner) and count.workload.kind == "ReplicaSet" else "",
            replica_set_uid=pod.detached.replica_set_uid if pod.detached else pod.owner.uid if pod.owner else "",
            headcount=count.refreshed_baseline(),
            turn=max([int(ctx.now * 1000), *turns]) + 1,
        )
        ctx.progress.actions.append(Detach(pod, mark, count.workload, under_quota and not pod.outside_replica_set))
        self._detaching_in.add(pod.namespace)
        return False

    def _is_creating_in(self, namespace: str) -> bool:
        """Tell whether this drain has asked for a replacement in the namespace that does not exist yet."""
        counts = map(self._ctx.replica_count, self._ctx.detached_moves_in(namespace))
        return namespace in self._detaching_in or any(count.short_of_created > 0 for count in counts)
