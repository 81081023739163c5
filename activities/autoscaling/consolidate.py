"""Decides which defragmentations the groups that consolidate need, and records each before it is started."""

import asyncio
from functools import partial

import structlog
from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from drover.model.autoscaling.payloads import ConsolidationStart
from drover.model.autoscaling.status import ConsolidationRecord
from drover.model.common.temporal_names import operation_id
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.record import Operation
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.consolidation.limits import ConsolidationStep
from drover.plan.consolidation.plan import ConsolidationPlan, plan_consolidation
from drover.plan.defrag.snapshot import FleetSnapshot

_PLAN_SECONDS = 30
log = structlog.get_logger()


class ConsolidationActivities(Activities):
    @activity.defn(name="decide_consolidation")
    async def decide_consolidation(self, operation: Operation) -> list[ConsolidationStart]:
        deps, starts = self._deps, []
        operation = deps.liveness.with_namespace_id(operation)
        with limit_retries():
            deps.cache.require_current()
            await deps.groups.refresh()
            for group in list(deps.fleet.groups):  # Drop an earlier attempt's record, for which nothing was started.
                if (earlier := group.status.autoscaler.consolidation.running) and earlier.decided_by == operation:
                    await deps.groups.edit(group.ref, partial(_set_running, None))
            for step in await self._plan_steps():
                key = f"{step.group.name}-{operation.key[:8]}"
                record = step.record(operation_id(deps.settings.task_queue, "consolidate", key), operation, now())
                await deps.groups.edit(step.owner.ref, partial(_set_running, record))
                starts.append(ConsolidationStart(id=record.id, request=step.request.to_payload(), summary=step.summary))
        return starts

    async def _plan_steps(self) -> list[ConsolidationStep]:
        """Give up on a plan that is slow or hits a bug, because no node is bought until this activity has ended."""
        try:
            async with asyncio.timeout(_PLAN_SECONDS):
                return (await plan_live_consolidation(self._deps)).steps
        except Exception:
            log.exception("planning the consolidation failed")
            return []


async def plan_live_consolidation(deps: Dependencies) -> ConsolidationPlan:
    """Plan in a thread, on a copy of the worker's view, because a large fleet takes seconds."""
    snapshot, settings = FleetSnapshot(deps.fleet), deps.settings

    def plan() -> ConsolidationPlan:
        fleet = snapshot.build()
        return plan_consolidation(fleet, autoscaling_scopes(fleet, settings.autoscaling), settings.budget, now())

    return await asyncio.to_thread(plan)


def _set_running(record: ConsolidationRecord | None, _: Group, status: GroupStatus) -> None:
    status.autoscaler.consolidation.running = record
