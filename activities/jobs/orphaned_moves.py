"""Sees through the move of a job whose drain has ended, or has left it to wait for room."""

import time
from contextlib import aclosing

from activities.common.context import Tools
from activities.drain.executor import Actor
from drover.kube.cache import namespace_topic
from drover.model.jobs.moves import JobMove, Phase
from drover.model.nodes.record import Operation
from drover.plan.drain.actions import Agenda
from drover.plan.jobs.placement import record_of
from drover.plan.jobs.restart import Clock, see_through


def clock_of(tools: Tools) -> Clock:
    settings = tools.settings
    return Clock(time.time(), settings.give_up_after.total_seconds(), settings.moves.keep_room.total_seconds())


async def let_go_of_jobs(tools: Tools, operation: Operation) -> list[JobMove]:
    """The moves that the operation drove, which now have no driver."""
    driven = []
    for name in [
        record.name for record in tools.fleet.job_records if record.move and record.move.is_driven_by(operation)
    ]:
        while (record := await tools.job_records.read(name)) and record.move and record.move.is_driven_by(operation):
            if await tools.job_records.write(record, record.move.model_copy(update={"driver": None})):
                driven.append(record.move)
                break
    return driven


async def tend_job(tools: Tools, move: JobMove, *, patient: bool = True) -> bool:
    """Until it has ended, which it says, or waits for room. If not `patient`, only for as long as there is work."""
    actor = Actor(tools, move.mark)
    topics = map(namespace_topic, (tools.settings.namespace, move.job.namespace))
    give_up_at = time.time() + tools.settings.give_up_after.total_seconds()
    async with aclosing(tools.cache.changes(topics)) as changes:
        async for _ in changes:
            tools.cache.require_current()
            record = record_of(tools.fleet, move.name)
            if not (record and record.move and record.move.mark == move.mark):
                break
            agenda, clock = Agenda(), clock_of(tools)
            state = await tools.jobs.state(record.move)
            see_through(agenda, tools.fleet, record, state, clock, actor.was_just_refused)
            for _action, error in await actor.carry_out(agenda.actions):
                raise error
            stopping = max((wait.stopping_until or 0 for wait in agenda.waits), default=0)
            give_up_at = max(give_up_at, stopping + clock.patience)
            waits_for_room = record.move.phase is Phase.PARKED and not record.move.driver
            if not agenda.actions and (waits_for_room or not patient or clock.now >= give_up_at):
                return False
    return True
