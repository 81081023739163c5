"""The tools that read. Lists are short and come in pages, as all of it goes into a model's context."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from drover.control import clouds, operations
from drover.control.cluster_reader import ClusterReader
from drover.control.node_filter import NO_GROUP, Condition, NodeFilter
from drover.control.temporal_connection import TemporalConnection
from drover.kube.client import KubeClient
from drover.kube.snapshot import read_groups
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.requests import NodeName, Request
from drover.model.groups.requests import GroupName
from drover.settings import Settings
from workers.assistant.tools import Json, McpTool, schema_of

Asked = TypeVar("Asked", bound=Request)
_OF_A_LISTED_NODE = {"node", "group", "ready", "health", "stage", "reason", "needs_person", "cordoned", "protected"}
_OF_A_LISTED_NODE |= {"gpus_used", "gpus_allocatable"}
_DEAREST = 10


class _Nothing(Request):
    example: ClassVar[str] = "{}"


class _Nodes(NodeFilter):
    limit: Annotated[int, Field(ge=1, le=500)] = 100
    offset: Annotated[int, Field(ge=0)] = 0


class _Node(Request):
    node: NodeName


class _Group(Request):
    group: GroupName


class _Operations(Request):
    all: Annotated[bool, Field(description="Also those that have ended")] = False
    limit: Annotated[int, Field(ge=1, le=200)] = 50


class _Operation(Request):
    workflow_id: str


class ReadTools:
    """Each method's docstring is its tool's description."""

    def __init__(self, settings: Settings, temporal: TemporalConnection) -> None:
        self._settings = settings
        self._temporal = temporal

    def tools(self) -> list[McpTool]:
        return [
            _tool("list_nodes", _Nodes, self.list_nodes),
            _tool("get_node", _Node, self.get_node),
            _tool("list_groups", _Nothing, self.list_groups),
            _tool("get_group", _Group, self.get_group),
            _tool("list_accelerators", CatalogQuery, self.list_accelerators),
            _tool("list_accounts", _Nothing, self.list_accounts),
            _tool("list_operations", _Operations, self.list_operations),
            _tool("get_operation", _Operation, self.get_operation),
        ]

    async def list_nodes(self, asked: _Nodes) -> Json:
        """List nodes with their stage, health and GPUs in use. The counts cover all that match, not only this page."""
        async with self._cluster() as reader:
            nodes = await reader.nodes(asked.selector)
            if asked.group not in ("", NO_GROUP) and not any(each.group == asked.group for each in nodes):
                await reader.group(asked.group)  # which says if there is none
        nodes = list(filter(asked.matches, nodes))
        end = asked.offset + asked.limit
        return {
            "total": len(nodes),
            "by_stage": Counter(each.stage.value for each in nodes),
            "by_health": Counter(Condition.of(each).value for each in nodes),
            "next_offset": end if end < len(nodes) else None,
            "nodes": [each.model_dump(mode="json", include=_OF_A_LISTED_NODE) for each in nodes[asked.offset : end]],
        }

    async def get_node(self, asked: _Node) -> Json:
        """Show one node: its workloads, holds, labels and history, and the checks that did not pass."""
        async with self._cluster() as reader:
            node, history = await reader.node(asked.node), await reader.history(asked.node)
        states = Counter(each.state.value for each in node.checks)
        node.checks = [each for each in node.checks if each.is_problem]
        entries = [each.model_dump(mode="json", exclude={"key", "run_id"}) for each in history]
        return node.model_dump(mode="json") | {"checks_by_state": states, "history": entries}

    async def list_groups(self, _: _Nothing) -> Json:
        """List the node groups with their size, bounds, accelerator and state; and the cost, in US dollars an hour."""
        async with self._cluster() as reader:
            view = await reader.groups()
        left_out = {"nodes", "history", "cost", "budget", "tolerations", "node_selector"}
        groups = [each.model_dump(mode="json", exclude=left_out) for each in view.groups]
        return {"groups": groups, "cost": _dearest(view.cost.model_dump(mode="json"))}

    async def get_group(self, asked: _Group) -> Json:
        """Show one group: its budget, cost and history, and its whole `spec`, which `propose_apply` takes."""
        async with self._cluster() as reader:
            view = await reader.group(asked.group)
            specs = {each.name: each.spec.non_default_fields() for each in await read_groups(reader.client)}
        group = view.model_dump(mode="json", exclude={"nodes"})
        return group | {"cost": _dearest(group["cost"]), "spec": specs.get(asked.group)}

    async def list_accelerators(self, asked: CatalogQuery) -> Json:
        """List the GPUs that a cloud sells, with counts a node and prices. Give `model` for its machine types."""
        async with self._temporal.session() as session:
            catalog = await clouds.read_catalog(session, asked)
        brief = {"accelerators": {"__all__": {"machine_types"}}}
        return catalog.model_dump(mode="json", exclude=None if asked.model else brief)

    async def list_accounts(self, _: _Nothing) -> Json:
        """List the cloud accounts on which groups can be made, and whether each one works."""
        async with self._temporal.session() as session:
            return {"accounts": [each.model_dump(mode="json") for each in await clouds.read_accounts(session)]}

    async def list_operations(self, asked: _Operations) -> Json:
        """List the operations under way, newest first. One that waits for approval has its plan in `to_approve`."""
        async with self._temporal.session() as session:
            views = await operations.list_operations(session, closed_too=asked.all, limit=asked.limit)
            await operations.add_statuses(session, views)
        left_out: Any = {"run_id": True, "status": {"emptied"}}
        return {"operations": [each.model_dump(mode="json", exclude=left_out, exclude_defaults=True) for each in views]}

    async def get_operation(self, asked: _Operation) -> Json:
        """Show one operation or proposal: what it waits for, or how it ended."""
        async with self._temporal.session() as session:
            return (await operations.read_operation(session, asked.workflow_id)).model_dump(mode="json")

    @asynccontextmanager
    async def _cluster(self) -> AsyncIterator[ClusterReader]:
        async with KubeClient.from_kubeconfig(context=self._settings.context) as client:
            await client.check_reachable()
            yield ClusterReader(client, self._settings)


def _tool(name: str, kind: type[Asked], read: Callable[[Asked], Awaitable[Json]]) -> McpTool:
    return McpTool(name, read.__doc__ or "", schema_of(kind), lambda arguments, _: read(kind.parse(arguments)))


def _dearest(bill: Json) -> Json:
    return bill | {name: bill[name][:_DEAREST] for name in ("namespaces", "workloads")}
