"""Connects a command directly to the cluster, without going through Temporal."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from drover.kube.client import KubeClient
from drover.settings import load_settings

if TYPE_CHECKING:
    from drover.control.cluster_reader import ClusterReader

Answer = TypeVar("Answer")


def with_kube_client(context: str | None, read: Callable[[KubeClient], Awaitable[Answer]]) -> Answer:
    async def connected() -> Answer:
        async with KubeClient.from_kubeconfig(context=context or load_settings().context) as client:
            await client.check_reachable()
            return await read(client)

    return asyncio.run(connected())


def with_reader(context: str | None, read: Callable[["ClusterReader"], Awaitable[Answer]]) -> Answer:
    from drover.control.cluster_reader import ClusterReader

    return with_kube_client(context, lambda client: read(ClusterReader(client, load_settings())))
