"""Works out from an ended alert router's history which alerts and follow-ups it had accepted but not finished."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent

from drover.model.alerts.payloads import AlertBatch, FollowUps, RouterState, RoutingResult
from drover.model.common.temporal_names import ALERT_SIGNAL
from drover.plan.alerts.router_state import alerts_in_signal, record_routing_result, router_name
from drover.temporal.converter import DATA_CONVERTER

DISCARD_REASON = "discard alerts"  # Terminating a router with this reason drops its unfinished work.
_ROUTE_ALERTS, _RUN_FOLLOW_UPS = "route_alerts", "run_errands"
_LOCAL_ACTIVITY = "core_local_activity"


@dataclass(frozen=True)
class UnfinishedRouterWork:
    alerts: AlertBatch  # The first few may have taken effect, in an activity whose result was never recorded.
    follow_ups: FollowUps

    def __bool__(self) -> bool:
        return bool(self.alerts.alerts or self.follow_ups)


def unfinished_router_work(events: Iterable[HistoryEvent]) -> UnfinishedRouterWork:
    """Replay the history. A query needs a workflow task, so it would miss the signals after the last task."""
    replay = _Replay()
    for event in events:
        replay.apply(event)
    alerts = AlertBatch(router=replay.router, first=replay.state.routed, alerts=replay.state.inbox)
    return UnfinishedRouterWork(alerts, replay.state.errands)


class _Replay:
    def __init__(self) -> None:
        self.router = ""
        self.state = RouterState()
        self._scheduled: dict[int, HistoryEvent] = {}

    def apply(self, event: HistoryEvent) -> None:
        if event.HasField("workflow_execution_started_event_attributes"):
            started = event.workflow_execution_started_event_attributes
            self.router = router_name(started.first_execution_run_id)
            if started.continued_execution_run_id and started.input.payloads:
                self.state = RouterState.model_validate(_values(started.input)[0])
        elif (signal := event.workflow_execution_signaled_event_attributes).signal_name == ALERT_SIGNAL:
            self.state.inbox += alerts_in_signal(_values(signal.input))
        elif (marker := event.marker_recorded_event_attributes).marker_name == _LOCAL_ACTIVITY:
            activity_type = json.loads(marker.details["data"].payloads[0].data)["activity_type"]
            if activity_type == _ROUTE_ALERTS and "result" in marker.details:  # A failed activity has no result.
                self._note_routed(marker.details["result"], event)
        elif event.HasField("activity_task_scheduled_event_attributes"):
            self._scheduled[event.event_id] = event
        elif event.HasField("activity_task_completed_event_attributes"):
            self._note_completed(event)
        elif event.workflow_execution_terminated_event_attributes.reason.strip().lower() == DISCARD_REASON:
            self.state = RouterState()

    def _note_completed(self, event: HistoryEvent) -> None:
        completed = event.activity_task_completed_event_attributes
        scheduled = self._scheduled.pop(completed.scheduled_event_id).activity_task_scheduled_event_attributes
        if scheduled.activity_type.name == _ROUTE_ALERTS:
            self._note_routed(completed.result, event)
        elif scheduled.activity_type.name == _RUN_FOLLOW_UPS:
            done, left = FollowUps.model_validate(_values(scheduled.input)[0]), self.state.errands
            del left.starts[: len(done.starts)]
            sent_keys = {message.key for message in done.messages}
            left.messages = [message for message in left.messages if message.key not in sent_keys]

    def _note_routed(self, result: Payloads, event: HistoryEvent) -> None:
        """Drop the routed alerts. A history lacks a local activity's input, so count the outcomes, one per alert."""
        routed = RoutingResult.model_validate(_values(result)[0])
        alerts = sum(routed.fates.values())
        del self.state.inbox[:alerts]
        record_routing_result(self.state, alerts, routed, event.event_time.ToDatetime(UTC))


def _values(payloads: Payloads) -> list[Any]:
    return DATA_CONVERTER.payload_converter.from_payloads(payloads.payloads)
