"""A worker's view of the cluster, kept up to date by watches. Destructive actions re-read from the API server."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from drover.kube.client import ApiError, Json, KubeClient, PatchType
from drover.kube.decode.meta import identity_fields
from drover.kube.decode.pods import decode_pod
from drover.kube.kinds import DRA_KINDS, JOB_RECORDS, OPTIONAL_KINDS, PODS, WATCHED_KINDS, Item, ResourceKind
from drover.kube.watch import list_and_watch
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node, Pod, VolumeAttachment
from drover.model.cluster.table import ObjectTable
from drover.model.common.errors import DroverError
from drover.model.common.marks import JOB_MOVE
from drover.model.owners.kinds import OwnerTable
from drover.model.owners.known import DEFAULT_OWNERS
from drover.plan.nodes import local_data

_SHORTEST_PAUSE = 0.02  # This lets a burst of changes be handled as one.
_WAKES_A_SECOND, _LONGEST_PAUSE = 100, 1.0  # A change wakes all of a topic's listeners, so they share this rate.
_UNREADABLE_RETRY_SECONDS = 15


def node_topic(name: str) -> str:
    return f"node {name}"


def namespace_topic(name: str) -> str:
    return f"namespace {name}"


class ClusterCache:
    def __init__(self, client: KubeClient, own_namespace: str = "", owners: OwnerTable = DEFAULT_OWNERS) -> None:
        """With `own_namespace`, also watch the ConfigMaps in that namespace that record job moves."""
        self.client = client
        self.fleet = Fleet(owners=owners)
        self._own_namespace = own_namespace
        kinds = (*WATCHED_KINDS, JOB_RECORDS) if own_namespace else WATCHED_KINDS
        self._mirrors = {kind: _Mirror(kind, self.fleet, self._announce) for kind in kinds}
        self._mirrors[PODS].decode = partial(decode_pod, owners=owners)
        self._listeners: dict[str, set[asyncio.Event]] = defaultdict(set)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the watches. Enter once every kind has been listed, or raise the error that prevents that."""
        self._tasks = [asyncio.create_task(self._follow(kind, mirror)) for kind, mirror in self._mirrors.items()]
        try:
            for mirror in self._mirrors.values():
                while not mirror.tried:
                    self._raise_if_crashed()
                    await asyncio.sleep(0.01)
            self.require_current()
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _follow(self, kind: ResourceKind[Any], mirror: "_Mirror[Any]") -> None:
        if kind is JOB_RECORDS:
            await list_and_watch(self.client, kind.path(self._own_namespace), mirror, labelSelector=JOB_MOVE)
        else:
            await list_and_watch(self.client, kind.path(), mirror)

    async def until_crashed(self) -> None:
        """Raise when a watch ends. Only a bug ends one, and a worker must not carry on with a frozen view."""
        await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        self._raise_if_crashed()

    def require_current(self) -> None:
        if error := next((mirror.error for mirror in self._mirrors.values() if mirror.error), None):
            raise error.with_traceback(None)

    def update_from(self, kind: ResourceKind[Item], item: Json) -> Item:
        """Cache an object that the server returned, so that the next decision need not wait for the watch."""
        return self._mirrors[kind].remember(item)  # type: ignore[no-any-return]

    def forget(self, kind: ResourceKind[Item], item: Item) -> None:
        self._mirrors[kind].forget(item)

    def record_terminating(self, pod: Pod) -> None:
        """Mark the cached pod as terminating, because the response to an eviction does not include the pod."""
        if (known := self.fleet.pods.get(pod.uid)) and known.stop_by is None:
            self.fleet.pods.put(replace(known, stop_by=time.time() + known.grace))

    async def read(self, kind: ResourceKind[Item], namespace: str, name: str) -> Item | None:
        found = await self.client.find(kind.path(namespace, name))
        return self.update_from(kind, found) if found else None

    async def patch(
        self, kind: ResourceKind[Item], item: Item, body: Json | list[Json], patch_type: PatchType = PatchType.MERGE
    ) -> Item:
        return self.update_from(kind, await self.client.patch(kind.path_of(item), body, patch_type))

    async def read_pods(self, namespace: str = "", **params: str) -> list[Pod]:
        return [self.update_from(PODS, item) for item in await self.client.items(PODS.path(namespace), **params)]

    def record_evicted(self, pod: Pod, asked_at: float) -> None:
        """Note that the pod existed at `asked_at`. A watch that reports its deletion is thus complete up to then."""
        self.record_terminating(pod)
        if self.fleet.pods.get(pod.uid):
            self._mirrors[PODS].last_seen[pod.uid] = asked_at

    async def refresh_pods_on(self, node: str, as_of: float = math.inf) -> None:
        """List the node's pods, unless the watch has passed `as_of`. Some API servers scan every pod for this list."""
        if self._mirrors[PODS].complete_until >= as_of:
            return
        known = self.fleet.pods.where(node=node)
        present = {pod.uid for pod in await self.read_pods(fieldSelector=f"spec.nodeName={node}")}
        for pod in known:
            if pod.uid not in present:
                self.forget(PODS, pod)

    async def refresh_pods_from_watch_cache(self, node: str, as_of: float) -> None:
        """Like `refresh_pods_on`, but read the API server's own cache, which is quick and may be a moment behind."""
        if self._mirrors[PODS].complete_until < as_of:
            await self.read_pods(fieldSelector=f"spec.nodeName={node}", resourceVersion="0")

    async def changes(self, topics: Iterable[str], tick: float = 0.5) -> AsyncGenerator[None, None]:
        """Yield at once, then after each change in one of the topics, and at least every `tick` seconds."""
        changed, topics = asyncio.Event(), set(topics)
        for topic in topics:
            self._listeners[topic].add(changed)
        try:
            while True:
                changed.clear()
                yield
                listeners = max((len(self._listeners[topic]) for topic in topics), default=0)
                await asyncio.sleep(min(max(_SHORTEST_PAUSE, listeners / _WAKES_A_SECOND), _LONGEST_PAUSE))
                with suppress(TimeoutError):
                    async with asyncio.timeout(tick):
                        await changed.wait()
        finally:
            for topic in topics:
                self._listeners[topic].discard(changed)
                if not self._listeners[topic]:
                    del self._listeners[topic]

    def _announce(self, item: KubeObject) -> None:
        local_data.track_unrecorded_paths(self.fleet, item)
        node = item.name if isinstance(item, Node) else item.node if isinstance(item, Pod | VolumeAttachment) else ""
        for topic in (node_topic(node), namespace_topic(item.namespace)):
            for changed in self._listeners.get(topic, ()):
                changed.set()

    def _raise_if_crashed(self) -> None:
        for task in self._tasks:
            if task.done():
                task.result()


class _Mirror(Generic[Item]):
    """The cached objects of one kind. Both the watch and responses update it, and the newer version wins."""

    def __init__(self, kind: ResourceKind[Item], fleet: Fleet, announce: Callable[[KubeObject], None]) -> None:
        self.tried = False
        self.error: DroverError | None = None
        # Monotonic times: when each evicted pod was last known to exist, and how far the watch is known to have got.
        self.last_seen: dict[str, float] = {}
        self.complete_until = -math.inf
        self._kind = kind
        self.decode = kind.decode
        self._table: ObjectTable[Item] = fleet.tables[kind.type]
        self._unreadable = fleet.dra.unreadable if kind in DRA_KINDS else set()
        self._announce = announce
        self._keys: set[str] = set()  # Several kinds can share a table, so each tracks its own keys.
        self._gone: set[str] = set()  # The UIDs of deleted objects whose deletion the watch has yet to report.
        self._position = 0
        self._listing: list[Item] = []

    def on_list_page(self, items: list[Json], *, first: bool, last_version: str | None) -> None:
        if first:
            self._listing = []
        self._listing += map(self._decode, items)
        if last_version is None:
            return
        listing, self._listing, self._position = self._listing, [], int(last_version)
        self._gone &= {item.uid for item in listing}
        self.last_seen.clear()
        for key in self._keys - {self._table.key_of(item) for item in listing}:
            if (known := self._table.get(key)) and known.version <= self._position:
                self._remove(known)
        for item in listing:
            self._put(item)
        self.tried, self.error = True, None
        self._unreadable.discard(self._kind.type)

    def on_change(self, item: Json, *, deleted: bool) -> None:
        self._position = int(item["metadata"]["resourceVersion"])
        if not deleted:
            self._put(self._decode(item))
            return
        self._gone.discard(uid := item["metadata"]["uid"])
        self.complete_until = max(self.complete_until, self.last_seen.pop(uid, -math.inf))
        if known := self._known(item):
            self._remove(known)

    def on_interrupted(self, error: DroverError) -> float | None:
        if self._kind in OPTIONAL_KINDS and isinstance(error, ApiError) and error.status in (403, 404):
            self.tried, self.error = True, None
            self._unreadable.add(self._kind.type)
            return _UNREADABLE_RETRY_SECONDS
        self.tried, self.error = True, error
        return None

    def remember(self, item: Json) -> Item:
        decoded = self._decode(item)
        if decoded.version > self._position:  # Otherwise the watch is further on, and may have seen it deleted.
            self._put(decoded)
        return self._table.enrich(decoded)

    def forget(self, item: Item) -> None:
        if self._remove(item):
            self._gone.add(item.uid)

    def _known(self, item: Json) -> Item | None:
        named = KubeObject(**identity_fields(item))
        known = self._table.get(self._table.key_of(named))
        return known if known and known.uid == named.uid else None

    def _decode(self, item: Json) -> Item:
        """Skip decoding a version that is cached: most writes are seen twice, and most reads find nothing new."""
        known = self._known(item)
        is_same = known and known.version == int(item["metadata"]["resourceVersion"])
        return known if known and is_same else self.decode(item)

    def _put(self, item: Item) -> None:
        key = self._table.key_of(item)
        known = self._table.get(key)
        if item.uid in self._gone or (known and known.version >= item.version):
            return
        if isinstance(item, Pod) and isinstance(known, Pod) and item.stop_by is None and known.stop_by is not None:
            item = replace(item, stop_by=known.stop_by)
        self._keys.add(key)
        self._table.put(item)
        self._announce(item)

    def _remove(self, item: Item) -> bool:
        key = self._table.key_of(item)
        known = self._table.get(key)
        if known is None or known.uid != item.uid:
            return False
        self._keys.discard(key)
        self._table.remove(key)
        self._announce(known)
        return True
