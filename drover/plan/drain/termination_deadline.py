"""Drains to a cloud's deadline: each pod stops in time for its grace period, whether or not it has moved."""

from collections import defaultdict
from datetime import UTC, datetime

from drover.model.cluster.objects import Pod
from drover.plan.drain.actions import Stop
from drover.plan.drain.checkpoints import latest_stop_time
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.pre_stop import cut_over_before_deadline, stop_when_prepared
from drover.plan.drain.reserve_capacity import RunningMoves
from drover.plan.drain.timeouts import PDB_CODES

_PDB_MAY_ALLOW_SECONDS = 10  # a replacement that has just been requested may still satisfy the PDB


def plan_deadline_stops(ctx: ReconcileContext, running: RunningMoves) -> RunningMoves:
    """Stop the pods whose time is up, and return the pods that can still move normally."""
    ends_at = ctx.drain.termination_time
    if ends_at is None:
        return running
    together: dict[str, RunningMoves] = defaultdict(list)
    for move, pod in running:
        together[move.workload if move.suspend else pod.uid].append((move, pod))
    others: RunningMoves = []
    for group in together.values():
        (move, first), pods = group[0], [pod for _, pod in group]
        if first.is_helper:  # a long grace period must not stop a helper before the pods that depend on it
            others += group
            continue
        due, checkpoints = latest_stop_time(ends_at, pods), ctx.checkpoint_status(pods)
        if due > ctx.now >= due - ctx.pre_stop_limits(pods).checkpoint_seconds(pods) and checkpoints.is_pending:
            stop_when_prepared(ctx, checkpoints, None)
        if ctx.now < due:
            cut_over_before_deadline(ctx, pods, ctx.drain.operation)
            if move.migrates:
                others += group
            else:
                ctx.progress.wait(f"{first.key} runs on until {datetime.fromtimestamp(due, UTC):%F %T} UTC")
        elif not _wait_after_refusal(ctx, first, max(due, ctx.drain.started), ends_at):
            job = ctx.fleet.workload_of(first) if move.suspend else None
            ctx.cutovers.keep_out_of_traffic(pods)
            ctx.progress.actions.append(Stop(pods, job, skips_checks=True, overrides_pdb=ctx.drain.may_override_pdbs))
            ctx.progress.warnings += checkpoints.warnings
    return others


def _wait_after_refusal(ctx: ReconcileContext, pod: Pod, due: float, ends_at: float) -> bool:
    """Return True while a refused stop must wait. Report the pod as at risk if the refusal lasts."""
    blocker = ctx.last_refusal(pod)
    if blocker and blocker.code in PDB_CODES and ctx.drain.may_override_pdbs:
        return False
    if blocker and ctx.now >= min(due + _PDB_MAY_ALLOW_SECONDS, (due + ends_at) / 2):
        ctx.progress.at_risk.append(blocker)
    return ctx.wait_if_refused(pod)
