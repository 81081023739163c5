"""Decides when a worker takes another activity from Temporal.

An activity that waits in Temporal costs nothing, and another worker can take it. One that waits here costs a heartbeat
a second, so a worker that took a thousand at once would do little else.
"""

import asyncio
import time

from temporalio import worker

from drover.kube.client import KubeClient

_MAX_RUNNING = 4000  # Most activities only wait: every recalled node has one.
_BUSY_REQUESTS = 8
# One activity, such as a sweep, can keep the API server busy. A worker is behind only if it also began many lately.
_RECENT_STARTS, _RECENT_SECONDS = 8, 5
# A drain also waits on the watch and on Temporal, where no pending request shows that the worker is behind.
DRAIN_ACTIVITIES = {"admit_drain", "move_pods", "finish_drain"}
_RECENT_DRAIN_STARTS, _RECENT_DRAIN_SECONDS = 24, 2  # This is more than a fleet of merely waiting drains starts.
_POLL_SECONDS = 0.02


class ActivitySlotSupplier(worker.CustomSlotSupplier):
    """The SDK calls every method except `reserve_slot` from its own threads."""

    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._began: dict[worker.SlotPermit, float] = {}  # When each running activity began, oldest first.
        self._draining: dict[worker.SlotPermit, float] = {}

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return permit

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit | None:
        return None if len(self._began) >= _MAX_RUNNING or self._is_behind() else worker.SlotPermit()

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        self._began[ctx.permit] = time.monotonic()
        if getattr(ctx.slot_info, "activity_type", "") in DRAIN_ACTIVITIES:
            self._draining[ctx.permit] = time.monotonic()

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        self._began.pop(ctx.permit, None)
        self._draining.pop(ctx.permit, None)

    def _is_behind(self) -> bool:
        if _began_within(self._draining, _RECENT_DRAIN_STARTS, _RECENT_DRAIN_SECONDS):
            return True
        is_busy = self._kube.requests_in_flight >= _BUSY_REQUESTS
        return is_busy and _began_within(self._began, _RECENT_STARTS, _RECENT_SECONDS)


def _began_within(began: dict[worker.SlotPermit, float], count: int, seconds: float) -> bool:
    newest = list(began.values())[-count:]
    return len(newest) == count and time.monotonic() - newest[0] < seconds
