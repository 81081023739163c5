"""Connects a command that only reads to the cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from drover.kube.client import KubeClient
from drover.settings import load_settings

if TYPE_CHECKING:
    from drover.control.reading import Reader

Answer = TypeVar("Answer")


def from_cluster(context: str | None, read: Callable[[KubeClient], Awaitable[Answer]]) -> Answer:
    async def connected() -> Answer:
        async with KubeClient.from_kubeconfig(context=context or load_settings().context) as client:
            await client.check()
            return await read(client)

    return asyncio.run(connected())


def with_reader(context: str | None, read: Callable[["Reader"], Awaitable[Answer]]) -> Answer:
    from drover.control.reading import Reader

    return from_cluster(context, lambda client: read(Reader(client, load_settings())))
