"""Watches the groups that consolidate. It stores which nodes are underused, and follows the running operation."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from activities.autoscaling.consolidate import plan_live_consolidation
from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Dependencies
from drover.model.autoscaling.payloads import CONSOLIDATE_FIRST
from drover.model.autoscaling.status import ConsolidationRecord, UnderusedNode
from drover.model.budgets.slots import NodeBudgetState
from drover.model.common.errors import Code
from drover.model.common.temporal_names import AUTOSCALE, DEFRAG_NODE, operation_id
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, GroupStatus
from drover.plan.autoscaling.scale_up import ScaleUpDecision
from drover.plan.autoscaling.scopes import autoscaling_times
from drover.plan.consolidation import records
from drover.temporal.connection import translate_rpc_errors
from drover.temporal.starting import start_workflow

_PASS_INTERVAL = timedelta(seconds=15)
_PASSES_PER_DELAY = 4  # A group with a short `idleAfter` is looked at more often.
_CANCELLED = Blocker(code=Code.CANCELLED, cause="A person stopped it, or it kept pods waiting, or the window closed.")
_TIMEOUT = timedelta(seconds=10)


async def start_decision(deps: Dependencies) -> None:
    """Start the autoscaler's decision, unless one is running. Its fixed id makes decisions run one at a time."""
    queue, consolidates = deps.settings.task_queue, any(group.spec.consolidates for group in deps.fleet.groups)
    workflow_id, request = operation_id(queue, "autoscale", "groups"), CONSOLIDATE_FIRST if consolidates else {}
    await start_workflow(deps.temporal, queue, AUTOSCALE, workflow_id, request, "Decide what to buy", once=False)


class ConsolidationLoop:
    """Each public method is one pass, and returns how long it spent computing."""

    def __init__(self, deps: Dependencies, latest_decision: Callable[[], ScaleUpDecision | None]) -> None:
        self._deps, self._latest_decision = deps, latest_decision
        self._looked_at = 0.0

    async def look_for_work(self) -> float:
        deps, began = self._deps, time.monotonic()
        owners = [group for group in deps.fleet.groups if group.spec.consolidates or _stored_underused(group)]
        delays = (autoscaling_times(owner, deps.settings.autoscaling).idle_after for owner in owners)
        interval = min([_PASS_INTERVAL, *(delay / _PASSES_PER_DELAY for delay in delays)])
        if not owners or began < self._looked_at + interval.total_seconds():
            return 0
        self._looked_at = began
        deps.cache.require_current()
        plan = await plan_live_consolidation(deps)
        took, halted = time.monotonic() - began, await deps.halt.read_cached()
        for owner in (owner for owner in owners if not owner.unreadable):
            stored = _stored_underused(owner)
            seen = plan.underused.get(owner.name, stored if owner.spec.consolidates else {})
            for node in plan.underused.get(owner.name, {}).values() if halted else ():
                node.why = node.why or "Drover is halted."
            if seen != stored:
                await deps.groups.edit(owner.ref, partial(_store_underused, seen))
        if plan.steps and not halted:
            await start_decision(deps)
        return took

    async def follow_operations(self) -> float:
        for owner in list(self._deps.fleet.groups):
            if record := owner.status.autoscaler.consolidation.running:
                await self._follow(owner, record)
        return 0

    async def _follow(self, owner: Group, record: ConsolidationRecord) -> None:
        """Cancel the operation if it must stop, and close its record once it has ended."""
        deps, liveness = self._deps, self._deps.liveness
        if await liveness.is_running(record.id):
            if not owner.spec.consolidates or await self._must_stop(record):
                with translate_rpc_errors(deps.temporal):
                    await deps.temporal.get_workflow_handle(record.id).cancel(rpc_timeout=_TIMEOUT)
            return
        # The decision starts the operation, so only after the decision has ended does its absence prove anything.
        if not await liveness.is_closed(record.decided_by) or await liveness.is_running(record.id):
            return
        failure = None
        if error := await liveness.failure_of(record.id):
            failure = Blocker(code=error.code, cause=error.cause)
        elif not await liveness.has_completed(record.id):
            failure = _CANCELLED
        delay = autoscaling_times(owner, deps.settings.autoscaling).idle_after

        def close(_: Group, status: GroupStatus) -> None:
            records.close_record(status.autoscaler.consolidation, record.id, failure, delay, datetime.now(UTC))

        await deps.groups.edit(owner.ref, close)

    async def _must_stop(self, record: ConsolidationRecord) -> bool:
        queued = bool(record.for_pods) and await self._is_queued(record.group)
        decision, nodes, now = self._latest_decision(), self._deps.fleet.fenced_nodes, datetime.now(UTC)
        fenced = [node.name for node in nodes if any(fence.workflow_id == record.id for fence in node.record.fences)]
        closed = budget_rules_for(self._deps, record.group).opens_at(now) > now
        pending = decision.pending_by_node if decision else {}
        return records.must_stop(record, pending, fenced, now, window_closed=closed, queued=queued)

    async def _is_queued(self, group: str) -> bool:
        """Only one defragmentation runs in a group, so all the drains of that type are its own."""
        slots = (await self._deps.node_budgets.all()).get(group, NodeBudgetState())
        holding, waiting = ({ticket.operation.type for ticket in tickets} for tickets in (slots.holders, slots.queue))
        return DEFRAG_NODE in waiting - holding


def _stored_underused(group: Group) -> dict[str, UnderusedNode]:
    return group.status.autoscaler.consolidation.underused


def _store_underused(seen: dict[str, UnderusedNode], _: Group, status: GroupStatus) -> None:
    records.store_underused(status.autoscaler.consolidation, seen)
