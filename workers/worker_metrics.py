"""A worker's `/metrics`. A scrape calls no server: it reads the watch cache and what a background loop last fetched."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import structlog
from aiohttp import web
from prometheus_client import Metric
from temporalio.service import RPCError

from activities.common.dependencies import Dependencies
from drover.control.operations import OperationView, list_running
from drover.control.session import TemporalSession
from drover.metrics import operations
from drover.metrics.exposition import CONTENT_TYPE, WORKER_REGISTRY, gauge, render_metrics, unlabelled_gauge
from drover.metrics.fleet import fleet_gauges
from drover.model.alerts.payloads import RouterStatus
from drover.model.budgets.slots import NodeBudgetState
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import INTERNAL_WORKFLOWS, STATUS_QUERY
from workers.loops.eviction_webhook import EvictionWebhookLoop

Answer = TypeVar("Answer")
_TIMEOUT = timedelta(seconds=10)
_FIRST_FETCH_SECONDS = 3
_CACHE_FACTOR = 10  # However often it is scraped, a worker spends at most a tenth of its time on gauges.
log = structlog.get_logger()


@dataclass
class _Limits:
    budgets: dict[str, NodeBudgetState]
    halted: bool


class WorkerMetrics:
    def __init__(self, deps: Dependencies, workflows: Iterable[type], webhook: EvictionWebhookLoop) -> None:
        self._deps, self._webhook = deps, webhook
        self._types = sorted({workflow.__name__ for workflow in workflows} - set(INTERNAL_WORKFLOWS))
        # Each is None while it cannot be read. Its gauges are then left out, so that another worker's values are used.
        self._limits: _Limits | None = None
        self._running: list[OperationView] | None = None
        self._router: RouterStatus | None = None
        self._fetched = asyncio.Event()
        self._gauges, self._good_until = b"", 0.0
        operations.init_operation_metrics(self._types)

    async def page(self) -> web.Response:
        if not self._fetched.is_set():  # Without this wait, a worker that has just started would seem disconnected.
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_FETCH_SECONDS):
                    await self._fetched.wait()
        if (began := time.monotonic()) >= self._good_until:
            self._gauges = render_metrics([*self._cluster_gauges(), *self._temporal_gauges(), *self._webhook.gauges()])
            self._good_until = began + (time.monotonic() - began) * _CACHE_FACTOR
        body = self._gauges + render_metrics(WORKER_REGISTRY.collect())
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def refresh_forever(self) -> None:
        while True:
            self._limits, self._running, self._router = await asyncio.gather(
                _or_none(self._read_limits), _or_none(self._read_running), _or_none(self._read_router)
            )
            self._fetched.set()
            await asyncio.sleep(self._deps.settings.cleanup_interval.total_seconds())

    def _cluster_gauges(self) -> Iterator[Metric]:
        deps, limits = self._deps, self._limits
        try:
            deps.cache.require_current()
        except DroverError:
            limits = None
        yield unlabelled_gauge("cluster_up", "1 while this worker's view of Kubernetes is current.", bool(limits))
        if limits:
            yield from fleet_gauges(deps.fleet, deps.settings.budget, limits.budgets, datetime.now(UTC))
            yield unlabelled_gauge("halted", "1 while Drover is halted.", limits.halted)

    def _temporal_gauges(self) -> Iterator[Metric]:
        running, router = self._running, self._router
        yield unlabelled_gauge("temporal_up", "1 while this worker reaches Temporal.", running is not None)
        if running is None:
            return
        by_type = dict.fromkeys(self._types, 0) | Counter(operation.type for operation in running)
        yield gauge("operations_running", "Operations that are open, waiting ones included.", "type", by_type)
        awaiting = [operation.started_at.timestamp() for operation in running if operation.awaits_approval]
        yield unlabelled_gauge("approvals_waiting", "Operations that wait for approval.", len(awaiting))
        if awaiting:
            yield unlabelled_gauge("oldest_approval_timestamp_seconds", "When the oldest began.", min(awaiting))
        healthy = router is not None and not router.waiting_for
        yield unlabelled_gauge("alert_router_up", "1 while the router answers, and its last batch was routed.", healthy)
        if router:
            yield unlabelled_gauge("alerts_waiting", "Alerts that the router has yet to route.", router.backlog)

    async def _read_limits(self) -> _Limits:
        return _Limits(await self._deps.node_budgets.all(), await self._deps.halt.read() is not None)

    async def _read_running(self) -> list[OperationView]:
        session = TemporalSession(self._deps.settings, self._deps.temporal)
        return await list_running(session)

    async def _read_router(self) -> RouterStatus:
        handle = self._deps.temporal.get_workflow_handle(self._deps.router.id)
        status: RouterStatus = await handle.query(STATUS_QUERY, result_type=RouterStatus, rpc_timeout=_TIMEOUT)
        return status


async def _or_none(read: Callable[[], Awaitable[Answer]]) -> Answer | None:
    try:
        async with asyncio.timeout(_TIMEOUT.total_seconds()):
            return await read()
    except (DroverError, RPCError, TimeoutError) as error:
        log.warning("some metrics are left out", cause=str(error) or "no answer in time")
    except Exception:
        log.exception("some metrics are left out")
    return None
