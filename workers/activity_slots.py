"""When a worker takes another step from Temporal.

A step that waits in Temporal costs nothing, and another worker can have it. One that waits here costs a heartbeat a
second, so a worker that took a thousand at once would do little else.
"""

import asyncio
import time

from temporalio import worker

from drover.kube.client import KubeClient

_STEPS_AT_ONCE = 4000  # most only wait: every recalled node has one
_BUSY_REQUESTS = 8
# One step can keep the API server busy, as a sweep does, and that must not hold up the others.
_NEW_STEPS, _NEW_SECONDS = 8, 5
# A drain also waits on the watch and on Temporal, where no unanswered request shows that the worker is behind.
DRAIN_ACTIVITIES = {"admit_drain", "move_pods", "finish_drain"}
_NEW_DRAIN_STEPS, _NEW_DRAIN_SECONDS = 24, 2  # more than a crowd of drains that only wait report in that time
_LOOK_SECONDS = 0.02


class ActivitySlotSupplier(worker.CustomSlotSupplier):
    """But for `reserve_slot`, the SDK calls these from its own threads."""

    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._began: dict[worker.SlotPermit, float] = {}  # the running steps, the oldest first
        self._draining: dict[worker.SlotPermit, float] = {}

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)
        return permit

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit | None:
        return None if len(self._began) >= _STEPS_AT_ONCE or self._is_behind() else worker.SlotPermit()

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        self._began[ctx.permit] = time.monotonic()
        if getattr(ctx.slot_info, "activity_type", "") in DRAIN_ACTIVITIES:
            self._draining[ctx.permit] = time.monotonic()

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        self._began.pop(ctx.permit, None)
        self._draining.pop(ctx.permit, None)

    def _is_behind(self) -> bool:
        if _are_new(self._draining, _NEW_DRAIN_STEPS, _NEW_DRAIN_SECONDS):
            return True
        return self._kube.requests_in_flight >= _BUSY_REQUESTS and _are_new(self._began, _NEW_STEPS, _NEW_SECONDS)


def _are_new(began: dict[worker.SlotPermit, float], steps: int, seconds: float) -> bool:
    newest = list(began.values())[-steps:]
    return len(newest) == steps and time.monotonic() - newest[0] < seconds
