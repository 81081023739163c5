"""Takes every alert of a cluster, holds the nodes that they are about, and starts what each needs.

There is one for each task queue, and it never ends. What it must remember for long is on the Nodes.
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

_EVENTS_A_RUN = 1500
_ROUTED_LOCALLY = 20
_ERRANDS_A_STEP = 200
_ERRANDS_CARRIED = 400
_LONGEST_PAUSE = timedelta(minutes=1)


@workflow.defn(name=ALERT_ROUTER)
class AlertRouter:
    def __init__(self) -> None:
        self._inbox: deque[Any] = deque()
        self._state = RouterState()
        self._trouble = ""
        self._errand: asyncio.Task[None] | None = None

    @workflow.signal(name=ALERT_SIGNAL)
    def alert(self, *arguments: Any) -> None:
        self._inbox.extend(alerts_in_signal(arguments))

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> RouterStatus:
        state = self._state
        return RouterStatus(
            summary="Route alerts",
            step=f"{pluralise(state.routed, 'alert')} routed, {len(self._inbox)} waiting",
            waiting_for=[self._trouble] * bool(self._trouble),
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
        while not self._can_hand_over():
            self._show()
            self._tend_errands()
            if not self._inbox:
                await workflow.wait_condition(lambda: bool(self._inbox or (self._errand and self._errand.done())))
            elif await self._route():
                pause = timedelta(seconds=1)
            else:
                self._show()
                await workflow.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        self._state.inbox = list(self._inbox)
        workflow.continue_as_new(args=[self._state])

    async def _route(self) -> bool:
        """An alert leaves the inbox only once it has taken effect."""
        state, alerts = self._state, next_batch(self._inbox)
        batch = AlertBatch(
            router=router_name(workflow.info().first_execution_run_id), first=state.routed, alerts=alerts
        )
        # A local activity is quicker, but keeps the workflow task open. Temporal fails a task during which a hundred
        # signals arrive, and its results with it, so under a stream a long one would never count.
        execute: Callable[..., Awaitable[RoutingResult]] = workflow.execute_local_activity_method
        if len(self._inbox) > _ROUTED_LOCALLY and len(alerts) > 1:
            execute = partial(workflow.execute_activity_method, heartbeat_timeout=HEARTBEAT_TIMEOUT)
        try:
            routed = await execute(
                AlertActivities.route_alerts,
                batch,
                summary=f"Route {pluralise(len(alerts), 'alert')}",
                start_to_close_timeout=timedelta(minutes=2),
                retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_attempts=3),
            )
        except FailureError as error:  # a local activity's is not wrapped in an ActivityError
            if is_cancelled_exception(error):
                raise asyncio.CancelledError from None
            self._trouble = from_failure(error).cause
            return False
        for _ in alerts:
            self._inbox.popleft()
        self._trouble = ""
        record_routing_result(state, len(alerts), routed, workflow.now())
        if not workflow.unsafe.is_replaying():
            count_routed_alerts(routed.fates)
        return True

    def _tend_errands(self) -> None:
        if self._errand and self._errand.done():
            self._errand.result()
            self._errand = None
        if self._state.errands and not self._errand:
            self._errand = asyncio.create_task(self._run_errands())

    async def _run_errands(self) -> None:
        errands = self._state.errands
        some = FollowUps(starts=errands.starts[:_ERRANDS_A_STEP], messages=errands.messages[:_ERRANDS_A_STEP])
        summary = f"Start {pluralise(len(some.starts), 'operation')}, send {pluralise(len(some.messages), 'message')}"
        try:
            await run_activity(AlertActivities.run_errands, some, summary)
        except DroverError as error:  # they stay on the list
            self._trouble = error.cause
            await workflow.sleep(_LONGEST_PAUSE)
            return
        del errands.starts[: len(some.starts)], errands.messages[: len(some.messages)]

    def _can_hand_over(self) -> bool:
        """Once this run is long, and what is left fits a payload."""
        info = workflow.info()
        if info.get_current_history_length() < _EVENTS_A_RUN and not info.is_continue_as_new_suggested():
            return False
        if (self._errand and not self._errand.done()) or len(self._state.errands) > _ERRANDS_CARRIED:
            return False
        return (
            len(self._inbox) <= MAX_ALERTS_PER_SIGNAL
            and len(json.dumps(list(self._inbox), default=str)) <= MAX_BYTES_PER_SIGNAL
        )

    def _show(self) -> None:
        status = self.status()
        fates = ", ".join(f"{number} {fate}" for fate, number in sorted(status.fates.items()))
        lines = [*status.waiting_for, *filter(None, [fates]), *reversed(status.unplaced)]
        listed = "\n".join(f"- {as_markdown(line)}" for line in lines)
        workflow.set_current_details(f"**{status.summary}**: {status.step}\n\n{listed}")
