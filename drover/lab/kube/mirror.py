"""A watched copy of one kind of object, with a callback for every change."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from drover.kube.client import Json, KubeClient
from drover.kube.watch import list_and_watch
from drover.lab.kube.objects import full_name, uid, version
from drover.lab.waiting import until
from drover.model.common.errors import DroverError

OnChange = Callable[[Json, bool], None]  # the object, and whether it was deleted


class Mirror:
    """`items` is keyed by `namespace/name`. Changes that a broken watch missed are reported after the next list."""

    def __init__(self, kube: KubeClient, path: str, on_change: OnChange = lambda *_: None, **params: str) -> None:
        self.items: dict[str, Json] = {}
        self.path = path
        self.synced = False
        self._kube = kube
        self._on_change = on_change
        self._params = params
        self._unlisted: set[str] = set()
        self._newest = 0

    async def run(self) -> None:
        await list_and_watch(self._kube, self.path, self, **self._params)

    async def catch_up(self) -> None:
        """Wait until the copy is at least as new as the server's state was when this was called."""
        pages = [page async for page in self._kube.pages(self.path, **self._params)]
        listed = {uid(item): version(item) for page in pages for item in page["items"] or []}

        def caught_up() -> bool:
            copied = {uid(item): version(item) for item in self.items.values()}
            # A copy that has already moved past the list will never equal it.
            return copied == listed or self._newest >= version(pages[0])

        await until(caught_up, f"the watch on {self.path} to catch up")

    def on_list_page(self, items: list[Json], *, first: bool, last_version: str | None) -> None:
        if first:
            self._unlisted = set(self.items)
        for item in items:
            self._unlisted.discard(full_name(item))
            known = self.items.get(full_name(item))
            if known and uid(known) != uid(item):
                self._vanished(known, version(item) - 1)
            if not known or version(known) != version(item):
                self.on_change(item, deleted=False)
        if last_version:
            for key in self._unlisted:
                self._vanished(self.items[key], int(last_version))
            self.synced = True

    def on_change(self, item: Json, *, deleted: bool) -> None:
        item["metadata"].pop("managedFields", None)
        self._newest = max(self._newest, version(item))
        if deleted:
            self.items.pop(full_name(item), None)
        else:
            self.items[full_name(item)] = item
        self._on_change(item, deleted)

    def on_interrupted(self, error: DroverError) -> None:
        self.synced = False

    def _vanished(self, item: Json, by_version: int) -> None:
        self.on_change({**item, "metadata": {**item["metadata"], "resourceVersion": str(by_version)}}, deleted=True)


@asynccontextmanager
async def mirroring(*mirrors: Mirror) -> AsyncIterator[None]:
    """Run the mirrors during the block, which starts once each has its first list."""
    tasks = [asyncio.create_task(mirror.run()) for mirror in mirrors]
    try:
        await until(lambda: all(mirror.synced for mirror in mirrors), "the API server's first lists")
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
