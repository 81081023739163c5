"""Decides what a running drain does next, from the cluster alone. Start with `reconcile_drain`."""

from collections.abc import Iterator, Mapping

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.drain.plan import Method, Move
from drover.model.jobs.moves import JobMove, JobMovePhase, JobOwnerState
from drover.model.nodes.record import Operation
from drover.plan.drain import blockers
from drover.plan.drain.actions import DeleteOwnPod, Wait, WaitLimit
from drover.plan.drain.checkpoints import wait_for_completion
from drover.plan.drain.context import DrainProgress, ReconcileContext, Refusals, RunningDrain
from drover.plan.drain.handover import is_pod_stopped, plan_handovers
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.drain.reserve_capacity import reserve_capacity
from drover.plan.drain.rollback import plan_reattaching, withdraw_checkpoint_requests
from drover.plan.drain.stop_pods import plan_stops, replacement_wait
from drover.plan.drain.termination_deadline import plan_deadline_stops
from drover.plan.jobs.prepare import JobMover
from drover.plan.scheduling.predicates import tolerates_drain


def reconcile_drain(
    fleet: Fleet, drain: RunningDrain, refusals: Refusals, now: float, owners: Mapping[str, JobOwnerState] = {}
) -> DrainProgress:
    ctx = ReconcileContext(fleet, drain, refusals, now, owners)
    todo = ctx.progress
    if not drain.partial:
        _find_unplanned_pods(ctx)
    if todo.unplanned_pods or todo.waits:
        return todo
    plan_handovers(todo, fleet, drain.operation, now)
    withdraw_checkpoint_requests(todo, (pod for pod in fleet.marked_pods if pod.finished), drain.operation)
    single_moves = [move for move in drain.moves if move.method is not Method.JOB]
    running, finishing = [], []
    for move in single_moves:
        if not (pod := _pod_to_stop(ctx, move)):
            _follow_stopped_pod(ctx, move)
        elif wait := _wait_to_finish(ctx, move, pod):
            todo.waits.append(wait)
            finishing.append(move.uid)
        else:
            running.append((move, pod))
    jobs = _prepare_jobs(ctx)
    movable = plan_deadline_stops(ctx, running)
    if drain.termination_time is not None or not any(job.lacks_capacity for job in jobs):
        plan_stops(ctx, movable, reserve_capacity(ctx, running))
    settled = {*finishing, *(move.uid for move in todo.done)}
    unsettled = [move for move in single_moves if move.uid not in settled]
    for job in jobs:
        job.plan_stop([move for move in unsettled if not move.last])
    if drain.graceful:
        ctx.cutovers.return_others_to_traffic(cutover_operations(fleet, drain.operation))
        (ctx.pulls.delete_pullers_on_draining_nodes if unsettled else ctx.pulls.delete_all_pullers)(todo)
    if todo.is_idle:
        todo.waits += [Wait(f"{pod.key} has not moved yet") for _, pod in running]
        if not drain.partial:
            todo.waits += [Wait(f"{pod.key} {pod.busy}") for pod in fleet.pods_to_drain(drain.node) if pod.is_per_node]
            todo.waits += [Wait(f"volume {name} is detaching") for name in fleet.volumes_to_detach(drain.node)]
            todo.unplaced = list(_replacements_that_may_return(ctx)) if drain.termination_time is None else []
    return todo


def job_moves_driven_by(fleet: Fleet, drain: Operation) -> list[JobMove]:
    return [record.move for record in fleet.job_records if record.move and record.move.is_driven_by(drain)]


def cutover_operations(fleet: Fleet, drain: Operation) -> list[Operation]:
    """Return the operations whose pods this drain can put back in traffic: its own, and its jobs' until they stop."""
    return [drain, *(move.mark for move in job_moves_driven_by(fleet, drain) if move.phase is JobMovePhase.PREPARING)]


def _replacements_that_may_return(ctx: ReconcileContext) -> Iterator[Wait]:
    for move in ctx.drain.moves:
        baseline = move.headcount if move.may_return else None
        if baseline and ReplicaCount.from_fleet(ctx.fleet, baseline, ctx.now).short_of_bound > 0:
            yield Wait(f"the replacement for {move.pod} has no node yet, and may come back to this one")


def _prepare_jobs(ctx: ReconcileContext) -> list[JobMover]:
    """Reserve capacity for multi-node jobs first, because a rank needs more of one node than most pods do."""
    movers = []
    for job in ctx.drain.jobs:
        moves = [move for move in ctx.drain.moves if move.method is Method.JOB and move.workload == job.name]
        mover = JobMover(ctx, job, moves)
        if mover.is_done:
            ctx.progress.done += moves
        else:
            mover.prepare()
            movers.append(mover)
    return movers


def _wait_to_finish(ctx: ReconcileContext, move: Move, pod: Pod) -> Wait | None:
    if pod.busy and ctx.drain.graceful and ctx.drain.termination_time is None and not move.stricken:
        return Wait(f"{pod.key} {pod.busy}")
    if not (pod.preferences.finish_seconds and ctx.drain.graceful) or move.stricken:
        return None
    return wait_for_completion(pod.key, [pod], ctx.drain.started, ctx.now, ctx.pre_stop_limits([pod]))


def _find_unplanned_pods(ctx: ReconcileContext) -> None:
    moves = ctx.drain.moves
    planned = {move.uid for move in moves}
    seen = {move.pod for move in moves} | {move.workload for move in moves if move.workload}
    for pod in ctx.fleet.pods_to_drain(ctx.drain.node):
        if pod.uid in planned or pod.is_per_node:
            continue
        workload = ctx.fleet.workload_of(pod)
        if pod.live and not pod.reservation and str(workload or pod.key) in seen and tolerates_drain(pod):
            if ctx.drain.termination_time is None:  # under a cloud's deadline, the other pods must still leave
                ctx.progress.wait_on_blocker(blockers.pod_returns(pod, workload), WaitLimit.NONE)
        else:
            ctx.progress.unplanned_pods.append(pod)


def _pod_to_stop(ctx: ReconcileContext, move: Move) -> Pod | None:
    """Return the move's pod if the drain still has to stop it."""
    pod = ctx.fleet.pods.get(move.uid)
    if pod is None or move.method is Method.LEAVING or is_pod_stopped(ctx.fleet, move.uid):
        return None
    return None if move.migrates and not ctx.replica_count(move).desired else pod


def _follow_stopped_pod(ctx: ReconcileContext, move: Move) -> None:
    """Count the move as done once its pod has left and its replacement is available. Until then, add a wait."""
    todo, pod = ctx.progress, ctx.fleet.pods.get(move.uid)
    awaits_replacement = move.method is Method.PLACEHOLDER and ctx.drain.termination_time is None
    if pod and not pod.has_left_node:
        if pod.live and pod.detached:  # the workload was scaled to zero, and only its ReplicaSet may delete the pod
            plan_reattaching(todo, ctx.fleet, [pod], ctx.now, ctx.cutovers)
        if pod.live and (placeholder := ctx.placeholders.get(pod.uid)) and not is_pod_stopped(ctx.fleet, pod.uid):
            todo.actions.append(DeleteOwnPod(placeholder))
        state = "is left to end: its owner would not replace it" if pod.live else "is stopping"
        todo.wait(f"{pod.key} {state}", pod.stop_by)
    elif awaits_replacement and max((count := ctx.replica_count(move)).short_of_bound, count.short_of_available) > 0:
        todo.waits.append(replacement_wait(ctx, move, count))
    else:
        todo.done.append(move)
