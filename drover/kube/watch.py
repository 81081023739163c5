"""Follows one kind of object for as long as it takes: the server drops watches, and restarts."""

import asyncio
from typing import Protocol

from drover.kube.client import ApiError, Json, KubeClient
from drover.model.common.errors import DroverError

_RETRY_SECONDS = 0.5


def is_missing_or_forbidden(error: DroverError) -> bool:
    """Whether the server says that it has no such kind, or that we may not read it."""
    return isinstance(error, ApiError) and error.status in (403, 404)


class WatchHandler(Protocol):
    def on_list_page(self, items: list[Json], *, first: bool, last_version: str | None) -> None:
        """One page of a fresh list. `last_version` comes with the last page, when the whole list has been seen."""

    def on_change(self, item: Json, *, deleted: bool) -> None: ...

    def on_interrupted(self, error: DroverError) -> float | None:
        """Changes are being missed, until the next whole list. It may return how many seconds to wait for that."""


async def list_and_watch(client: KubeClient, path: str, follower: WatchHandler, **params: str) -> None:
    """Runs until cancelled."""
    while True:
        try:
            version = await _list(client, path, follower, params)
            while True:
                async for event in client.watch(path, version, **params):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        follower.on_change(event["object"], deleted=event["type"] == "DELETED")
        except DroverError as error:
            if not (isinstance(error, ApiError) and error.status == 410):  # 410: we fell behind, nothing is down
                await asyncio.sleep(follower.on_interrupted(error) or _RETRY_SECONDS)


async def _list(client: KubeClient, path: str, follower: WatchHandler, params: dict[str, str]) -> str:
    version, first = "", True
    async for page in client.pages(path, **params):
        version = page["metadata"]["resourceVersion"]
        last = not page["metadata"].get("continue")
        follower.on_list_page(page["items"] or [], first=first, last_version=version if last else None)
        first = False
    return version
