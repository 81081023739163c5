"""Finishes what an alert router had accepted when it was terminated, was cancelled or failed."""

import asyncio
from datetime import datetime
from itertools import islice
from uuid import uuid4

import structlog

from activities.alerts.router import AlertActivities
from activities.common.dependencies import Dependencies, now
from drover.kube.recovery.ended_routers import KEPT_FOR, MAX_RUNS_KEPT, EndedRouters
from drover.plan.alerts.router_state import next_batch, wrap_for_next_router
from drover.temporal.outbox import ROUTER_HISTORY_LIMIT
from drover.temporal.router_history import UnfinishedRouterWork, unfinished_router_work

_PAUSE_SECONDS = 1
log = structlog.get_logger()


class RouterRecovery:
    """Reads the unfinished work from the ended router's history, so accepting an alert costs only its signal."""

    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._records = EndedRouters(deps.cache.client, deps.settings.namespace, uuid4().hex)
        self._settled: set[str] = set()  # The ended runs that are known to need nothing more.

    async def recover(self) -> None:
        router = self._deps.router
        ended = await router.ended_runs(now() - KEPT_FOR, MAX_RUNS_KEPT)
        self._settled &= ended.keys()
        if ended.keys() - self._settled:
            self._settled |= await self._records.finished_run_ids()
        for run_id in sorted(ended.keys() - self._settled, key=lambda run_id: ended[run_id]):
            events = await router.events_of(run_id)
            unfinished = await asyncio.to_thread(unfinished_router_work, events)
            if not unfinished or await self._finish(run_id, ended[run_id], unfinished):
                self._settled.add(run_id)

    async def _finish(self, run_id: str, closed_at: datetime, unfinished: UnfinishedRouterWork) -> bool:
        """Hand the work over, or return False if another worker is doing so. Repeating it after a crash is harmless."""
        router, alerts = self._deps.router, wrap_for_next_router(unfinished.alerts)
        progress = await self._records.advance(run_id, closed_at)
        while progress and progress.sent < len(alerts):
            is_full = (await router.history_size()).reaches(ROUTER_HISTORY_LIMIT)
            batch = [] if is_full else next_batch(islice(alerts, progress.sent, None))
            await (router.signal(batch) if batch else asyncio.sleep(_PAUSE_SECONDS))
            progress = await self._records.advance(run_id, closed_at, sent=progress.sent + len(batch))
        if not progress:
            return False
        follow_ups = unfinished.follow_ups
        await AlertActivities(self._deps).run_follow_ups(follow_ups)
        await self._records.advance(run_id, closed_at, done=True)
        log.warning("took over from an ended router", run_id=run_id, alerts=len(alerts), follow_ups=len(follow_ups))
        return True
