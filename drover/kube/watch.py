"""Lists and watches one kind of object, and resumes whenever the server drops the watch or restarts."""

import asyncio
from typing import Protocol

from drover.kube.client import ApiError, Json, KubeClient
from drover.model.common.errors import DroverError

_RETRY_SECONDS = 0.5


class WatchHandler(Protocol):
    def on_list_page(self, items: list[Json], *, first: bool, last_version: str | None) -> None:
        """Handle one page of a new list. `last_version` is None on every page but the last."""

    def on_change(self, item: Json, *, deleted: bool) -> None: ...

    def on_interrupted(self, error: DroverError) -> float | None:
        """Note that changes are missed until the next full list. Optionally return the seconds to wait before it."""


async def list_and_watch(client: KubeClient, path: str, handler: WatchHandler, **params: str) -> None:
    while True:
        try:
            version = await _list(client, path, handler, params)
            while True:
                async for event in client.watch(path, version, **params):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        handler.on_change(event["object"], deleted=event["type"] == "DELETED")
        except DroverError as error:
            if not (isinstance(error, ApiError) and error.status == 410):  # On a 410 we only fell behind, so relist.
                await asyncio.sleep(handler.on_interrupted(error) or _RETRY_SECONDS)


async def _list(client: KubeClient, path: str, handler: WatchHandler, params: dict[str, str]) -> str:
    version, first = "", True
    async for page in client.pages(path, **params):
        version = page["metadata"]["resourceVersion"]
        last = not page["metadata"].get("continue")
        handler.on_list_page(page["items"] or [], first=first, last_version=version if last else None)
        first = False
    return version
