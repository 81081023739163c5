"""Receives every alert of a cluster, cordons the affected nodes, and starts the operation that each one needs.

There is one router for each task queue, and it never ends. Its long-term state is stored on the Nodes.
If someone does end it, `workers/loops/router_recovery.py` finishes its work from its history.
"""

import asyncio
import json
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError, is_cancelled_exception

from activities.alerts.router import AlertActivities
from drover.metrics.operations import count_routed_alerts
from drover.model.alerts.alert import MAX_ALERTS_PER_SIGNAL, MAX_BYTES_PER_SIGNAL
from drover.model.alerts.payloads import AlertBatch, FollowUps, RouterState, RouterStatus, RoutingResult
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import ALERT_ROUTER, ALERT_SIGNAL, STATUS_QUERY
from drover.model.common.text import as_markdown, pluralise
from drover.plan.alerts.router_state import alerts_in_signal, next_batch, record_routing_result, router_name
from drover.temporal.failures import from_failure
from workflows.common.calls import HEARTBEAT_TIMEOUT, run_activity

_MAX_EVENTS_PER_RUN = 1500
_MAX_LOCAL_BACKLOG = 20
_FOLLOW_UPS_PER_ACTIVITY = 200
_MAX_FOLLOW_UPS_CARRIED = 400
_LONGEST_PAUSE = timedelta(minutes=1)


@workflow.defn(name=ALERT_ROUTER)
class AlertRouter:
    def __init__(self) -> None:
        self._inbox: deque[Any] = deque()
        self._state = RouterState()
        self._last_error = ""
        self._task: asyncio.Task[None] | None = None  # Runs follow-ups while the main loop goes on routing.

    @workflow.signal(name=ALERT_SIGNAL)
    def alert(self, *arguments: Any) -> None:
        self._inbox.extend(alerts_in_signal(arguments))

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> RouterStatus:
        state = self._state
        return RouterStatus(
            summary="Route alerts",
            step=f"{pluralise(state.routed, 'alert')} routed, {len(self._inbox)} waiting",
            waiting_for=[self._last_error] if self._last_error else [],
            received=state.routed + len(self._inbox),
            backlog=len(self._inbox),
            fates=state.fates,
            unplaced=state.unplaced,
        )

    @workflow.run
    async def run(self, *arguments: Any) -> None:
        if workflow.info().continued_run_id and arguments:
            self._state = RouterState.model_validate(arguments[0])
            self._inbox.extendleft(reversed(self._state.inbox))
            self._state.inbox = []
        pause = timedelta(seconds=1)
        while not self._should_continue_as_new():
            self._publish_status()
            self._start_follow_ups()
            if not self._inbox:
                await workflow.wait_condition(lambda: bool(self._inbox or (self._task and self._task.done())))
            elif await self._route_batch():
                pause = timedelta(seconds=1)
            else:
                self._publish_status()
                await workflow.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        self._state.inbox = list(self._inbox)
        workflow.continue_as_new(args=[self._state])

    async def _route_batch(self) -> bool:
        """Route one batch and return True on success. An alert leaves the inbox only once it has taken effect."""
        state, alerts, name = self._state, next_batch(self._inbox), router_name(workflow.info().first_execution_run_id)
        batch = AlertBatch(router=name, first=state.routed, alerts=alerts)
        # A local activity is quicker, but keeps the workflow task open. Temporal fails a task during which a hundred
        # signals arrive, and discards its results, so under a stream of alerts a long local activity would never count.
        execute: Callable[..., Awaitable[RoutingResult]] = workflow.execute_local_activity_method
        if len(self._inbox) > _MAX_LOCAL_BACKLOG and len(alerts) > 1:
            execute = partial(workflow.execute_activity_method, heartbeat_timeout=HEARTBEAT_TIMEOUT)
        try:
            routed = await execute(
                AlertActivities.route_alerts,
                batch,
                summary=f"Route {pluralise(len(alerts), 'alert')}",
                start_to_close_timeout=timedelta(minutes=2),
                retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_attempts=3),
            )
        except FailureError as error:  # A local activity's failure is not wrapped in an ActivityError.
            if is_cancelled_exception(error):
                raise asyncio.CancelledError from None
            self._last_error = from_failure(error).cause
            return False
        for _ in alerts:
            self._inbox.popleft()
        self._last_error = ""
        record_routing_result(state, len(alerts), routed, workflow.now())
        if not workflow.unsafe.is_replaying():
            count_routed_alerts(routed.fates)
        return True

    def _start_follow_ups(self) -> None:
        if self._task and self._task.done():
            self._task.result()
            self._task = None
        if self._state.errands and not self._task:
            self._task = asyncio.create_task(self._run_follow_ups())

    async def _run_follow_ups(self) -> None:
        pending, limit = self._state.errands, _FOLLOW_UPS_PER_ACTIVITY
        batch = FollowUps(starts=pending.starts[:limit], messages=pending.messages[:limit])
        summary = f"Start {pluralise(len(batch.starts), 'operation')}, send {pluralise(len(batch.messages), 'message')}"
        try:
            await run_activity(AlertActivities.run_follow_ups, batch, summary)
        except DroverError as error:  # The follow-ups stay pending, and are retried.
            self._last_error = error.cause
            await workflow.sleep(_LONGEST_PAUSE)
            return
        del pending.starts[: len(batch.starts)], pending.messages[: len(batch.messages)]

    def _should_continue_as_new(self) -> bool:
        """Return whether this run's history is long and its remaining work fits in one payload."""
        info = workflow.info()
        if info.get_current_history_length() < _MAX_EVENTS_PER_RUN and not info.is_continue_as_new_suggested():
            return False
        if (self._task and not self._task.done()) or len(self._state.errands) > _MAX_FOLLOW_UPS_CARRIED:
            return False
        inbox = list(self._inbox)
        return len(inbox) <= MAX_ALERTS_PER_SIGNAL and len(json.dumps(inbox, default=str)) <= MAX_BYTES_PER_SIGNAL

    def _publish_status(self) -> None:
        status = self.status()
        outcomes = ", ".join(f"{number} {outcome}" for outcome, number in sorted(status.fates.items()))
        lines = [*status.waiting_for, *filter(None, [outcomes]), *reversed(status.unplaced)]
        listed = "\n".join(f"- {as_markdown(line)}" for line in lines)
        workflow.set_current_details(f"**{status.summary}**: {status.step}\n\n{listed}")
