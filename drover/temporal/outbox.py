"""Gets many callers' alerts to the router in few signals, and never more than its history can hold.

One signal is in flight at a time, and what arrives meanwhile shares the next. So a lone alert waits for nothing.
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

# The router continues as new well before either, unless no worker runs it. Temporal ends a run at 50 MB.
ROUTER_HISTORY_LIMIT = HistorySize(events=3000, size=12 * 1024 * 1024)
_UNMEASURED = HistorySize(events=100, size=2 * 1024 * 1024)  # what each server may add between two looks


@dataclass
class _Parcel:
    alerts: deque[tuple[dict[str, Any], int]]  # those not yet sent, with their sizes
    outcome: asyncio.Future[Exception | None]


class AlertOutbox:
    def __init__(self, router: Callable[[], Awaitable[RouterClient]]) -> None:
        self._router = router
        self._waiting: deque[_Parcel] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._added = _UNMEASURED

    async def send(self, alerts: Sequence[Alert]) -> None:
        """Returns once Temporal has them all. After an error or a cancel it may have some."""
        if not alerts:
            return
        sized = deque((each, len(to_json(each)) + 1) for each in map(Alert.to_payload, alerts))
        parcel = _Parcel(sized, asyncio.get_running_loop().create_future())
        self._waiting.append(parcel)
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        if error := await parcel.outcome:
            raise error

    async def _send_all(self) -> None:
        while self._waiting:
            alerts, size, parcels = self._next_signal()
            failure = None
            try:
                if alerts:
                    await self._signal(alerts, size)
            except Exception as error:  # its callers raise it
                failure = error
            for parcel in parcels:
                if not parcel.outcome.done() and (failure or not parcel.alerts):
                    parcel.outcome.set_result(failure)

    def _next_signal(self) -> tuple[list[dict[str, Any]], int, list[_Parcel]]:
        alerts: list[dict[str, Any]] = []
        size, parcels = 1, []
        while self._waiting:
            parcel = self._waiting[0]
            parcels.append(parcel)
            while parcel.alerts and not parcel.outcome.done():
                alert, alert_size = parcel.alerts[0]
                if alerts and (len(alerts) == MAX_ALERTS_PER_SIGNAL or size + alert_size > MAX_BYTES_PER_SIGNAL):
                    return alerts, size, parcels
                parcel.alerts.popleft()
                alerts.append(alert)
                size += alert_size
            self._waiting.popleft()
        return alerts, size, parcels

    async def _signal(self, alerts: list[dict[str, Any]], size: int) -> None:
        router = await self._router()
        if self._added.reaches(_UNMEASURED):
            if (history := await router.history_size()).reaches(ROUTER_HISTORY_LIMIT):
                cause = f"The alert router is behind, with {history.events:,} events and {history.size:,} bytes."
                raise DroverError(Code.NO_WORKER, cause, "Send it again later, and check that a worker is running.")
            self._added = HistorySize(0, 0)
        self._added = HistorySize(self._added.events + 1, self._added.size + size)
        await router.signal(alerts)
