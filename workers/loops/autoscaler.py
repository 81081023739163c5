"""Looks for something to buy or to release, in the worker's own view of the cluster.

It runs in every worker and not as a workflow, so a fleet that needs nothing adds no history. It only starts
operations, under ids that are the same in every worker, and they decide again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from activities.common.dependencies import Dependencies
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import AUTOSCALE, operation_id
from drover.plan.autoscaling.pending_pods import needs_capacity
from drover.plan.autoscaling.scale_up import ScaleUpDecision, plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.temporal.starting import start_workflow
from workers.loops.autoscaler_maintenance import AutoscalerMaintenance

Answer = TypeVar("Answer")
_GLANCE = 0.1  # seconds between two looks at which pods are pending
_QUIET = 0.25  # pods come in bursts, which are cheaper to buy for together
_LONGEST_BURST = 1.0
_LOOK = 1.0  # between two plans, when no pod has come
_RESTS = 9  # times as long as a look took, so that a large fleet leaves the worker time for its steps
_RAREST_REPEAT = 60.0
_AFTER_TROUBLE = 5.0
log = structlog.get_logger()


class Autoscaler:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._chores = AutoscalerMaintenance(deps)
        self._decision: ScaleUpDecision | None = None
        self._waiting: set[str] = set()
        self._first_came: float | None = None
        self._last_came = self._planned_at = self._took = self._repeat_at = 0.0
        self._asked: tuple[object, float] = None, 0  # what a decision was last started for, and the pause after that

    async def run(self) -> None:
        await asyncio.gather(_for_ever(self._look_at_pods, _GLANCE), _for_ever(self._tend, _LOOK))

    async def _look_at_pods(self) -> float:
        fleet, now = self._deps.fleet, time.monotonic()
        scaled = any(group.spec.scaler for group in fleet.groups)
        waiting = {pod.uid for pod in fleet.pending_pods if needs_capacity(pod)} if scaled else set()
        if waiting - self._waiting:
            self._first_came, self._last_came = self._first_came or now, now
        self._waiting, took = waiting, time.monotonic() - now
        if self._first_came:
            due = max(min(self._last_came + _QUIET, self._first_came + _LONGEST_BURST), self._planned_at + self._took)
        else:
            due = self._planned_at + max(_LOOK, _RESTS * self._took)
        if now >= due:
            await self._plan()
        return took

    async def _plan(self) -> None:
        deps, began = self._deps, time.monotonic()
        self._first_came, self._planned_at, self._decision = None, began, None
        deps.cache.require_current()
        estates = autoscaling_scopes(deps.fleet, deps.settings.autoscaling)
        self._decision = decision = plan_provisioning(deps.fleet, estates, time.time())
        self._planned_at = time.monotonic()
        self._took = self._planned_at - began
        last, pause = self._asked
        if not decision.requests:
            self._asked = None, 0
        elif (decision.requests != last or time.monotonic() >= self._repeat_at) and not await deps.halt.read_cached():
            # The same orders again: a decision was under way, or the worker that made it sees things otherwise.
            pause = min(2 * pause, _RAREST_REPEAT) if decision.requests == last else _LOOK / 2
            self._asked, self._repeat_at = (decision.requests, pause), time.monotonic() + pause
            queue = deps.settings.task_queue
            workflow_id = operation_id(queue, "autoscale", "groups")
            await start_workflow(deps.temporal, queue, AUTOSCALE, workflow_id, {}, "Decide what to buy", once=False)

    async def _tend(self) -> float:
        if not self._decision:
            return 0
        began = time.monotonic()
        self._deps.cache.require_current()
        chores = self._chores.due_tasks(self._decision)
        took = time.monotonic() - began
        await asyncio.gather(*map(_guarded, chores))
        return took


async def _for_ever(look: Callable[[], Awaitable[float]], pause: float) -> None:
    """`look` says for how long it kept the worker from all else."""
    while True:
        took = await _guarded(look)
        await asyncio.sleep(_AFTER_TROUBLE if took is None else max(pause, _RESTS * took))


async def _guarded(chore: Callable[[], Awaitable[Answer]]) -> Answer | None:
    try:
        return await chore()
    except DroverError as error:
        log.warning("autoscaling will try again", code=error.code, cause=error.cause)
    except Exception:
        log.exception("autoscaling failed")
    return None
