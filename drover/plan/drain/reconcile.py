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
    at = ReconcileContext(fleet, drain, refusals, now, owners)
    agenda = at.progress
    if not drain.partial:
        _notice_newcomers(at)
    if agenda.unplanned_pods or agenda.waits:
        return agenda
    plan_handovers(agenda, fleet, drain.operation, now)
    withdraw_checkpoint_requests(agenda, fleet, drain.operation, finished=True)
    running, finishing = [], []
    for move in (move for move in drain.moves if move.method is not Method.JOB):
        if not (pod := _running(at, move)):
            agenda.done += [move] * _has_arrived(at, move)
        elif wait := _left_to_finish(at, move, pod):
            agenda.waits.append(wait)
            finishing.append(move.uid)
        else:
            running.append((move, pod))
    jobs = _prepare_jobs(at)
    movable = plan_deadline_stops(at, running)
    if drain.termination_time is not None or not any(job.lacks_capacity for job in jobs):
        plan_stops(at, movable, reserve_capacity(at, running))
    settled = {*finishing, *(move.uid for move in agenda.done)}
    alone = [move for move in drain.moves if move.method is not Method.JOB and move.uid not in settled]
    for job in jobs:
        job.plan_stop([move for move in alone if not move.last])
    if drain.graceful:
        at.cutovers.return_others_to_traffic(cutover_operations(fleet, drain.operation))
        at.pulls.delete_pullers(agenda, all=not alone)
    if agenda.is_idle:
        agenda.waits += [Wait(f"{pod.key} has not moved yet") for _, pod in running]
        if not drain.partial:
            agenda.waits += [
                Wait(f"{pod.key} {pod.busy}") for pod in fleet.pods_to_drain(drain.node) if pod.is_per_node
            ]
        volumes = [] if drain.partial else fleet.volumes_to_detach(drain.node)
        agenda.waits += [Wait(f"volume {name} is detaching") for name in volumes]
        agenda.unplaced = list(_unplaced(at))
    return agenda


def cutover_operations(fleet: Fleet, drain: Operation) -> list[Operation]:
    """Return the operations whose pods this drain can put back in traffic: its own, and its jobs' until they stop."""
    moves = (record.move for record in fleet.job_records)
    return [
        drain,
        *(move.mark for move in moves if move and move.is_driven_by(drain) and move.phase is JobMovePhase.PREPARING),
    ]


def _unplaced(at: ReconcileContext) -> Iterator[Wait]:
    if at.drain.partial or at.drain.termination_time is not None:
        return
    for move in at.drain.moves:
        if (
            move.may_return
            and move.headcount
            and ReplicaCount.from_fleet(at.fleet, move.headcount, at.now).short_of_bound > 0
        ):
            yield Wait(f"the replacement for {move.pod} has no node yet, and may come back to this one")


def _prepare_jobs(at: ReconcileContext) -> list[JobMover]:
    """Their room comes first: a rank needs more of one node than most pods do."""
    movers = []
    for job in at.drain.jobs:
        moves = [move for move in at.drain.moves if move.method is Method.JOB and move.workload == job.name]
        mover = JobMover(at, job, moves)
        if mover.is_done:
            at.progress.done += moves
        else:
            mover.prepare()
            movers.append(mover)
    return movers


def _left_to_finish(at: ReconcileContext, move: Move, pod: Pod) -> Wait | None:
    if pod.busy and at.drain.graceful and at.drain.termination_time is None and not move.stricken:
        return Wait(f"{pod.key} {pod.busy}")
    if not (pod.preferences.finish_seconds and at.drain.graceful) or move.stricken:
        return None
    return wait_for_completion(pod.key, [pod], at.drain.started, at.now, at.pre_stop_limits([pod]))


def _notice_newcomers(at: ReconcileContext) -> None:
    moves = at.drain.moves
    planned = {move.uid for move in moves}
    seen = {move.pod for move in moves} | {move.workload for move in moves if move.workload}
    for pod in at.fleet.pods_to_drain(at.drain.node):
        if pod.uid in planned or pod.is_per_node:
            continue
        workload = at.fleet.workload_of(pod)
        if pod.live and not pod.reservation and str(workload or pod.key) in seen and tolerates_drain(pod):
            if at.drain.termination_time is None:  # else it must not keep the others from leaving
                at.progress.waits.append(Wait.for_blocker(blockers.pod_returns(pod, workload), WaitLimit.NONE))
        else:
            at.progress.unplanned_pods.append(pod)


def _running(at: ReconcileContext, move: Move) -> Pod | None:
    """The move's pod, if it is still ours to stop."""
    pod = at.fleet.pods.get(move.uid)
    if pod is None or move.method is Method.LEAVING or is_pod_stopped(at.fleet, move.uid):
        return None
    return None if move.migrates and not at.replica_count(move).desired else pod


def _has_arrived(at: ReconcileContext, move: Move) -> bool:
    """Whether a pod that needs no stopping is gone, and its work runs again."""
    agenda, pod = at.progress, at.fleet.pods.get(move.uid)
    if pod and not pod.has_left_node:
        if pod.live and pod.detached:  # scaled to nothing: only its ReplicaSet may delete it
            plan_reattaching(agenda, at.fleet, [pod], at.now, at.cutovers)
        if pod.live and (placeholder := at.placeholders.get(pod.uid)) and not is_pod_stopped(at.fleet, pod.uid):
            agenda.actions.append(DeleteOwnPod(placeholder))
        words = f"{pod.key} is left to end: its owner would not replace it" if pod.live else f"{pod.key} is stopping"
        agenda.waits.append(Wait(words, stopping_until=pod.stop_by))
        return False
    if move.method is not Method.PLACEHOLDER or at.drain.termination_time is not None:
        return True
    census = at.replica_count(move)
    if census.short_of_bound <= 0 and census.short_of_available <= 0:
        return True
    agenda.waits.append(at.wait_for_replacement(move, census))
    return False
