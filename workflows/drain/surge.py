"""Buys one node for a drain that has no room, and gives it back when its work can go home."""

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
from workflows.common.calls import run_shielded
from workflows.common.runbook import Runbook
from workflows.scaling.scale_up import ResizeSession


async def provision_surge_node(runbook: Runbook, target: NodeTarget, timeout: timedelta) -> Surge:
    group = GroupTarget(operation=target.operation, by=target.by, group=GroupRef(name=target.node.group))
    runbook.set_status(f"No room: buying one node for group {group.group.name}")
    source = target.node.name
    turn = ResizeSession(runbook, group, None, timeout, why=f"Room for the work of {source}", stands_in_for=[source])
    try:
        async with turn:
            growth = await turn.scale_up()
            if workflow.patched("surge-is-recorded-within-its-turn"):  # so a termination always finds one record
                return await _record(target, growth)
    except (DroverError, asyncio.CancelledError) as error:
        replaced = isinstance(error, DroverError) and error.code in (Code.SUPERSEDED, Code.GROUP_GONE)
        if (bought := [each.id for each in turn.progress.bought]) and not replaced:
            undo = ScaleRequest(group=group.group.name, count=turn.progress.size - len(bought), only=bought)
            await _start_giving_back(SCALE_GROUP, undo, target, bought[0])
        raise
    return await _record(target, growth)


async def _record(target: NodeTarget, growth: ScaleUpProgress) -> Surge:
    note = RecordSurgeInput(target=target, bought=growth.bought[0].node)
    return await run_shielded(SurgeActivities.note_surge, note, f"Record that {note.bought} was bought")


async def release_surge_node(target: NodeTarget, surge: Surge | None) -> str:
    """Starts its graceful release, and does not wait. Returns a sentence that says so."""
    if surge is None:
        return ""
    name, words = surge.node.name, ""
    check = SurgeCheckInput(target=target, surge=surge)
    if (
        surplus := await run_shielded(SurgeActivities.is_surplus, check, f"See whether {name} is one too many")
    ) is None:
        return f"{name}, which was bought for its work, stays until {target.node.name} is back in service."
    if surplus:
        release = ReleaseRequest(node=name, uid=surge.node.uid, surge=False)
        workflow_id = await _start_giving_back(RELEASE_NODE, release, target, name)
        words = f"{name}, which was bought for its work, is being released by {workflow_id}."
    await run_shielded(SurgeActivities.forget_surge, NodeInput(target=target), "Forget the node that was bought")
    return words


async def _start_giving_back(runbook: str, request: OperationRequest, target: NodeTarget, what: str) -> str:
    """It outlives this operation. Returns its id."""
    workflow_id = f"give-back-{what}-{target.operation.key}"
    request.reason, request.by = as_note(f"It was bought for the work of {target.node.name}"), as_note(target.by)
    with suppress(WorkflowAlreadyStartedError):
        await workflow.start_child_workflow(
            runbook,
            request,
            id=workflow_id,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
    return workflow_id
