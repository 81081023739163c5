"""Decides which of a drain's pods may stop now."""

from collections import Counter, defaultdict

from drover.model.cluster.objects import Pod, Workload
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence, shorten
from drover.model.drain.plan import Blocker, Method, Move
from drover.plan.drain import blockers
from drover.plan.drain.actions import Stop, Wait, WaitLimit
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.image_prepull import MAX_SPARE_NODES, PullTarget
from drover.plan.drain.methods import eviction_fails_job, runs_drover, spans_nodes
from drover.plan.drain.pre_stop import stop_when_prepared
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.drain.reserve_capacity import RunningMoves
from drover.plan.scheduling.preemption import competing_pods, preemption_victim


def plan_stops(ctx: ReconcileContext, running: RunningMoves, cleared: set[str]) -> None:
    """Stop the pods that are ready to stop. `cleared` has the UIDs of pods that need no more capacity."""
    _Stopper(ctx).stop(running, cleared)


def replacement_wait(ctx: ReconcileContext, move: Move, count: ReplicaCount) -> Wait:
    """Say how far the pod's replacement has got. The wait has a blocker if the replacement cannot start."""
    pod, replacement = ctx.fleet.pods.get(move.uid), f"the replacement for {move.pod}"
    if count.short_of_created > 0:
        replica_set = ctx.fleet.workloads.get(pod.detached.replica_set_uid) if pod and pod.detached else None
        if pod and replica_set and replica_set.create_failure:
            return Wait.for_blocker(blockers.create_refused(pod, replica_set.create_failure), WaitLimit.NONE)
        return Wait(f"{replacement} is not created yet")
    starting = count.starting_replacements
    for new in starting:
        if why := new.failing if new.node else count.short_of_bound > 0 and new.unschedulable:
            code = Code.REPLACEMENT_FAILED if new.node else Code.NO_ROOM
            cause = shorten(f"{new.key}, {replacement}, cannot start: {as_sentence(why)}", 600)
            way_out = f"See `kubectl -n {new.namespace} get events`, fix the cause, and drain again."
            blocker = Blocker(code=code, pod=move.pod, cause=cause, way_out=way_out)
            return Wait(f"{replacement} waits to be admitted" if new.gated else cause, blocker, WaitLimit.LIMITED)
    nodes = " or ".join(sorted({new.node for new in starting if new.node})[:3])
    return Wait(f"{replacement} is starting on {nodes}" if nodes else f"{replacement} is not ready yet")


def _count_taken_out_no_earlier(pod: Pod, peers: list[Pod]) -> int:
    """Count the pod and the peers that left traffic after it. If too many are down, the later ones serve again."""
    if not pod.cutover:
        return 0
    marks = (peer.cutover for peer in peers if peer.live and peer.out_of_traffic and not peer.outside_replica_set)
    return sum(mark is not None and (mark.since, mark.uid) >= (pod.cutover.since, pod.uid) for mark in marks)


def _stop_order(move: Move, pod: Pod) -> tuple[bool, bool, bool]:
    """Put storage daemons and helpers after pods that are only pinned to the node, which may use their mounts."""
    return move.outlives, pod.is_helper, move.outlives and pod.shares_mounts and not pod.is_helper


class _Stopper:
    def __init__(self, ctx: ReconcileContext) -> None:
        self._ctx = ctx
        self._stopping: Counter[str] = Counter()  # by workload, the pods that this reconcile stops

    def stop(self, running: RunningMoves, cleared: set[str]) -> None:
        ctx = self._ctx
        done = {move.uid for move in ctx.progress.done}
        unfinished = [move for move in ctx.drain.moves if move.uid not in done]
        jobs: dict[str, RunningMoves] = defaultdict(list)
        for move, pod in running:
            if not (ctx.has_detached(pod) if move.method is Method.LABEL else pod.uid in cleared):
                continue
            if move.method is Method.LABEL and not (count := ctx.replica_count(move)).can_spare(pod):
                ctx.progress.waits.append(replacement_wait(ctx, move, count))
            elif self._goes_after_others(move, pod, unfinished):
                ctx.progress.wait(f"{pod.key} goes last")
            elif move.method is Method.LABEL:
                if not ctx.wait_if_refused(pod):
                    stop_when_prepared(ctx, ctx.checkpoint_status([pod]), Stop([pod]))
            elif move.suspend:
                jobs[move.workload].append((move, pod))
            else:
                self._stop_together([(move, pod)])
        for name, pods in jobs.items():
            if len(pods) == sum(move.workload == name for move, _ in running):
                self._stop_together(pods)

    def _goes_after_others(self, move: Move, pod: Pod, unfinished: list[Move]) -> bool:
        """Keep this order: ordinary pods, pods that need a permission, Drover's own pods, and pods that serve them."""
        fleet, own_pod = self._ctx.fleet, self._ctx.drain.own_pod
        if not move.last or fleet.dra.shares_node_bound_claim(pod):  # the pods that share it could not start elsewhere
            return False
        if move.outlives:
            if any(other.is_per_node for other in fleet.pods_to_drain(pod.node)):  # such a pod stays, but is still busy
                return True
            pairs = ((other, fleet.pods.get(other.uid)) for other in unfinished)
            on_node = (_stop_order(other, peer) for other, peer in pairs if peer and not peer.has_left_node)
            return any(order < _stop_order(move, pod) for order in on_node)
        unfinished = [other for other in unfinished if not other.outlives]
        # The other pods of the same workload may be waiting for this one.
        others = [other for other in unfinished if not move.workload or other.workload != move.workload]
        if not runs_drover(pod, own_pod):
            return any(not other.last for other in others)
        rest = [fleet.pods.get(other.uid) for other in others]
        return any(other is None or not runs_drover(other, own_pod) for other in rest)

    def _stop_together(self, stopped: RunningMoves) -> None:
        (move, pod), pods = stopped[0], [pod for _, pod in stopped]
        workload = self._ctx.fleet.workload_of(pod)
        if workload and (wait := self._why_not_yet(move, pod, workload)):
            self._ctx.progress.waits.append(wait)
            return
        if self._ctx.wait_if_refused(pod) or not self._ensure_images(stopped):
            return
        if not pod.out_of_traffic:  # a pod that is out of traffic is already counted as unready
            self._stopping[move.workload] += 1
        placeholders = [self._ctx.placeholders[peer.uid] for peer in pods if peer.uid in self._ctx.placeholders]
        release_first = any(self._is_safer_unfenced(move, pod, placeholder) for placeholder in placeholders)
        stop = Stop(pods, workload if move.suspend else None, placeholders, release_first)
        stop_when_prepared(self._ctx, self._ctx.checkpoint_status(pods), stop)

    def _ensure_images(self, stopped: RunningMoves) -> bool:
        """Start the image pulls, and return True if the pods may stop. Unready or doomed pods do not wait for them."""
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
        if fleet.dra.node_bound_claims(pod):  # all the workload's pods share it, so none is replaced until all stop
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
        """Tell whether to free the reserved capacity before the pod stops, instead of handing it over afterwards.

        Once Drover's own pod has stopped, no worker may be left to do the handover. Kueue admits a replacement only to
        capacity that is free. A replacement that outranks running pods would preempt one while its placeholder exists.
        And if many nodes fit, the replacement reaches the one that has pulled its images only if that one is free too.
        """
        ctx = self._ctx
        if runs_drover(pod, ctx.drain.own_pod) or pod.placed_by_kueue:
            return True
        many_nodes_fit = len(move.spare) > MAX_SPARE_NODES and ctx.pulls.has_puller(PullTarget(pod, placeholder.node))
        if not (many_nodes_fit or preemption_victim(ctx.fleet, ctx.simulator, pod)):
            return False
        return not competing_pods(ctx.fleet, ctx.simulator, pod, placeholder.node)
