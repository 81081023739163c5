"""Carries out the actions that are about a whole job."""

import asyncio
from contextlib import suppress

import structlog

from activities.common.context import Tools, now
from drover.kube.client import ApiError
from drover.model.cluster.objects import Node
from drover.model.common.text import count, some
from drover.model.drain.plan import Mark
from drover.model.jobs.job import Outage
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord
from drover.plan.drain import actions

log = structlog.get_logger()


async def act_on_job(tools: Tools, action: actions.Record | actions.Throw | actions.Outdate | actions.Conclude) -> None:
    records, switches = tools.job_records, tools.jobs.switches
    match action:
        case actions.Record(_, seen, move):
            await records.write(seen, move)
        case actions.Throw(switch, version, mark) if mark:
            if await switches.stop(switch, version, Mark(operation=mark).model_dump_json()):
                log.info("job stopped", kind=switch.kind, job=f"{switch.namespace}/{switch.name}")
        case actions.Throw(switch, version):
            if await switches.resume(switch, version):
                log.info("job resumed", kind=switch.kind, job=f"{switch.namespace}/{switch.name}")
        case actions.Outdate(switch, version):
            with suppress(ApiError):  # what refuses this refuses a late stop too
                await switches.outdate(switch, version)
        case actions.Conclude(record, outage, then):
            assert record.move
            await asyncio.gather(*(_tell(tools, name, record.move, outage) for name in record.move.leaving if outage))
            await (records.write(record, then) if then else records.remove(record))


async def _tell(tools: Tools, name: str, move: JobMove, outage: Outage) -> None:
    """On the claim too, where the node's drain finds it for its result."""
    paused = f"{count(move.gpus, 'GPU')} paused for {outage.seconds:.0f} s{' so far' * outage.ongoing}"
    detail = f"{move.job.name} was stopped once to leave {some(move.leaving)}: {paused}" + f"; {outage.note}" * bool(
        outage.note
    )
    entry = (move.driver or move.mark).entry(f"{move.mark.key}-{move.phase}", "job-moved", detail, now())

    def note(_: Node, record: NodeRecord) -> None:
        if record.has_entry(entry.key):
            return
        record.note(entry)
        if claim := record.claim:
            own = outage.model_copy(update={"shared": not move.is_driven_by(claim.operation)})
            claim.outages = [*(each for each in claim.outages if each.workload != outage.workload), own]

    if (node := tools.fleet.nodes.get(name)) and not node.unreadable:
        await tools.nodes.edit_unless_gone(node.ref, note)
