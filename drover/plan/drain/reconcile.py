"""The next steps of a running drain."""

from collections.abc import Iterator, Mapping

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.drain.plan import Method, Move
from drover.model.jobs.moves import JobMovePhase, JobOwnerState
from drover.model.nodes.record import Operation
from drover.plan.drain import blockers
from drover.plan.drain.actions import DeleteOwnPod, Wait, WaitLimit
from drover.plan.drain.checkpoints import wait_for_completion
from drover.plan.drain.context import ApiRefusal, DrainProgress, ReconcileContext, RunningDrain
from drover.plan.drain.handover import is_pod_stopped, plan_handovers
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.drain.reserve_capacity import reserve_capacity
from drover.plan.drain.rollback import plan_reattaching, withdraw_checkpoint_requests
from drover.plan.drain.stop_pods import plan_stops
from drover.plan.drain.termination_deadline import plan_deadline_stops
from drover.plan.jobs.prepare import JobMover
from drover.plan.scheduling.predicates import tolerates_drain


def reconcile_drain(
    fleet: Fleet,
    drain: RunningDrain,
    refusals: Mapping[str, ApiRefusal],
    now: float,
    owners: Mapping[str, JobOwnerState] = {},
) -> DrainProgress:
    ctx = ReconcileContext(fleet, drain, refusals, now, owners)
    todo = ctx.progress
    if not drain.partial:
        _notice_newcomers(ctx)
    if todo.unplanned_pods or todo.waits:
        return todo
    plan_handovers(todo, fleet, drain.operation, now)
    withdraw_checkpoint_requests(todo, fleet, drain.operation, finished=True)
    running, finishing = [], []
    for move in (move for move in drain.moves if move.method is not Method.JOB):
        if not (pod := _running(ctx, move)):
            todo.done += [move] * _has_arrived(ctx, move)
        elif wait := _left_to_finish(ctx, move, pod):
            todo.waits.append(wait)
            finishing.append(move.uid)
        else:
            running.append((move, pod))
    jobs = _prepare_jobs(ctx)
    movable = plan_deadline_stops(ctx, running)
    if drain.termination_time is not None or not any(job.lacks_capacity for job in jobs):
        plan_stops(ctx, movable, reserve_capacity(ctx, running))
    settled = {*finishing, *(move.uid for move in todo.done)}
    alone = [move for move in drain.moves if move.method is not Method.JOB and move.uid not in settled]
    for job in jobs:
        job.plan_stop([move for move in alone if not move.last])
    if drain.graceful:
        ctx.cutovers.return_others_to_traffic(cutover_operations(fleet, drain.operation))
        ctx.pulls.delete_pullers(todo, all=not alone)
    if todo.is_idle:
        todo.waits += [Wait(f"{pod.key} has not moved yet") for _, pod in running]
        if not drain.partial:
            todo.waits += [
                Wait(f"{pod.key} {pod.busy}") for pod in fleet.pods_to_drain(drain.node) if pod.is_per_node
            ]
        volumes = [] if drain.partial else fleet.volumes_to_detach(drain.node)
        todo.waits += [Wait(f"volume {name} is detaching") for name in volumes]
        todo.unplaced = list(_unplaced(ctx))
    return todo


def cutover_operations(fleet: Fleet, drain: Operation) -> list[Operation]:
    """Return the operations whose pods this drain can put back in traffic: its own, and its jobs' until they stop."""
    moves = (record.move for record in fleet.job_records)
    return [
        drain,
        *(move.mark for move in moves if move and move.is_driven_by(drain) and move.phase is JobMovePhase.PREPARING),
    ]


def _unplaced(ctx: ReconcileContext) -> Iterator[Wait]:
    if ctx.drain.partial or ctx.drain.termination_time is not None:
        return
    for move in ctx.drain.moves:
        if (
            move.may_return
            and move.headcount
            and ReplicaCount.from_fleet(ctx.fleet, move.headcount, ctx.now).short_of_bound > 0
        ):
            yield Wait(f"the replacement for {move.pod} has no node yet, and may come back to this one")


def _prepare_jobs(ctx: ReconcileContext) -> list[JobMover]:
    """Their room comes first: a rank needs more of one node than most pods do."""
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


def _left_to_finish(ctx: ReconcileContext, move: Move, pod: Pod) -> Wait | None:
    if pod.busy and ctx.drain.graceful and ctx.drain.termination_time is None and not move.stricken:
        return Wait(f"{pod.key} {pod.busy}")
    if not (pod.preferences.finish_seconds and ctx.drain.graceful) or move.stricken:
        return None
    return wait_for_completion(pod.key, [pod], ctx.drain.started, ctx.now, ctx.pre_stop_limits([pod]))


def _notice_newcomers(ctx: ReconcileContext) -> None:
    moves = ctx.drain.moves
    planned = {move.uid for move in moves}
    seen = {move.pod for move in moves} | {move.workload for move in moves if move.workload}
    for pod in ctx.fleet.pods_to_drain(ctx.drain.node):
        if pod.uid in planned or pod.is_per_node:
            continue
        workload = ctx.fleet.workload_of(pod)
        if pod.live and not pod.reservation and str(workload or pod.key) in seen and tolerates_drain(pod):
            if ctx.drain.termination_time is None:  # else it must not keep the others from leaving
                ctx.progress.waits.append(Wait.for_blocker(blockers.pod_returns(pod, workload), WaitLimit.NONE))
        else:
            ctx.progress.unplanned_pods.append(pod)


def _running(ctx: ReconcileContext, move: Move) -> Pod | None:
    """The move's pod, if it is still ours to stop."""
    pod = ctx.fleet.pods.get(move.uid)
    if pod is None or move.method is Method.LEAVING or is_pod_stopped(ctx.fleet, move.uid):
        return None
    return None if move.migrates and not ctx.replica_count(move).desired else pod


def _has_arrived(ctx: ReconcileContext, move: Move) -> bool:
    """Whether a pod that needs no stopping is gone, and its work runs again."""
    todo, pod = ctx.progress, ctx.fleet.pods.get(move.uid)
    if pod and not pod.has_left_node:
        if pod.live and pod.detached:  # scaled to nothing: only its ReplicaSet may delete it
            plan_reattaching(todo, ctx.fleet, [pod], ctx.now, ctx.cutovers)
        if pod.live and (placeholder := ctx.placeholders.get(pod.uid)) and not is_pod_stopped(ctx.fleet, pod.uid):
            todo.actions.append(DeleteOwnPod(placeholder))
        words = f"{pod.key} is left to end: its owner would not replace it" if pod.live else f"{pod.key} is stopping"
        todo.waits.append(Wait(words, stopping_until=pod.stop_by))
        return False
    if move.method is not Method.PLACEHOLDER or ctx.drain.termination_time is not None:
        return True
    count = ctx.replica_count(move)
    if count.short_of_bound <= 0 and count.short_of_available <= 0:
        return True
    todo.waits.append(ctx.wait_for_replacement(move, count))
    return False
