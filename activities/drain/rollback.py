"""Takes an operation's marks off the cluster: after its own failure or cancel, or after it was terminated."""

import asyncio
import time
from contextlib import aclosing, suppress

from activities.budgets.slots import free_slot
from activities.common.context import Tools, now
from activities.drain.executor import Actor
from activities.jobs.orphaned_moves import let_go_of_jobs, tend_job
from activities.nodes.remove_node import see_release_through
from drover.kube.cache import namespace_topic
from drover.kube.kinds import JOBS, NODES
from drover.model.cluster.objects import Node
from drover.model.common.errors import DroverError
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import Deed, Entry, Hold, HoldKind, NodeRecord, Operation
from drover.plan.cutover.reconcile import returns_to_traffic
from drover.plan.drain.actions import Observe, Stop, TakeOutOfTraffic, subject
from drover.plan.drain.rollback import plan_return_of_strays, plan_undo
from drover.plan.nodes.cordon import stays_cordoned

_IMPATIENT_SECONDS = 3.0
_TICK = 0.1
_LINES = 5


async def clear_stale_claim(tools: Tools, node: Node) -> None:
    if node.record.claim:
        await clean_up_if_closed(tools, node.record.claim.operation)


async def clean_up_if_closed(tools: Tools, operation: Operation) -> bool:
    if operation.is_job_move:
        found = await tools.job_records.read(operation.workflow_id)
        if (found and (not found.move or found.move.mark == operation)) or not await tools.liveness.answers_for(
            operation
        ):
            return False
    elif await tools.liveness.is_closed(operation):
        await tools.liveness.outwait_last_calls(operation)
    else:
        return False
    detail = f"{operation} ended without undoing its drain"
    await unwind(tools, operation, operation.entry(f"{operation.key}-cleaned-up", "cleaned-up", detail, now()))
    return True


async def return_strays(tools: Tools, operation: Operation) -> None:
    """For pods that an undo had to leave detached or out of traffic. Their recall may stay open for months."""
    actor = Actor(tools, operation)
    async with aclosing(tools.cache.changes([])) as changes:
        async for _ in changes:
            tools.cache.require_current()
            agenda = plan_return_of_strays(tools.fleet, operation, time.time(), tools.settings.moves)
            errors = [error for _action, error in await actor.carry_out(agenda.actions)]
            if errors or actor.refusals:
                await actor.carry_out(returns_to_traffic(tools.fleet, [operation]))
            if errors:
                raise errors[0]
            if actor.refusals or not agenda.actions:
                return


async def unwind(tools: Tools, operation: Operation, entry: Entry, *, past_deadline: bool = False) -> list[str]:
    """Never lifts a recall. Returns what must be left for later."""
    tools.cache.require_current()
    nodes = [node for node in tools.fleet.nodes if _holds_marks(node.record, operation)]
    for node in nodes:
        if node.record.is_disrupted_by(operation):
            await see_release_through(tools, await tools.cache.read(NODES, "", node.name) or node)
    await _read_recent_writes(tools, nodes)
    # Past its deadline a drain waits for no stopping pod, provided that the successor can go back to the source.
    patient = not past_deadline or any(stays_cordoned(node) for node in nodes)
    jobs = await let_go_of_jobs(tools, operation)
    left, *unfinished = await asyncio.gather(
        _undo_moves(tools, operation, patient=patient), *(_finish_job(tools, job, patient=patient) for job in jobs)
    )
    left += [line for lines in unfinished for line in lines]
    await tools.ledger.cancel(operation)

    unproven: list[str] = []

    def release(node: Node, record: NodeRecord) -> None:
        if _holds_marks(record, operation):
            if record.is_disrupted_by(operation):
                unproven.extend(_keep_held_if_rebooted(node, record, operation))
                record.claim = record.intent = None
            record.holds = [
                hold for hold in record.holds if not (hold.provisional and hold.operation.key == operation.key)
            ]
            record.note(entry)

    for node in nodes:
        await tools.nodes.edit_unless_gone(node.ref, release)
    await free_slot(tools, operation)
    return left + unproven[:1]


async def _finish_job(tools: Tools, move: JobMove, *, patient: bool) -> list[str]:
    try:
        ended = await tend_job(tools, move, patient=patient)
    except DroverError as error:
        if error.transient:
            raise
        return [f"A worker will keep trying to restart {move.job.name}: {error.cause.rstrip('.')}"]
    return [] if ended else [f"{move.job.name} has stopped, and a worker starts it as soon as it can"]


def _keep_held_if_rebooted(node: Node, record: NodeRecord, operation: Operation) -> list[str]:
    """Unknown is not healthy. Says so."""
    intent = record.intent
    if not (intent and intent.sent_at and intent.deed in (Deed.REBOOT, Deed.POWER_OFF)):
        return []
    off = intent.deed is Deed.POWER_OFF
    reason = "Its machine was powered off" if off else "Its reboot was not seen to succeed"
    hold = Hold(kind=HoldKind.REBOOT, operation=operation, since=now(), reason=reason)
    record.holds = [*(each for each in record.holds if each.kind is not HoldKind.REBOOT), hold]
    way_out = f"`drover reboot {node.name}` starts it" if off else f"`drover resume {node.name}` returns it unproven"
    return [f"{node.name} stays cordoned. {reason}: {way_out}"]


def _holds_marks(record: NodeRecord, operation: Operation) -> bool:
    provisional = (hold.operation.key for hold in record.holds if hold.provisional)
    return record.is_disrupted_by(operation) or operation.key in provisional


async def _read_recent_writes(tools: Tools, nodes: list[Node]) -> None:
    """Another worker may have made them a moment ago, and this one's cache may not show them yet."""
    for node in nodes:
        await tools.cache.read_pods_on(node.name)
        for pod in tools.fleet.work_on(node.name):
            if (job := tools.fleet.workload_of(pod)) and job.job:
                await tools.cache.read(JOBS, job.namespace, job.name)
    if any(pod.detached or pod.cutover for node in nodes for pod in tools.fleet.work_on(node.name)):
        with suppress(DroverError):  # the undo goes on with the pools that were last read
            await tools.inference_pools.refresh()
    if nodes:
        await asyncio.gather(tools.pods.read_placeholders(), tools.job_records.refresh())


async def _undo_moves(tools: Tools, operation: Operation, *, patient: bool) -> list[str]:
    actor = Actor(tools, operation)
    refused: dict[str, str] = {}
    patience = tools.settings.give_up_after.total_seconds()
    give_up_at = time.time() + (patience if patient else min(patience, _IMPATIENT_SECONDS))
    async with aclosing(tools.cache.changes([namespace_topic(tools.settings.namespace)], _TICK)) as changes:
        async for _ in changes:
            tools.cache.require_current()
            # A worker that may not take a pod out of traffic still gives the detached one back.
            cuts_over = not any(step.startswith(TakeOutOfTraffic.__name__) for step in refused)
            agenda = plan_undo(tools.fleet, operation, time.time(), tools.settings.moves, cuts_over=cuts_over)
            for wait in agenda.waits:
                if wait.stopping_until and (patient or wait.must_finish):
                    give_up_at = max(give_up_at, wait.stopping_until + patience)
            if giving_up := time.time() >= give_up_at:
                agenda = plan_undo(tools.fleet, operation, time.time(), tools.settings.moves, giving_up=True)
            actions = [action for action in agenda.actions if subject(action) not in refused]
            refused |= {subject(action): error.cause for action, error in await actor.carry_out(actions)}
            for action in actions:
                if isinstance(action, Stop) and (refusal := actor.refusals.get(action.pods[0].uid)):
                    refused[subject(action)] = refusal.wait.words
            # A cutover that is still under way is also among the waits.
            if all(isinstance(action, Observe) for action in actions) and (giving_up or not agenda.waits):
                break
    if refused:
        await actor.carry_out(returns_to_traffic(tools.fleet, [operation]))
    retried = [f"A worker will keep trying what was refused: {cause.rstrip('.')}" for cause in refused.values()]
    return [*agenda.left_for_later, *retried][:_LINES]
