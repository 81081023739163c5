"""The server's view of the cluster. Watches keep it current, and it stays readable while the cluster is down."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime

import structlog

from drover.control.cached_read import CachedRead, CachedResult
from drover.control.cluster_reader import ClusterReader
from drover.control.node_list import NodeMatcher, describe_nodes
from drover.kube.auth.tokens import TokenReviews
from drover.kube.budgets.halt import Halt, HaltStore
from drover.kube.budgets.slots import NodeBudgetStore
from drover.kube.cache import ClusterCache
from drover.kube.client import KubeClient
from drover.kube.kinds import NAMESPACES
from drover.kube.snapshot import SNAPSHOT_KINDS, select_nodes, unknown_node_error
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group
from drover.model.health.agent_identity import TokenIdentity
from drover.model.health.results import CheckResult
from drover.model.views.find import FindRequest
from drover.plan.views.nodes import Nodes
from drover.settings import Settings

_PROBE_SECONDS = 3
_MAX_BACKOFF_SECONDS = 15
log = structlog.get_logger()


@dataclass(frozen=True)
class HaltAndBudgets:
    """The state that no watch covers. Polling it also detects an unresponsive API server, which a watch does not."""

    halt: Halt | None = None
    budgets: dict[str, NodeBudgetState] = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterView:
    reader: ClusterReader | None  # if `error` is set, it serves the last known state, if there is one
    controls: HaltAndBudgets
    error: DroverError | None
    last_read_at: datetime | None

    def current_reader(self) -> ClusterReader:
        if self.error or not self.reader:
            raise (self.error or _STARTING).with_traceback(None)
        return self.reader

    def last_known_reader(self) -> ClusterReader:
        return self.reader or self.current_reader()


_STARTING = DroverError(Code.CLUSTER_UNREACHABLE, "The server has not reached the cluster yet.", "Try again shortly.")


class ClusterWatch:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: KubeClient | None = None
        self._reviews: TokenReviews | None = None
        self._cache: ClusterCache | None = None
        self._client_error = _STARTING
        self._controls = CachedRead(self._read_controls, fresh_seconds=0.5)

    @asynccontextmanager
    async def running(self, *, watches: bool = True) -> AsyncIterator[None]:
        """Connect in the background, because alerts need no cluster. Without `watches`, only review tokens."""
        task = asyncio.create_task(self._keep_watching(watches=watches))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def view(self, max_wait: float | None = None) -> ClusterView:
        probe = await self._controls.get(max_wait)
        reader: ClusterReader | None = None
        if self._cache and (probe.error or _is_current(self._cache)):
            reader = _CachedReader(self._cache, self._settings, probe)
        elif self._client and not probe.error:  # the watches are starting, or no worker has installed the CRD
            reader = ClusterReader(self._client, self._settings)
        return ClusterView(reader, probe.value or HaltAndBudgets(), probe.error, probe.read_at)

    def current_cache(self) -> ClusterCache | None:
        return self._cache if self._cache and _is_current(self._cache) else None

    async def review_token(self, token: str, audience: str) -> TokenIdentity | None:
        if not self._reviews:
            raise self._client_error.with_traceback(None)
        return await self._reviews.review(token, audience)

    async def _read_controls(self) -> HaltAndBudgets:
        if not (client := self._client):
            raise self._client_error.with_traceback(None)
        halt, budgets = HaltStore(client, self._settings.namespace), NodeBudgetStore(client, self._settings.namespace)
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                return HaltAndBudgets(await halt.read(), await budgets.all())
        except TimeoutError:
            raise client.unreachable_error("no answer") from None

    async def _keep_watching(self, *, watches: bool) -> None:
        backoff = 0.5
        while True:
            try:
                client = KubeClient.from_kubeconfig(context=self._settings.context)
                break
            except DroverError as error:
                self._client_error = error
            await asyncio.sleep(backoff := min(2 * backoff, _MAX_BACKOFF_SECONDS))
        async with client:
            self._client, backoff, logged_cause = client, 0.5, ""
            self._reviews = TokenReviews(client)
            if not watches:
                await asyncio.Future()  # the client stays open until the server stops
            while True:
                try:
                    async with (cache := _SnapshotCache(client, self._settings)).running():
                        self._cache = cache
                        log.info("watching the cluster", context=client.context.name)
                        await cache.until_crashed()
                except DroverError as error:
                    if logged_cause != (logged_cause := error.cause):
                        log.warning("cannot watch the cluster", cause=error.cause, way_out=error.way_out)
                except Exception:  # a bug in Drover must not freeze the view or stop the alerts
                    log.exception("a watch failed")
                self._cache = None
                await asyncio.sleep(backoff := min(2 * backoff, _MAX_BACKOFF_SECONDS))


class _SnapshotCache(ClusterCache):
    """Watches only the kinds that the read commands and assisted drains need, which are fewer than a worker's."""

    def __init__(self, client: KubeClient, settings: Settings) -> None:
        super().__init__(client)
        kinds = (*SNAPSHOT_KINDS, NAMESPACES) if settings.assist_drains.enabled else SNAPSHOT_KINDS
        self._mirrors = {kind: self._mirrors[kind] for kind in kinds}


def _is_current(cache: ClusterCache) -> bool:
    try:
        cache.require_current()
    except DroverError:
        return False
    return True


class _CachedReader(ClusterReader):
    def __init__(self, cache: ClusterCache, settings: Settings, probe: CachedResult[HaltAndBudgets]) -> None:
        super().__init__(cache.client, settings)
        self._fleet = cache.fleet
        self._controls = probe.value or HaltAndBudgets()
        self._error = probe.error

    async def known_groups(self) -> list[Group]:
        return sorted(self._fleet.groups, key=lambda group: group.name)

    async def nodes(self, selector: str = "", matches: NodeMatcher = None) -> Nodes:
        names = await self._select_names(FindRequest.parse(selector).selector) if selector else None
        nodes = (node for node in self._fleet.nodes if names is None or node.name in names)
        return describe_nodes(self._fleet, nodes, matches)

    async def _select_names(self, selector: str) -> set[str]:
        """Ask the API server, because only it implements the whole selector syntax."""
        if self._error:
            raise self._error.with_traceback(None)
        return {item["metadata"]["name"] for item in await select_nodes(self.client, selector)}

    async def _read_fleet(self, node: str | None) -> Fleet:
        if node:
            await self._read_node(node)
        return self._fleet

    async def _read_node(self, name: str) -> Node:
        if node := self._fleet.nodes.get(name):
            return node
        raise unknown_node_error(name, [node.name for node in self._fleet.nodes])

    async def _read_budgets(self) -> dict[str, NodeBudgetState]:
        return self._controls.budgets

    async def _read_agent_results(self, node: Node) -> list[CheckResult]:
        if self._error and self.settings.agent.through_api_server:
            raise self._error.with_traceback(None)
        return await super()._read_agent_results(node)
