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


def plan_deadline_stops(ctx: ReconcileContext, running: RunningMoves) -> RunningMoves:
    """Returns the others."""
    ends_at = ctx.drain.termination_time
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
        due, checkpoints = latest_stop_time(ends_at, pods), ctx.checkpoint_status(pods)
        if due > ctx.now >= due - ctx.pre_stop_limits(pods).checkpoint_seconds(pods) and checkpoints.is_pending:
            ctx.stop_when_prepared(checkpoints, None)
        if ctx.now < due:
            ctx.cut_over_before_deadline(pods, ctx.drain.operation)
        if ctx.now >= due:
            if _may_try(ctx, first, max(due, ctx.drain.started), ends_at):
                job = ctx.fleet.workload_of(first) if move.suspend else None
                ctx.cutovers.keep_out_of_traffic(pods)
                ctx.progress.actions.append(Stop(pods, job, due=True, overrides_pdb=ctx.drain.overrides_pdbs))
                ctx.progress.warnings += checkpoints.warnings
        elif move.migrates:
            others += group
        else:
            ctx.progress.waits.append(Wait(f"{first.key} runs on until {datetime.fromtimestamp(due, UTC):%F %T} UTC"))
    return others


def _may_try(ctx: ReconcileContext, pod: Pod, due: float, ends_at: float) -> bool:
    blocker = ctx.last_refusal(pod)
    if blocker and blocker.code in PDB_CODES and ctx.drain.overrides_pdbs:
        return True
    if blocker and ctx.now >= min(due + _BUDGET_MAY_OPEN_SECONDS, (due + ends_at) / 2):
        ctx.progress.at_risk.append(blocker)
    return not ctx.wait_if_refused(pod)
