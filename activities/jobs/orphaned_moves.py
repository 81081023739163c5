"""Finishes the move of a job whose drain has ended, or has left the job stopped until there is free capacity."""

import time
from collections.abc import Collection
from contextlib import aclosing

from activities.common.dependencies import Dependencies
from activities.drain.executor import ActionExecutor
from drover.kube.cache import namespace_topic
from drover.model.jobs.moves import JobMove, JobMovePhase
from drover.model.nodes.record import Operation
from drover.plan.drain.actions import NextActions
from drover.plan.drain.reconcile import job_moves_driven_by
from drover.plan.jobs.placement import find_job_record
from drover.plan.jobs.restart import JobMoveTiming, reconcile_job_restart


def job_move_timing(deps: Dependencies) -> JobMoveTiming:
    settings = deps.settings
    return JobMoveTiming(time.time(), settings.give_up_after.total_seconds(), settings.moves.keep_room.total_seconds())


async def orphan_job_moves(
    deps: Dependencies, operation: Operation, jobs: Collection[str] | None = None
) -> list[JobMove]:
    """Take the operation off the moves that it drives, or only off those of `jobs`, and return those moves."""
    driven = []
    names = [move.name for move in job_moves_driven_by(deps.fleet, operation) if jobs is None or move.job.name in jobs]
    for name in names:
        while (record := await deps.job_records.read(name)) and record.move and record.move.is_driven_by(operation):
            if await deps.job_records.write(record, record.move.model_copy(update={"driver": None})):
                driven.append(record.move)
                break
    return driven


async def reconcile_orphaned_move(deps: Dependencies, move: JobMove, *, patient: bool = True) -> bool:
    """Advance the move, and return whether it has ended. Unless `patient`, return as soon as it has to wait."""
    executor = ActionExecutor(deps, move.mark)
    topics = map(namespace_topic, (deps.settings.namespace, move.job.namespace))
    give_up_at = time.time() + deps.settings.give_up_after.total_seconds()
    async with aclosing(deps.cache.changes(topics)) as changes:
        async for _ in changes:
            deps.cache.require_current()
            record = find_job_record(deps.fleet, move.name)
            if not (record and record.move and record.move.mark == move.mark):
                break
            progress, timing = NextActions(), job_move_timing(deps)
            state = await deps.jobs.read_state(record.move)
            reconcile_job_restart(progress, deps.fleet, record, state, timing, executor.was_just_refused)
            for _action, error in await executor.execute(progress.actions):
                raise error
            stopping = max((wait.stopping_until or 0 for wait in progress.waits), default=0)
            give_up_at = max(give_up_at, stopping + timing.give_up_after)
            is_parked = record.move.phase is JobMovePhase.PARKED and not record.move.driver
            if not progress.actions and (is_parked or not patient or timing.now >= give_up_at):
                return False
    return True
