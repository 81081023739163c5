"""Takes room for a drain's pods: a placeholder for each that cannot run twice, a replacement for each that can.

No pod that cannot run twice stops before the others have their room, so a drain that finds too little has stopped
nothing that it cannot give back.
"""

from collections import defaultdict

from drover.model.cluster.objects import Pod
from drover.model.drain.plan import DetachedMark, Method, Move
from drover.plan.drain import blockers
from drover.plan.drain.actions import Detach, Wait, WaitLimit
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.methods import runs_drover
from drover.plan.drain.placeholders import CapacityReserver
from drover.plan.scheduling.topology import matches_pod_affinity

RunningMoves = list[tuple[Move, Pod]]


def reserve_capacity(ctx: ReconcileContext, running: RunningMoves) -> set[str]:
    """Returns the pods, by UID, that need wait for no more room before they stop."""
    return _RoomTaker(ctx, running).take()


class _RoomTaker:
    def __init__(self, ctx: ReconcileContext, running: RunningMoves) -> None:
        self._ctx = ctx
        self._running = running
        self._detaching_in: set[str] = set()  # namespaces
        self._reserver = CapacityReserver(ctx, ctx.drain.operation, ctx.simulator, closed={ctx.drain.node})

    def take(self) -> set[str]:
        """Placeholders first, as each is pinned to its node; then the replacements, wave by wave."""
        if self._ctx.drain.termination_time is not None:  # no pod can afford to wait for another's room
            ordered = sorted(self._running, key=lambda each: each[0].method is Method.LABEL)
            return {pod.uid for move, pod in ordered if not move.migrates or self._take(move, pod)}
        lateness = {pod.uid: self._lateness(move, pod) for move, pod in self._running}
        waves: dict[tuple[int, int], RunningMoves] = defaultdict(list)
        for move, pod in self._running:
            if move.migrates:
                waves[lateness[pod.uid], move.wave if move.method is Method.LABEL else -1].append((move, pod))
        for (late, _), wave in sorted(waves.items()):
            taken = [self._take(*each) for each in wave]
            if not all(taken):
                return {uid for uid, other in lateness.items() if other < late}
        return set(lateness)

    def _take(self, move: Move, pod: Pod) -> bool:
        if move.method is Method.LABEL:
            return self._surge(move, pod)
        return bool(self._reserver.reserve(pod, move.headcount, move.destination))

    def _lateness(self, move: Move, pod: Pod) -> int:
        """Above 0 for a pod that can take its room only after others have gone ahead, so none waits for it."""
        fleet = self._ctx.fleet
        if move.last and move.method is Method.LABEL and fleet.quotas.where(namespace=pod.namespace):
            return 3 if runs_drover(pod, self._ctx.drain.own_pod) else 2  # it would sit on the quota that they need
        others = (other for each, other in self._running if each.workload != move.workload)
        return int(bool(pod.needs.affinity) and any(matches_pod_affinity(fleet, pod, other) for other in others))

    def _surge(self, move: Move, pod: Pod) -> bool:
        count = self._ctx.replica_count(move)
        if self._ctx.has_detached(pod):
            return count.short_of_bound <= 0
        if not count.workload or self._ctx.wait_if_refused(pod) or self._waits_for_quota(pod):
            return False
        fit = self._ctx.simulator.find_nodes(pod, surge=True)
        # Under a deadline even a Pending replacement is of use: an autoscaler sees it.
        if not fit.nodes and not pod.detached and self._ctx.drain.termination_time is None:
            self._ctx.progress.waits.append(
                Wait.for_blocker(blockers.no_capacity(pod, fit.failure_reason), WaitLimit.LIMITED)
            )
            return False
        if fit.nodes:
            self._ctx.simulator.place(
                pod, move.destination if move.destination in fit.nodes else fit.nodes[0], surge=True
            )
        turns = [other.detached.turn for other in count.pods if other.detached]
        mark = DetachedMark(
            operation=self._ctx.drain.operation,
            template_hash=pod.detached.template_hash if pod.detached else pod.labels[pod.hash_label],
            label=pod.hash_label,
            owner_uid=above.uid if (above := count.workload.owner) and count.workload.kind == "ReplicaSet" else "",
            replica_set_uid=pod.detached.replica_set_uid if pod.detached else pod.owner.uid if pod.owner else "",
            headcount=count.refreshed_baseline(),
            turn=max([int(self._ctx.now * 1000), *turns]) + 1,
        )
        under_quota = bool(self._ctx.fleet.quotas.where(namespace=pod.namespace)) and not pod.outside_replica_set
        self._ctx.progress.actions.append(Detach(pod, mark, count.workload, check_quota=under_quota))
        self._detaching_in.add(pod.namespace)
        return False

    def _waits_for_quota(self, pod: Pod) -> bool:
        """Under a quota, one replacement is asked for at a time, so that each dry run sees the one before."""
        if not self._ctx.fleet.quotas.where(namespace=pod.namespace):
            return False
        surging = [
            move
            for move in self._ctx.detached_moves_in(pod.namespace)
            if self._ctx.replica_count(move).short_of_created > 0
        ]
        if waits := bool(surging) or pod.namespace in self._detaching_in:
            self._ctx.progress.waits.append(Wait(f"{pod.key} waits its turn under its namespace's quota"))
        return waits
