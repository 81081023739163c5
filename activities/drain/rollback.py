"""Takes an operation's marks off the cluster after it has failed, been cancelled or been terminated."""

import asyncio
import time
from contextlib import aclosing, suppress

from activities.budgets.slots import free_slot
from activities.common.dependencies import Dependencies, now
from activities.drain.executor import ActionExecutor
from activities.jobs.orphaned_moves import orphan_job_moves, reconcile_orphaned_move
from activities.nodes.power_calls import restore_power
from activities.nodes.remove_node import finish_committed_release
from drover.kube.cache import namespace_topic
from drover.kube.kinds import JOBS, NODES
from drover.model.cluster.objects import Node
from drover.model.common.errors import DroverError
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import CloudAction, Entry, Hold, HoldKind, NodeRecord, Operation
from drover.plan.assist.asked_pods import end_assist
from drover.plan.cutover.reconcile import plan_return_to_traffic
from drover.plan.drain.actions import ObserveCutover, Stop, TakeOutOfTraffic, action_key
from drover.plan.drain.rollback import plan_orphan_restore, plan_undo
from drover.plan.nodes.cordon import stays_cordoned

_IMPATIENT_SECONDS = 3.0
_TICK = 0.1
_MAX_LINES = 5


async def clear_stale_claim(deps: Dependencies, node: Node) -> None:
    if node.record.claim:
        await clean_up_if_closed(deps, node.record.claim.operation)


async def clean_up_if_closed(deps: Dependencies, operation: Operation) -> bool:
    """Roll the operation back if its workflow has ended, and return whether that happened."""
    if operation.is_job_move:
        found = await deps.job_records.read(operation.workflow_id)
        if (found and (not found.move or found.move.mark == operation)) or not await deps.liveness.owns(operation):
            return False
    elif await deps.liveness.is_closed(operation):
        await deps.liveness.await_in_flight_calls(operation)
    else:
        return False
    detail = f"{operation} ended without undoing its drain"
    entry = operation.history_entry(f"{operation.key}-cleaned-up", "cleaned-up", detail, now())
    await roll_back_operation(deps, operation, entry)
    return True


async def restore_orphaned_pods(deps: Dependencies, operation: Operation) -> None:
    """Restore pods that an undo had to leave detached or out of traffic. Their recall may stay open for months."""
    executor = ActionExecutor(deps, operation)
    async with aclosing(deps.cache.changes([])) as changes:
        async for _ in changes:
            deps.cache.require_current()
            todo = plan_orphan_restore(deps.fleet, operation, time.time(), deps.settings.moves)
            errors = [error for _action, error in await executor.execute(todo.actions)]
            if errors or executor.refusals:
                await executor.execute(plan_return_to_traffic(deps.fleet, [operation]))
            if errors:
                raise errors[0]
            if executor.refusals or not todo.actions:
                return


async def roll_back_operation(
    deps: Dependencies, operation: Operation, entry: Entry, *, past_deadline: bool = False, ends_assist: bool = True
) -> list[str]:
    """Undo the operation's changes, but never lift a recall. Describe whatever is left to the periodic clean-up."""
    deps.cache.require_current()
    if ends_assist:
        await _let_evictions_pass(deps, operation, entry)
    nodes = [node for node in deps.fleet.nodes if _holds_marks(node.record, operation)]
    why_off: dict[str, str] = {}
    for node in nodes:
        if node.record.is_disrupted_by(operation):
            current = await deps.cache.read(NODES, "", node.name) or node
            await finish_committed_release(deps, current)
            if current.record.is_disrupted_by(operation):
                why_off[node.name] = await _restore_power_or_notify(deps, current, operation)
    await _read_recent_writes(deps, nodes)
    # Past its deadline, a drain does not wait for stopping pods, provided that replacements can return to the node.
    patient = not past_deadline or any(stays_cordoned(node) for node in nodes)
    patient &= not operation.is_defrag  # It has stopped no pod itself, and room that it has not made will not appear.
    jobs = await orphan_job_moves(deps, operation)
    left, *unfinished = await asyncio.gather(
        _undo_moves(deps, operation, patient=patient), *(_finish_job(deps, job, patient=patient) for job in jobs)
    )
    left += [line for lines in unfinished for line in lines]
    await deps.ledger.cancel(operation)
    reboot_notes: list[str] = []

    def release(node: Node, record: NodeRecord) -> None:
        if _holds_marks(record, operation):
            if record.is_disrupted_by(operation):
                reboot_notes.extend(_keep_held_if_rebooted(node, record, operation, why_off.get(node.name, "")))
                record.claim = record.intent = None
            record.holds = [hold for hold in record.holds if not _is_provisional_hold_of(hold, operation)]
            record.add_entry(entry)

    for node in nodes:
        await deps.nodes.edit_unless_gone(node.ref, release)
    await free_slot(deps, operation)
    return left + reboot_notes[:1]


async def _let_evictions_pass(deps: Dependencies, operation: Operation, entry: Entry) -> None:
    """End the operation's assist. This comes first, because the rest of an undo may take minutes."""

    def give_up(node: Node, record: NodeRecord) -> None:
        if record.is_assisted_by(operation):
            end_assist(deps.fleet, node, record, time.time(), gives_up=True)
            record.add_entry(entry)

    for node in [node for node in deps.fleet.nodes if node.record.is_assisted_by(operation)]:
        await deps.nodes.edit_unless_gone(node.ref, give_up)


async def _finish_job(deps: Dependencies, move: JobMove, *, patient: bool) -> list[str]:
    try:
        ended = await reconcile_orphaned_move(deps, move, patient=patient)
    except DroverError as error:
        if error.transient:
            raise
        return [f"A worker will keep trying to restart {move.job.name}: {error.cause.rstrip('.')}"]
    return [] if ended else [f"{move.job.name} has stopped, and a worker starts it as soon as it can"]


async def _restore_power_or_notify(deps: Dependencies, node: Node, operation: Operation) -> str:
    """Return why the machine may still be off. Nobody reads the result of a cancelled or terminated workflow."""
    if why := await restore_power(deps, node):
        message = Message(
            key=f"{operation.key}-no-power",
            topic=NotificationTopic.NEEDS_PERSON,
            at=now(),
            title=f"{node.name} may have no power",
            cause=f"{operation} ended before the machine was seen to be on again. {why}",
            way_out=f"`drover reboot {node.name}` starts it.",
            node=node.name,
            group=deps.fleet.group_name(node),
            workflow_id=operation.workflow_id,
        )
        await deps.notifier.notify(message)
    return why


def _keep_held_if_rebooted(node: Node, record: NodeRecord, operation: Operation, why_off: str) -> list[str]:
    """Hold a node whose reboot was sent but not seen to succeed, because its health is unknown. Say what to do."""
    intent = record.intent
    if not (intent and intent.sent_at and intent.deed in (CloudAction.REBOOT, CloudAction.POWER_OFF)):
        return []
    reason = "Its machine may have no power" if why_off else "Its reboot was not seen to succeed"
    hold = Hold(kind=HoldKind.REBOOT, operation=operation, since=now(), reason=reason)
    record.holds = [*(other for other in record.holds if other.kind is not HoldKind.REBOOT), hold]
    resume = f"`drover resume {node.name}` puts the node back in production without passing its checks"
    advice = f"{why_off.rstrip('.')}. `drover reboot {node.name}` starts it" if why_off else resume
    return [f"{node.name} stays cordoned. {reason}: {advice}"]


def _holds_marks(record: NodeRecord, operation: Operation) -> bool:
    return record.is_disrupted_by(operation) or any(_is_provisional_hold_of(hold, operation) for hold in record.holds)


def _is_provisional_hold_of(hold: Hold, operation: Operation) -> bool:
    return hold.provisional and hold.operation.key == operation.key


async def _read_recent_writes(deps: Dependencies, nodes: list[Node]) -> None:
    """Read what another worker may have written a moment ago, which this worker's cache may not show yet."""
    for node in nodes:
        await deps.cache.refresh_pods_on(node.name)
        for pod in deps.fleet.pods_to_drain(node.name):
            if (job := deps.fleet.workload_of(pod)) and job.job:
                await deps.cache.read(JOBS, job.namespace, job.name)
    if any(pod.detached or pod.cutover for node in nodes for pod in deps.fleet.pods_to_drain(node.name)):
        with suppress(DroverError):  # the undo goes on with the pools that were last read
            await deps.inference_pools.refresh()
    if nodes:
        await asyncio.gather(deps.pods.read_placeholders(), deps.job_records.refresh())


async def _undo_moves(deps: Dependencies, operation: Operation, *, patient: bool) -> list[str]:
    executor = ActionExecutor(deps, operation)
    refused: dict[str, str] = {}
    timeout = deps.settings.give_up_after.total_seconds()
    give_up_at = time.time() + (timeout if patient else min(timeout, _IMPATIENT_SECONDS))
    async with aclosing(deps.cache.changes([namespace_topic(deps.settings.namespace)], _TICK)) as changes:
        async for _ in changes:
            deps.cache.require_current()
            # A worker that is not permitted to take a pod out of traffic still returns the detached pod.
            cuts_over = not any(key.startswith(TakeOutOfTraffic.__name__) for key in refused)
            todo = plan_undo(deps.fleet, operation, time.time(), deps.settings.moves, cuts_over=cuts_over)
            for wait in todo.waits:
                if wait.stopping_until and (patient or wait.must_finish):
                    give_up_at = max(give_up_at, wait.stopping_until + timeout)
            if giving_up := time.time() >= give_up_at:
                todo = plan_undo(deps.fleet, operation, time.time(), deps.settings.moves, giving_up=True)
            actions = [action for action in todo.actions if action_key(action) not in refused]
            refused |= {action_key(action): error.cause for action, error in await executor.execute(actions)}
            for action in actions:
                if isinstance(action, Stop) and (refusal := executor.refusals.get(action.pods[0].uid)):
                    refused[action_key(action)] = refusal.wait.message
            # A cutover that is still under way is also among the waits.
            if all(isinstance(action, ObserveCutover) for action in actions) and (giving_up or not todo.waits):
                break
    if refused:
        await executor.execute(plan_return_to_traffic(deps.fleet, [operation]))
    retried = [f"A worker will keep trying what was refused: {cause.rstrip('.')}" for cause in refused.values()]
    return [*todo.left_for_later, *retried][:_MAX_LINES]
