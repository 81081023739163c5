"""Batches many callers' alerts into few signals to the router, and refuses alerts when its history is nearly full.

One signal is in flight at a time, and the alerts that arrive meanwhile share the next. A lone alert is sent at once.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from drover.model.alerts.alert import MAX_ALERTS_PER_SIGNAL, MAX_BYTES_PER_SIGNAL, Alert
from drover.model.common.errors import Code, DroverError
from drover.temporal.router import HistorySize, RouterClient

# The router continues as new well before either limit, unless no worker is running. Temporal ends a run at 50 MB.
ROUTER_HISTORY_LIMIT = HistorySize(events=3000, size=12 * 1024 * 1024)
# A server checks the router's history only after sending this much, so each server can pass the limit by this much.
_CHECK_INTERVAL = HistorySize(events=100, size=2 * 1024 * 1024)


@dataclass
class _Submission:
    alerts: deque[tuple[dict[str, Any], int]]  # The alerts that have not been sent yet, with their sizes.
    outcome: asyncio.Future[Exception | None]


class AlertOutbox:
    def __init__(self, router: Callable[[], Awaitable[RouterClient]]) -> None:
        self._router = router
        self._waiting: deque[_Submission] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._unchecked = _CHECK_INTERVAL

    async def send(self, alerts: Sequence[Alert]) -> None:
        """Return once Temporal has all the alerts. After an error or a cancellation it may have only some."""
        if not alerts:
            return
        sized = deque((alert, len(to_json(alert)) + 1) for alert in map(Alert.to_payload, alerts))
        submission = _Submission(sized, asyncio.get_running_loop().create_future())
        self._waiting.append(submission)
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        if error := await submission.outcome:
            raise error

    async def _send_all(self) -> None:
        while self._waiting:
            alerts, size, submissions = self._next_signal()
            failure = None
            try:
                if alerts:
                    await self._signal(alerts, size)
            except Exception as error:  # Each caller of `send` raises it.
                failure = error
            for submission in submissions:
                if not submission.outcome.done() and (failure or not submission.alerts):
                    submission.outcome.set_result(failure)

    def _next_signal(self) -> tuple[list[dict[str, Any]], int, list[_Submission]]:
        alerts: list[dict[str, Any]] = []
        size, submissions = 1, []
        while self._waiting:
            submission = self._waiting[0]
            submissions.append(submission)
            while submission.alerts and not submission.outcome.done():
                alert, alert_size = submission.alerts[0]
                if alerts and (len(alerts) == MAX_ALERTS_PER_SIGNAL or size + alert_size > MAX_BYTES_PER_SIGNAL):
                    return alerts, size, submissions
                submission.alerts.popleft()
                alerts.append(alert)
                size += alert_size
            self._waiting.popleft()
        return alerts, size, submissions

    async def _signal(self, alerts: list[dict[str, Any]], size: int) -> None:
        router = await self._router()
        if self._unchecked.reaches(_CHECK_INTERVAL):
            if (history := await router.history_size()).reaches(ROUTER_HISTORY_LIMIT):
                cause = f"The alert router is behind, with {history.events:,} events and {history.size:,} bytes."
                raise DroverError(Code.NO_WORKER, cause, "Retry later, and check that a worker is running.")
            self._unchecked = HistorySize(0, 0)
        self._unchecked = HistorySize(self._unchecked.events + 1, self._unchecked.size + size)
        await router.signal(alerts)
