"""Buys one surge node for a drain whose pods fit nowhere else, and releases it once the drained node is back."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.drain.surge import SurgeActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeInput, NodeTarget
from drover.model.common.requests import OperationRequest, as_note
from drover.model.common.temporal_names import RELEASE_NODE, SCALE_GROUP
from drover.model.drain.payloads import RecordSurgeInput, SurgeCheckInput
from drover.model.groups.payloads import GroupTarget
from drover.model.groups.status import GroupRef
from drover.model.nodes.record import Surge
from drover.model.nodes.requests import ReleaseRequest
from drover.model.scaling.payloads import ScaleUpProgress
from drover.model.scaling.requests import ScaleRequest
from workflows.common.calls import run_shielded, start_and_leave
from workflows.common.runbook import Runbook
from workflows.scaling.resize_lock import ResizeSession


async def provision_surge_node(runbook: Runbook, target: NodeTarget, timeout: timedelta) -> Surge:
    group = GroupTarget(operation=target.operation, by=target.by, group=GroupRef(name=target.node.group))
    source = target.node.name
    runbook.set_status(f"Buying one node for group {group.group.name}, because the pods fit on no other node")
    why = f"Capacity for the pods of {source}"
    resize = ResizeSession(runbook, group, None, timeout, why=why, stands_in_for=[source])
    try:
        async with resize:
            progress = await resize.scale_up()
            if workflow.patched("surge-is-recorded-within-its-turn"):  # so that a termination always finds one record
                return await _record(target, progress)
    except (DroverError, asyncio.CancelledError) as error:
        replaced = isinstance(error, DroverError) and error.code in (Code.SUPERSEDED, Code.GROUP_GONE)
        if (bought := [machine.id for machine in resize.progress.bought]) and not replaced:
            undo = ScaleRequest(group=group.group.name, count=resize.progress.size - len(bought), only=bought)
            await _start_release(SCALE_GROUP, undo, target, bought[0])
        raise
    return await _record(target, progress)


async def _record(target: NodeTarget, progress: ScaleUpProgress) -> Surge:
    note = RecordSurgeInput(target=target, bought=progress.bought[0].node)
    return await run_shielded(SurgeActivities.record_surge, note, f"Record that {note.bought} was bought")


async def release_surge_node(target: NodeTarget, surge: Surge | None) -> str:
    """Start a graceful release of the surge node without waiting for it. Return a sentence that says what happens."""
    if surge is None:
        return ""
    name, message, check = surge.node.name, "", SurgeCheckInput(target=target, surge=surge)
    is_surplus = await run_shielded(SurgeActivities.is_surplus, check, f"Check whether {name} is still needed")
    if is_surplus is None:
        return f"{name}, which was bought for its work, stays until {target.node.name} is back in service."
    if is_surplus:
        release = ReleaseRequest(node=name, uid=surge.node.uid, surge=False)
        workflow_id = await _start_release(RELEASE_NODE, release, target, name)
        message = f"{name}, which was bought for its work, is being released by {workflow_id}."
    await run_shielded(SurgeActivities.forget_surge, NodeInput(target=target), "Forget the node that was bought")
    return message


async def _start_release(runbook: str, request: OperationRequest, target: NodeTarget, what: str) -> str:
    """Start a workflow that outlives this operation, and return its id."""
    workflow_id = f"give-back-{what}-{target.operation.key}"
    request.reason, request.by = as_note(f"It was bought for the work of {target.node.name}"), as_note(target.by)
    with suppress(WorkflowAlreadyStartedError):
        await start_and_leave(runbook, request, workflow_id)
    return workflow_id
