"""Answers other tools' evictions inside `drover serve`, and tells each node's workflow which pods to move."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

import structlog

from drover.control.cluster_watch import ClusterWatch
from drover.control.polling import latest_polls
from drover.control.session import CALL_TIMEOUT, TemporalSession, WorkflowRun
from drover.control.temporal_connection import TemporalConnection
from drover.kube.cache import ClusterCache
from drover.kube.kinds import NODES, PODS
from drover.metrics.evictions import count_evictions
from drover.model.assist.evictions import MAX_ASKED_PODS, Eviction
from drover.model.assist.payloads import Ask, AssistRequest
from drover.model.cluster.objects import Node, Pod
from drover.model.common import temporal_names as names
from drover.model.common.errors import DroverError
from drover.model.common.requests import as_note
from drover.model.common.text import as_summary
from drover.plan.assist.asked_pods import MEMORY_SECONDS
from drover.plan.assist.eligibility import Reason, cordon_of
from drover.plan.assist.verdict import RETRY_SECONDS, Decision, ServerState, decide
from drover.settings import Settings
from drover.temporal.starting import TASK_TIMEOUT

_REFUSALS = {
    Reason.STARTING: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.QUEUED: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.MOVING: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.MOVED: HTTPStatus.NOT_FOUND,
}
_START_SECONDS = 5
_PROBE_SECONDS, _QUICK_PROBE_SECONDS = 2, 0.25  # the second, while the answer is bad
_PROBE_MAX_AGE = 15  # A busy Temporal or API server may miss a probe or two.
_POLL_MAX_AGE = 90  # An idle worker asks Temporal for a task once a minute.
_GATHER_SECONDS = 0.1  # A drainer sends a node's evictions at once.
_ASK_AGAIN_SECONDS = 2
_CONFIRM_SECONDS = 0.7  # The listener allows a review 1 s.
_SENDS_AT_ONCE = 16
_REASON = "another tool is evicting pods"
log = structlog.get_logger()

_AskKey = tuple[str, str]  # a pod's UID, and its node's cordon


@dataclass(frozen=True)
class Verdict:
    allowed: bool = True
    code: int = 200  # for a refusal: 429 while the pod is being moved, and 404 once it has gone
    message: str = ""


class EvictionReviewer:
    def __init__(self, settings: Settings, cluster: ClusterWatch, temporal: TemporalConnection) -> None:
        self._settings, self._cluster, self._temporal = settings, cluster, temporal
        self._halted = self._has_asked_temporal = False
        self._cluster_seen_at = self._workers_seen_at = 0.0
        self._session: TemporalSession | None = None
        self._first_seen: dict[_AskKey, float] = {}
        self._queued_at: dict[_AskKey, float] = {}
        self._sent_at: dict[tuple[_AskKey, str], float] = {}  # by caller too
        self._unsent: dict[tuple[str, str], list[Ask]] = {}  # by node and user
        self._sending = asyncio.Semaphore(_SENDS_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Follow the cluster and the workers. Evictions pass until both are known, so wait briefly for that."""
        for reason in Reason:
            count_evictions(reason, allowed=reason not in _REFUSALS, number=0)
        self._tasks |= {asyncio.create_task(self._follow_cluster()), asyncio.create_task(self._follow_workers())}
        try:
            give_up_at = time.monotonic() + _START_SECONDS
            while not (self._current_cache() and self._has_asked_temporal) and time.monotonic() < give_up_at:  # noqa: ASYNC110
                await asyncio.sleep(_QUICK_PROBE_SECONDS / 4)
            yield
        finally:
            for task in (tasks := list(self._tasks)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def review(self, eviction: Eviction) -> Verdict:
        """Answer from memory. Only a 404 is first confirmed with the API server."""
        decision = Decision(Reason.UNAVAILABLE)
        if cache := self._current_cache():
            decision = decide(cache.fleet, eviction, self._state())
            if decision.reason is Reason.MOVED and decision.pod:
                decision = await self._confirm_moved(cache, eviction, decision.pod)
            if decision.ask and decision.pod and (node := cache.fleet.nodes.get(decision.pod.node)):
                self._send_soon(node, eviction.user, decision.ask)
            if decision.reason is Reason.QUEUED and decision.pod:
                self._queued_at.setdefault((decision.pod.uid, ""), time.time())
        code = _REFUSALS.get(decision.reason)
        count_evictions(decision.reason, allowed=not code)
        return Verdict(False, code, self._explain(eviction, decision)) if code else Verdict()

    def _current_cache(self) -> ClusterCache | None:
        return self._cluster.current_cache() if time.time() < self._cluster_seen_at + _PROBE_MAX_AGE else None

    def _state(self) -> ServerState:
        return ServerState(
            now=(now := time.time()),
            limit=self._settings.assist_drains.limit.total_seconds(),
            own_namespace=self._settings.namespace,
            halted=self._halted,
            has_workers=now < self._workers_seen_at + _PROBE_MAX_AGE,
            first_seen=self._first_seen,
            queued_at=self._queued_at,
        )

    async def _confirm_moved(self, cache: ClusterCache, eviction: Eviction, namesake: Pod) -> Decision:
        """The caller may just have cordoned the replacement's node, and a 404 would make it take that for empty."""
        try:
            async with asyncio.timeout(_CONFIRM_SECONDS):
                pod = namesake if namesake.node else await cache.read(PODS, namesake.namespace, namesake.name)
                if pod and pod.node:
                    await cache.read(NODES, "", pod.node)
        except (DroverError, TimeoutError):
            return Decision(Reason.STARTING, until=namesake.created + RETRY_SECONDS)
        return decide(cache.fleet, eviction, self._state())

    def _explain(self, eviction: Eviction, decision: Decision) -> str:
        if decision.reason is Reason.MOVED:
            return f"Drover has moved the pod {eviction.pod} that you asked to evict. A pod with that name now is new."
        seconds = max(1, round(decision.until - time.time()))
        if decision.reason is Reason.QUEUED:
            return f"Drover is moving another pod of this node or workload. Retry: this lasts at most {seconds} s more."
        message = f"Drover is moving {eviction.pod} gracefully. Retry: this lasts at most {seconds} s more."
        if not decision.pod:
            return message
        workflow_id = self._workflow_id(decision.pod.node)
        link = WorkflowRun(self._session, workflow_id).link if self._session else None
        return f"{message} See {workflow_id} in `drover ops`" + (f", or {link}" if link else ".")

    def _workflow_id(self, node: str) -> str:
        return names.operation_id(self._settings.task_queue, "assist", node)

    def _send_soon(self, node: Node, user: str, ask: Ask) -> None:
        """An ask that no worker has recorded is sent again, less often the longer that has lasted."""
        key = ask.uid, cordon_of(node)
        self._first_seen[key] = ask.first_at
        pause = max(_ASK_AGAIN_SECONDS, (ask.last_at - ask.first_at) / 4)
        if ask.last_at < self._sent_at.get((key, ask.caller), 0) + pause and ask.first_at < ask.last_at:
            return
        self._sent_at[key, ask.caller] = ask.last_at
        if (node.name, user) not in self._unsent:
            self._tasks.add(task := asyncio.create_task(self._send(node, user)))
            task.add_done_callback(self._tasks.discard)
        self._unsent.setdefault((node.name, user), []).append(ask)

    async def _send(self, node: Node, user: str) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        async with self._sending:
            asks = self._unsent.pop((node.name, user))[:MAX_ASKED_PODS]
            limit, by = self._settings.assist_drains.limit, as_note(user)
            request = AssistRequest(node=node.name, uid=node.uid, by=by, reason=_REASON, limit=limit, asks=asks)
            try:
                async with asyncio.timeout(CALL_TIMEOUT.total_seconds()), self._temporal.session() as session:
                    await session.client.start_workflow(
                        names.ASSIST_DRAIN,
                        request,
                        id=self._workflow_id(node.name),
                        task_queue=self._settings.task_queue,
                        task_timeout=TASK_TIMEOUT,
                        static_summary=as_summary(f"Assist the drain of {node.name} by {by}"),
                        memo={names.NODE_MEMO: node.name, names.BY_MEMO: by, names.DRY_RUN_MEMO: False},
                        start_signal=names.EVICTIONS_SIGNAL,
                        start_signal_args=[request],
                    )
            except (DroverError, TimeoutError) as error:
                log.warning("an assisted drain could not be started", node=node.name, cause=str(error) or "no answer")

    async def _follow_cluster(self) -> None:
        while True:
            view = await self._cluster.view()
            if not view.error:
                self._halted, self._cluster_seen_at = view.controls.halt is not None, time.time()
            if cache := self._cluster.current_cache():
                self._forget_departed_pods(cache)
            await asyncio.sleep(_PROBE_SECONDS if cache and not view.error else _QUICK_PROBE_SECONDS)

    async def _follow_workers(self) -> None:
        while True:
            with suppress(DroverError, TimeoutError):
                async with asyncio.timeout(CALL_TIMEOUT.total_seconds()), self._temporal.session() as session:
                    self._session, polled_at = session, max(await latest_polls(session), default=0) / 1e9
                    if time.time() < polled_at + _POLL_MAX_AGE:
                        self._workers_seen_at = time.time()
            self._has_asked_temporal = True
            await asyncio.sleep(_PROBE_SECONDS if self._state().has_workers else _QUICK_PROBE_SECONDS)

    def _forget_departed_pods(self, cache: ClusterCache) -> None:
        def is_current(uid: str, cordon: str) -> bool:
            node = cache.fleet.nodes.get(pod.node) if (pod := cache.fleet.pods.get(uid)) else None
            return node is not None and cordon_of(node) == cordon

        oldest = time.time() - MEMORY_SECONDS
        self._first_seen, self._queued_at = (
            {key: at for key, at in times.items() if at > oldest and is_current(*key)}
            for times in (self._first_seen, self._queued_at)
        )
        self._sent_at = {key: at for key, at in self._sent_at.items() if key[0] in self._first_seen}
