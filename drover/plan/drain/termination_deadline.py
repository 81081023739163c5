"""A drain to a cloud's deadline: each pod stops in time for its grace period, whether or not it has moved."""

from collections import defaultdict
from datetime import UTC, datetime

from drover.model.cluster.objects import Pod
from drover.plan.drain.actions import Stop, Wait
from drover.plan.drain.checkpoints import latest_stop_time
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.reserve_capacity import RunningMoves
from drover.plan.drain.timeouts import PDB_CODES

_BUDGET_MAY_OPEN_SECONDS = 10  # a replacement that has just been asked for may yet satisfy it


def plan_deadline_stops(at: ReconcileContext, running: RunningMoves) -> RunningMoves:
    """Returns the others."""
    ends_at = at.drain.termination_time
    if ends_at is None:
        return running
    together: dict[str, RunningMoves] = defaultdict(list)
    for move, pod in running:
        together[move.workload if move.suspend else pod.uid].append((move, pod))
    others: RunningMoves = []
    for group in together.values():
        (move, first), pods = group[0], [pod for _, pod in group]
        if first.is_helper:  # its own grace period must not bring it ahead of the pods that depend on it
            others += group
            continue
        due, checkpoints = latest_stop_time(ends_at, pods), at.checkpoint_status(pods)
        if due > at.now >= due - at.pre_stop_limits(pods).checkpoint_seconds(pods) and checkpoints.is_pending:
            at.stop_when_prepared(checkpoints, None)
        if at.now < due:
            at.cut_over_before_deadline(pods, at.drain.operation)
        if at.now >= due:
            if _may_try(at, first, max(due, at.drain.started), ends_at):
                job = at.fleet.workload_of(first) if move.suspend else None
                at.cutovers.keep_out_of_traffic(pods)
                at.progress.actions.append(Stop(pods, job, due=True, overrides_pdb=at.drain.overrides_pdbs))
                at.progress.warnings += checkpoints.warnings
        elif move.migrates:
            others += group
        else:
            at.progress.waits.append(Wait(f"{first.key} runs on until {datetime.fromtimestamp(due, UTC):%F %T} UTC"))
    return others


def _may_try(at: ReconcileContext, pod: Pod, due: float, ends_at: float) -> bool:
    trouble = at.last_refusal(pod)
    if trouble and trouble.code in PDB_CODES and at.drain.overrides_pdbs:
        return True
    if trouble and at.now >= min(due + _BUDGET_MAY_OPEN_SECONDS, (due + ends_at) / 2):
        at.progress.at_risk.append(trouble)
    return not at.wait_if_refused(pod)
