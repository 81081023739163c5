"""A drain to a cloud's deadline: each pod stops in time for its grace period, whether or not it has moved."""

from collections import defaultdict
from datetime import UTC, datetime

from drover.model.cluster.objects import Pod
from drover.plan.drain.actions import Stop, Wait
from drover.plan.drain.checkpoints import due_by
from drover.plan.drain.context import Situation
from drover.plan.drain.reserve_capacity import Running
from drover.plan.drain.timeouts import BUDGET_CODES

_BUDGET_MAY_OPEN_SECONDS = 10  # a replacement that has just been asked for may yet satisfy it


def stop_those_due(at: Situation, running: Running) -> Running:
    """Returns the others."""
    ends_at = at.drain.ends_at
    if ends_at is None:
        return running
    together: dict[str, Running] = defaultdict(list)
    for move, pod in running:
        together[move.workload if move.suspend else pod.uid].append((move, pod))
    others: Running = []
    for group in together.values():
        (move, first), pods = group[0], [pod for _, pod in group]
        if first.is_helper:  # its own grace period must not bring it ahead of the pods that depend on it
            others += group
            continue
        due, checkpoints = due_by(ends_at, pods), at.checkpoints(pods)
        if due > at.now >= due - at.limits(pods).to_checkpoint(pods) and checkpoints.outstanding:
            at.stop_after(checkpoints, None)
        if at.now < due:
            at.cut_over_before_deadline(pods, at.drain.operation)
        if at.now >= due:
            if _may_try(at, first, max(due, at.drain.started), ends_at):
                job = at.fleet.workload_of(first) if move.suspend else None
                at.cutovers.keep_out(pods)
                at.agenda.actions.append(Stop(pods, job, due=True, overrides=at.drain.overrides_budgets))
                at.agenda.notes += checkpoints.notes
        elif move.migrates:
            others += group
        else:
            at.agenda.waits.append(Wait(f"{first.key} runs on until {datetime.fromtimestamp(due, UTC):%F %T} UTC"))
    return others


def _may_try(at: Situation, pod: Pod, due: float, ends_at: float) -> bool:
    trouble = at.refusal_of(pod)
    if trouble and trouble.code in BUDGET_CODES and at.drain.overrides_budgets:
        return True
    if trouble and at.now >= min(due + _BUDGET_MAY_OPEN_SECONDS, (due + ends_at) / 2):
        at.agenda.at_risk.append(trouble)
    return not at.is_refused(pod)
