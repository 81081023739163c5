"""Decides which of a drain's pods may stop now."""

from collections import Counter, defaultdict

from drover.model.cluster.objects import Pod, Workload
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker, Method, Move
from drover.plan.drain.actions import Stop, Wait, WaitLimit
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.image_prepull import MAX_SPARE_NODES, PullTarget
from drover.plan.drain.methods import eviction_fails_job, runs_drover, spans_nodes
from drover.plan.drain.reserve_capacity import RunningMoves
from drover.plan.scheduling.preemption import competing_pods, preemption_victim


def plan_stops(ctx: ReconcileContext, running: RunningMoves, cleared: set[str]) -> None:
    """`cleared` are the pods, by UID, that need wait for no more room."""
    _Stopper(ctx).stop(running, cleared)


def _count_taken_out_no_earlier(pod: Pod, peers: list[Pod]) -> int:
    """Count the pod and the peers that left traffic after it. If too many are down, the later ones serve again."""
    if not pod.cutover:
        return 0
    marks = (peer.cutover for peer in peers if peer.live and peer.out_of_traffic and not peer.outside_replica_set)
    return sum(mark is not None and (mark.since, mark.uid) >= (pod.cutover.since, pod.uid) for mark in marks)


def _turn(move: Move, pod: Pod) -> tuple[bool, bool, bool]:
    """A pod that is only pinned to its node may itself read from a mount that a storage daemon or a helper serves."""
    return move.outlives, pod.is_helper, move.outlives and pod.shares_mounts and not pod.is_helper


class _Stopper:
    def __init__(self, ctx: ReconcileContext) -> None:
        self._ctx = ctx
        self._stopping: Counter[str] = Counter()  # by workload, in this agenda

    def stop(self, running: RunningMoves, cleared: set[str]) -> None:
        todo = self._ctx.progress
        done = {move.uid for move in todo.done}
        unfinished = [move for move in self._ctx.drain.moves if move.uid not in done]
        jobs: dict[str, RunningMoves] = defaultdict(list)
        for move, pod in running:
            if not (self._is_replaced(move, pod) if move.method is Method.LABEL else pod.uid in cleared):
                continue
            if self._goes_after_others(move, pod, unfinished):
                todo.waits.append(Wait(f"{pod.key} goes last"))
            elif move.method is Method.LABEL:
                if not self._ctx.wait_if_refused(pod):
                    self._ctx.stop_when_prepared(self._ctx.checkpoint_status([pod]), Stop([pod]))
            elif move.suspend:
                jobs[move.workload].append((move, pod))
            else:
                self._stop_together([(move, pod)])
        for name, pods in jobs.items():
            if len(pods) == sum(move.workload == name for move, _ in running):
                self._stop_together(pods)

    def _goes_after_others(self, move: Move, pod: Pod, unfinished: list[Move]) -> bool:
        """Those stopped by permission follow the rest, Drover's own pods those, and what they depend on all."""
        if not move.last or self._ctx.fleet.dra.shares_node_bound_claim(
            pod
        ):  # The others could not start before it stops.
            return False
        if move.outlives:
            if any(
                other.is_per_node for other in self._ctx.fleet.pods_to_drain(pod.node)
            ):  # It stays, but is still busy.
                return True
            found = ((other, self._ctx.fleet.pods.get(other.uid)) for other in unfinished)
            return any(
                other_pod and not other_pod.has_left_node and _turn(other, other_pod) < _turn(move, pod)
                for other, other_pod in found
            )
        unfinished = [other for other in unfinished if not other.outlives]
        # Its own workload's pods may be waiting for this one.
        others = [other for other in unfinished if not move.workload or other.workload != move.workload]
        if not runs_drover(pod, self._ctx.drain.own_pod):
            return any(not other.last for other in others)
        rest = [self._ctx.fleet.pods.get(other.uid) for other in others]
        return any(other is None or not runs_drover(other, self._ctx.drain.own_pod) for other in rest)

    def _is_replaced(self, move: Move, pod: Pod) -> bool:
        if not self._ctx.has_detached(pod):
            return False
        count = self._ctx.replica_count(move)
        if not (replaced := count.can_spare(pod)):
            self._ctx.progress.waits.append(self._ctx.wait_for_replacement(move, count))
        return replaced

    def _stop_together(self, stopped: RunningMoves) -> None:
        (move, pod), pods = stopped[0], [pod for _, pod in stopped]
        workload = self._ctx.fleet.workload_of(pod)
        if workload and (wait := self._why_not_yet(move, pod, workload)):
            self._ctx.progress.waits.append(wait)
            return
        if self._ctx.wait_if_refused(pod) or not self._have_pulled(stopped):
            return
        if not pod.out_of_traffic:  # or else it is counted as unready
            self._stopping[move.workload] += 1
        placeholders = [self._ctx.placeholders[each.uid] for each in pods if each.uid in self._ctx.placeholders]
        release_first = any(self._is_safer_unfenced(move, pod, placeholder) for placeholder in placeholders)
        stop = Stop(pods, workload if move.suspend else None, placeholders, release_first)
        self._ctx.stop_when_prepared(self._ctx.checkpoint_status(pods), stop)

    def _have_pulled(self, stopped: RunningMoves) -> bool:
        """A pod that does no work, or whose machine is about to go, waits for no image."""
        ctx, targets = self._ctx, []
        for move, pod in stopped:
            if placeholder := ctx.placeholders.get(pod.uid):
                spare = move.spare if len(move.spare) <= MAX_SPARE_NODES else []
                targets += [PullTarget(pod, node) for node in (placeholder.node, *spare)]
        if not targets:
            return True
        hurried = ctx.drain.termination_time is not None or not any(pod.would_be_ready for _, pod in stopped)
        return ctx.pulls.ensure_pulled(ctx.progress, targets) or hurried

    def _why_not_yet(self, move: Move, pod: Pod, workload: Workload) -> Wait | None:
        fleet = self._ctx.fleet
        if move.suspend and spans_nodes(fleet, workload):
            cause = f"{workload} now runs on other nodes too, and suspending it would stop those pods."
            return Wait.for_blocker(Blocker(code=Code.MULTI_NODE_JOB, pod=pod.key, cause=cause), WaitLimit.LIMITED)
        if move.migrates and not move.suspend and eviction_fails_job(fleet, pod, workload):
            cause = f"{workload} has no retry left for the eviction of {pod.key}."
            return Wait.for_blocker(Blocker(code=Code.JOB_WOULD_FAIL, pod=pod.key, cause=cause), WaitLimit.BRIEF)
        if not move.migrates or not pod.would_be_ready or workload.max_unavailable is None:
            return None
        if fleet.dra.node_bound_claims(
            pod
        ):  # All the workload's pods name that claim, so none is replaced until all have stopped.
            return None
        down = self._stopping[move.workload] - _count_taken_out_no_earlier(pod, fleet.pods_of(workload.uid))
        if workload.kind == "Deployment":
            down += max(0, self._ctx.replica_count(move).short_of_available)
        else:  # an ordered StatefulSet recreates no pod while an earlier one is not Ready
            down += (workload.replicas or 0) - sum(peer.ready for peer in fleet.pods_of(workload.uid))
        if down < workload.max_unavailable:
            return None
        return Wait(f"{pod.key} waits for the other pods of {workload} to be Ready")

    def _is_safer_unfenced(self, move: Move, pod: Pod, placeholder: Pod) -> bool:
        """Whether to free the room before the pod stops, rather than hand it over afterwards.

        A successor that outranks running pods would preempt one while its placeholder stands; and once Drover's
        own pod has stopped, there may be nobody to hand anything over. And where many nodes have room, the successor
        gets to the one that has pulled its images only if the scheduler can choose it. Kueue admits a successor
        only to room that is free.
        """
        ctx = self._ctx
        if runs_drover(pod, ctx.drain.own_pod) or pod.placed_by_kueue:
            return True
        spoilt_for_choice = len(move.spare) > MAX_SPARE_NODES and ctx.pulls.has_puller(PullTarget(pod, placeholder.node))
        return bool(spoilt_for_choice or preemption_victim(ctx.fleet, ctx.simulator, pod)) and not competing_pods(
            ctx.fleet, ctx.simulator, pod, placeholder.node
        )
