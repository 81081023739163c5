"""Reads the cluster once, without a watch, for the read-only commands. These work while Temporal is down."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from drover.kube.client import ApiError, Json, KubeClient, ignore_status
from drover.kube.kinds import DRA_KINDS, GROUPS, NODES, PODS, WORKLOAD_KINDS, ResourceKind
from drover.model.cluster.dra import ResourceSlice
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.groups.status import Group

SNAPSHOT_KINDS: tuple[ResourceKind[Any], ...] = (NODES, PODS, GROUPS, *WORKLOAD_KINDS, *DRA_KINDS)


def unknown_node_error(name: str, known: list[str]) -> DroverError:
    way_out = did_you_mean(name, known) or "`drover nodes` lists them."
    return DroverError(Code.UNKNOWN_NODE, f"There is no node named {name}.", way_out)


def unknown_group_error(name: str, known: list[str]) -> DroverError:
    way_out = did_you_mean(name, known) or "`drover groups` lists them."
    return DroverError(Code.UNKNOWN_GROUP, f"There is no group named {name}.", way_out)


async def read_groups(client: KubeClient) -> list[Group]:
    """Return the groups. Before the first worker has installed the CRD there are none."""
    found = await client.find(GROUPS.path())
    return [GROUPS.decode(item) for item in found["items"]] if found else []


async def select_nodes(client: KubeClient, selector: str) -> list[Json]:
    try:
        return await client.items(NODES.path(), labelSelector=selector)
    except ApiError as error:
        if error.status == 400:
            raise DroverError(Code.BAD_INPUT, f"`selector`: {error.message}.") from error
        raise


async def read_node(client: KubeClient, name: str) -> Node:
    if found := await client.find(NODES.path(name=name)):
        return NODES.decode(found)
    raise unknown_node_error(name, [item["metadata"]["name"] for item in await select_nodes(client, "")])


async def read_fleet(client: KubeClient, node: str | None, selector: str, *, brief: bool = False) -> Fleet:
    """Read groups, nodes, pods, their owners and devices. With `brief`, read only a summary of each pod."""
    on_the_node = f"spec.nodeName={node}" if node else ""
    unreadable: set[type[KubeObject]] = set()

    async def nodes() -> list[Node]:
        if node:
            return [await read_node(client, node)]
        return list(map(NODES.decode, await select_nodes(client, selector)))

    async def every(kind: ResourceKind[Any], **params: str) -> list[KubeObject]:
        return [kind.decode(item) async for page in client.pages(kind.path(), **params) for item in page["items"] or ()]

    async def pods() -> Sequence[KubeObject]:
        if brief and not node:
            from drover.kube.pod_summaries import read_pod_summaries  # Imported late, as few commands need protobuf.

            with suppress(ApiError):  # This error's text is protobuf. The JSON request below fails with a readable one.
                return await read_pod_summaries(client)
        return await every(PODS, fieldSelector=on_the_node)

    async def if_readable(kind: ResourceKind[Any]) -> list[KubeObject]:
        with ignore_status(403, 404):
            return await every(kind, fieldSelector=on_the_node if kind.type is ResourceSlice else "")
        unreadable.add(kind.type)
        return []

    reads = [nodes(), pods(), *map(every, WORKLOAD_KINDS), *map(if_readable, DRA_KINDS), read_groups(client)]
    tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(read) for read in reads]
    try:
        fleet = Fleet([item for task in tasks for item in await task])  # In order, so an unknown node is raised first.
        fleet.dra.unreadable |= unreadable
        return fleet
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
