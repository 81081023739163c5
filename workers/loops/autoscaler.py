"""Watches this worker's cache of the cluster for nodes to provision or release.

This runs in every worker and not as a workflow, so a fleet that needs nothing adds no history. It only starts
operations, under ids that are the same in every worker, and each operation makes its decision again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from activities.common.dependencies import Dependencies
from drover.model.autoscaling.payloads import ProvisionRequest
from drover.model.common.errors import DroverError
from drover.plan.autoscaling.pending_pods import needs_capacity
from drover.plan.autoscaling.scale_up import ScaleUpDecision, plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes
from workers.loops.autoscaler_maintenance import AutoscalerMaintenance
from workers.loops.consolidation import ConsolidationLoop, start_decision

Value = TypeVar("Value")
_POLL_SECONDS = 0.1  # How often the pending pods are checked.
_QUIET_SECONDS = 0.25  # Pods come in bursts, and it is cheaper to provision for a whole burst.
_MAX_BURST_SECONDS = 1.0
_PLAN_SECONDS = 1.0  # How often a plan is made while no new pod appears.
_IDLE_FACTOR = 9  # Sleep this many times as long as a pass took, so that a large fleet leaves time for activities.
_MAX_REPEAT_SECONDS = 60.0
_RETRY_SECONDS = 5.0
log = structlog.get_logger()


class Autoscaler:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._maintenance = AutoscalerMaintenance(deps)
        self._decision: ScaleUpDecision | None = None
        self._pending: set[str] = set()
        self._burst_start: float | None = None
        self._burst_end = self._planned_at = self._plan_took = self._repeat_at = self._repeat_delay = 0.0
        self._last_requests: list[ProvisionRequest] = []  # A decision was last started for these.

    async def run(self) -> None:
        consolidation = ConsolidationLoop(self._deps, lambda: self._decision)
        tasks = self._maintain, consolidation.follow_operations, consolidation.look_for_work
        await asyncio.gather(_repeat(self._poll_pods, _POLL_SECONDS), *(_repeat(task, _PLAN_SECONDS) for task in tasks))

    async def _poll_pods(self) -> float:
        fleet, now = self._deps.fleet, time.monotonic()
        autoscaled = any(group.spec.scaler for group in fleet.groups)
        pending = {pod.uid for pod in fleet.pending_pods if needs_capacity(pod)} if autoscaled else set()
        if pending - self._pending:
            self._burst_start, self._burst_end = self._burst_start or now, now
        self._pending, took = pending, time.monotonic() - now
        if self._burst_start:
            burst_over = min(self._burst_end + _QUIET_SECONDS, self._burst_start + _MAX_BURST_SECONDS)
            due = max(burst_over, self._planned_at + self._plan_took)
        else:
            due = self._planned_at + max(_PLAN_SECONDS, _IDLE_FACTOR * self._plan_took)
        if now >= due:
            await self._plan()
        return took

    async def _plan(self) -> None:
        deps, began = self._deps, time.monotonic()
        self._burst_start, self._planned_at, self._decision = None, began, None
        deps.cache.require_current()
        scopes = autoscaling_scopes(deps.fleet, deps.settings.autoscaling)
        self._decision = decision = plan_provisioning(deps.fleet, scopes, time.time())
        self._planned_at = time.monotonic()
        self._plan_took = self._planned_at - began
        # The same requests recur if a decision was under way, or if the worker that made it has a different view.
        repeated = decision.requests == self._last_requests
        if not decision.requests:
            self._last_requests = []
        elif (not repeated or time.monotonic() >= self._repeat_at) and not await deps.halt.read_cached():
            self._repeat_delay = min(2 * self._repeat_delay, _MAX_REPEAT_SECONDS) if repeated else _PLAN_SECONDS / 2
            self._last_requests, self._repeat_at = decision.requests, time.monotonic() + self._repeat_delay
            await start_decision(deps)

    async def _maintain(self) -> float:
        if not self._decision:
            return 0
        began = time.monotonic()
        self._deps.cache.require_current()
        tasks = self._maintenance.take_due_tasks(self._decision)
        took = time.monotonic() - began
        await asyncio.gather(*map(_log_errors, tasks))
        return took


async def _repeat(task: Callable[[], Awaitable[float]], interval: float) -> None:
    """Run `task` for ever. It returns how long it blocked the event loop."""
    while True:
        took = await _log_errors(task)
        await asyncio.sleep(_RETRY_SECONDS if took is None else max(interval, _IDLE_FACTOR * took))


async def _log_errors(task: Callable[[], Awaitable[Value]]) -> Value | None:
    try:
        return await task()
    except DroverError as error:
        log.warning("autoscaling will try again", code=error.code, cause=error.cause)
    except Exception:
        log.exception("autoscaling failed")
    return None
