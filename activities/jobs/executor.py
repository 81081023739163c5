"""Carries out the drain actions that apply to a whole job."""

import asyncio
from contextlib import suppress

import structlog

from activities.common.dependencies import Dependencies, now
from drover.kube.client import ApiError
from drover.model.cluster.objects import Node
from drover.model.common.text import join_some, pluralise
from drover.model.drain.pod_marks import OperationMark
from drover.model.jobs.job import Outage
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord
from drover.plan.drain import actions

log = structlog.get_logger()

JobAction = actions.WriteJobMove | actions.SetSuspended | actions.BumpVersion | actions.FinishJobMove


async def execute_job_action(deps: Dependencies, action: JobAction) -> None:
    records, suspender = deps.job_records, deps.jobs.suspender
    match action:
        case actions.WriteJobMove(_, seen, move):
            await records.write(seen, move)
        case actions.SetSuspended(field, version, mark) if mark:
            if await suspender.suspend(field, version, OperationMark(operation=mark).model_dump_json()):
                log.info("job stopped", kind=field.kind, job=f"{field.namespace}/{field.name}")
        case actions.SetSuspended(field, version):
            if await suspender.resume(field, version):
                log.info("job resumed", kind=field.kind, job=f"{field.namespace}/{field.name}")
        case actions.BumpVersion(field, version):
            with suppress(ApiError):  # whatever refuses this write would also refuse a late suspension
                await suspender.bump_version(field, version)
        case actions.FinishJobMove(record, outage, then):
            assert record.move
            nodes = record.move.leaving
            await asyncio.gather(*(_record_outage(deps, name, record.move, outage) for name in nodes if outage))
            await (records.write(record, then) if then else records.remove(record))


async def _record_outage(deps: Dependencies, name: str, move: JobMove, outage: Outage) -> None:
    """Write the outage to the node's history, and to its claim, from which the node's drain builds its result."""
    paused = f"{pluralise(move.gpus, 'GPU')} paused for {outage.seconds:.0f} s{' so far' if outage.ongoing else ''}"
    note = f"; {outage.note}" if outage.note else ""
    detail = f"{move.job.name} was stopped once to leave {join_some(move.leaving)}: {paused}{note}"
    entry = (move.driver or move.mark).history_entry(f"{move.mark.key}-{move.phase}", "job-moved", detail, now())

    def add_outage(_: Node, record: NodeRecord) -> None:
        if record.has_entry(entry.key):
            return
        record.add_entry(entry)
        if claim := record.claim:
            own = outage.model_copy(update={"shared": not move.is_driven_by(claim.operation)})
            claim.outages = [*(other for other in claim.outages if other.workload != outage.workload), own]

    if (node := deps.fleet.nodes.get(name)) and not node.unreadable:
        await deps.nodes.edit_unless_gone(node.ref, add_outage)
