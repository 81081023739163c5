"""Sees through the move of a job whose drain has ended, or has left it to wait for room."""

import time
from contextlib import aclosing

from activities.common.dependencies import Dependencies
from activities.drain.executor import ActionExecutor
from drover.kube.cache import namespace_topic
from drover.model.jobs.moves import JobMove, JobMovePhase
from drover.model.nodes.record import Operation
from drover.plan.drain.actions import NextActions
from drover.plan.jobs.placement import find_job_record
from drover.plan.jobs.restart import JobMoveTiming, reconcile_job_restart


def job_move_timing(deps: Dependencies) -> JobMoveTiming:
    settings = deps.settings
    return JobMoveTiming(time.time(), settings.give_up_after.total_seconds(), settings.moves.keep_room.total_seconds())


async def orphan_job_moves(deps: Dependencies, operation: Operation) -> list[JobMove]:
    """The moves that the operation drove, which now have no driver."""
    driven = []
    for name in [
        record.name for record in deps.fleet.job_records if record.move and record.move.is_driven_by(operation)
    ]:
        while (record := await deps.job_records.read(name)) and record.move and record.move.is_driven_by(operation):
            if await deps.job_records.write(record, record.move.model_copy(update={"driver": None})):
                driven.append(record.move)
                break
    return driven


async def reconcile_orphaned_move(deps: Dependencies, move: JobMove, *, patient: bool = True) -> bool:
    """Until it has ended, which it says, or waits for room. If not `patient`, only for as long as there is work."""
    actor = ActionExecutor(deps, move.mark)
    topics = map(namespace_topic, (deps.settings.namespace, move.job.namespace))
    give_up_at = time.time() + deps.settings.give_up_after.total_seconds()
    async with aclosing(deps.cache.changes(topics)) as changes:
        async for _ in changes:
            deps.cache.require_current()
            record = find_job_record(deps.fleet, move.name)
            if not (record and record.move and record.move.mark == move.mark):
                break
            agenda, clock = NextActions(), job_move_timing(deps)
            state = await deps.jobs.read_state(record.move)
            reconcile_job_restart(agenda, deps.fleet, record, state, clock, actor.was_just_refused)
            for _action, error in await actor.execute(agenda.actions):
                raise error
            stopping = max((wait.stopping_until or 0 for wait in agenda.waits), default=0)
            give_up_at = max(give_up_at, stopping + clock.give_up_after)
            waits_for_room = record.move.phase is JobMovePhase.PARKED and not record.move.driver
            if not agenda.actions and (waits_for_room or not patient or clock.now >= give_up_at):
                return False
    return True
