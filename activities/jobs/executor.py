"""Carries out the actions that are about a whole job."""

import asyncio
from contextlib import suppress

import structlog

from activities.common.dependencies import Dependencies, now
from drover.kube.client import ApiError
from drover.model.cluster.objects import Node
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import OperationMark
from drover.model.jobs.job import Outage
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord
from drover.plan.drain import actions

log = structlog.get_logger()


async def execute_job_action(
    deps: Dependencies,
    action: actions.WriteJobMove | actions.SetSuspended | actions.BumpVersion | actions.FinishJobMove,
) -> None:
    records, switches = deps.job_records, deps.jobs.suspender
    match action:
        case actions.WriteJobMove(_, seen, move):
            await records.write(seen, move)
        case actions.SetSuspended(switch, version, mark) if mark:
            if await switches.suspend(switch, version, OperationMark(operation=mark).model_dump_json()):
                log.info("job stopped", kind=switch.kind, job=f"{switch.namespace}/{switch.name}")
        case actions.SetSuspended(switch, version):
            if await switches.resume(switch, version):
                log.info("job resumed", kind=switch.kind, job=f"{switch.namespace}/{switch.name}")
        case actions.BumpVersion(switch, version):
            with suppress(ApiError):  # what refuses this refuses a late stop too
                await switches.bump_version(switch, version)
        case actions.FinishJobMove(record, outage, then):
            assert record.move
            await asyncio.gather(*(_tell(deps, name, record.move, outage) for name in record.move.leaving if outage))
            await (records.write(record, then) if then else records.remove(record))


async def _tell(deps: Dependencies, name: str, move: JobMove, outage: Outage) -> None:
    """On the claim too, where the node's drain finds it for its result."""
    paused = f"{pluralise(move.gpus, 'GPU')} paused for {outage.seconds:.0f} s{' so far' * outage.ongoing}"
    detail = (
        f"{move.job.name} was stopped once to leave {join_some(move.leaving)}: {paused}"
        + f"; {outage.note}" * bool(outage.note)
    )
    entry = (move.driver or move.mark).history_entry(f"{move.mark.key}-{move.phase}", "job-moved", detail, now())

    def note(_: Node, record: NodeRecord) -> None:
        if record.has_entry(entry.key):
            return
        record.add_entry(entry)
        if claim := record.claim:
            own = outage.model_copy(update={"shared": not move.is_driven_by(claim.operation)})
            claim.outages = [*(each for each in claim.outages if each.workload != outage.workload), own]

    if (node := deps.fleet.nodes.get(name)) and not node.unreadable:
        await deps.nodes.edit_unless_gone(node.ref, note)
