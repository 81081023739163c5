"""The read-only tools. Lists are brief and paged, because every answer goes into a model's context."""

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
from drover.model.views.discovery import DiscoveryRequest
from drover.settings import Settings
from workers.assistant.tools import Json, McpTool, schema_of

Arguments = TypeVar("Arguments", bound=Request)
_LISTED_NODE_FIELDS = {"node", "group", "ready", "health", "stage", "reason", "needs_person", "cordoned", "protected"}
_LISTED_NODE_FIELDS |= {"gpus_used", "gpus_allocatable"}
_MAX_COST_ROWS = 10


class _NoArguments(Request):
    example: ClassVar[str] = "{}"


class _Nodes(NodeFilter):
    limit: Annotated[int, Field(ge=1, le=500)] = 100
    offset: Annotated[int, Field(ge=0)] = 0


class _Node(Request):
    node: NodeName


class _Group(Request):
    group: GroupName


class _Operations(Request):
    all: Annotated[bool, Field(description="Also list the operations that have ended")] = False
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
            _tool("list_groups", _NoArguments, self.list_groups),
            _tool("get_group", _Group, self.get_group),
            _tool("list_discovered", DiscoveryRequest, self.list_discovered),
            _tool("list_accelerators", CatalogQuery, self.list_accelerators),
            _tool("list_accounts", _NoArguments, self.list_accounts),
            _tool("list_operations", _Operations, self.list_operations),
            _tool("get_operation", _Operation, self.get_operation),
        ]

    async def list_nodes(self, query: _Nodes) -> Json:
        """List nodes with their stage, health and GPUs in use. The counts cover all matches, not only this page."""
        async with self._cluster() as reader:
            listed = await reader.nodes(query.selector, query.matches)
            if query.group not in ("", NO_GROUP) and not listed.nodes:
                await reader.group(query.group)  # raises if there is no such group
        nodes, end = listed.nodes, query.offset + query.limit
        return {
            "total": len(nodes),
            "by_stage": Counter(node.stage.value for node in nodes),
            "by_health": Counter(Condition.of(node).value for node in nodes),
            "fragmentation": listed.fragmentation.model_dump(),
            "next_offset": end if end < len(nodes) else None,
            "nodes": [node.model_dump(mode="json", include=_LISTED_NODE_FIELDS) for node in nodes[query.offset : end]],
        }

    async def get_node(self, query: _Node) -> Json:
        """Show one node: its workloads, holds, labels and history, and the checks that did not pass."""
        async with self._cluster() as reader:
            node, history = await reader.node(query.node), await reader.history(query.node)
        states = Counter(check.state.value for check in node.checks)
        node.checks = [check for check in node.checks if check.is_problem]
        entries = [entry.model_dump(mode="json", exclude={"key", "run_id"}) for entry in history]
        return node.model_dump(mode="json") | {"checks_by_state": states, "history": entries}

    async def list_groups(self, _: _NoArguments) -> Json:
        """List the node groups with their size, bounds, accelerator and state, and the cost in US dollars per hour."""
        async with self._cluster() as reader:
            view = await reader.groups()
        omitted = {"nodes", "history", "cost", "budget", "tolerations", "node_selector", "abilities"}
        groups = [group.model_dump(mode="json", exclude=omitted) for group in view.groups]
        return {"groups": groups, "cost": _top_costs(view.cost.model_dump(mode="json"))}

    async def get_group(self, query: _Group) -> Json:
        """Show one group: its node budget, cost and history, and its whole `spec`, which `propose_apply` takes."""
        async with self._cluster() as reader:
            view = await reader.group(query.group)
            specs = {group.name: group.spec.non_default_fields() for group in await read_groups(reader.client)}
        group = view.model_dump(mode="json", exclude={"nodes"})
        return group | {"cost": _top_costs(group["cost"]), "spec": specs.get(query.group)}

    async def list_discovered(self, query: DiscoveryRequest) -> Json:
        """List the pools and GPU nodes that are in no group, each with a `spec` that `propose_apply` takes."""
        async with self._temporal.session() as session:
            found = await clouds.read_discovery(session, query)
        return found.model_dump(mode="json", exclude={part: {"__all__": {"nodes"}} for part in ("groups", "left_out")})

    async def list_accelerators(self, query: CatalogQuery) -> Json:
        """List the GPUs that a cloud sells, with GPUs per node and prices. Give `model` to get its machine types."""
        async with self._temporal.session() as session:
            catalog = await clouds.read_catalog(session, query)
        brief = {"accelerators": {"__all__": {"machine_types"}}}
        return catalog.model_dump(mode="json", exclude=None if query.model else brief)

    async def list_accounts(self, _: _NoArguments) -> Json:
        """List the cloud accounts in which groups can be created, and whether each account works."""
        async with self._temporal.session() as session:
            return {"accounts": [view.model_dump(mode="json") for view in await clouds.read_accounts(session)]}

    async def list_operations(self, query: _Operations) -> Json:
        """List the running operations, newest first. One that waits for approval has its plan in `to_approve`."""
        async with self._temporal.session() as session:
            views = await operations.list_operations(session, closed_too=query.all, limit=query.limit)
            await operations.add_statuses(session, views)
        omitted: Any = {"run_id": True, "status": {"emptied"}}
        return {"operations": [view.model_dump(mode="json", exclude=omitted, exclude_defaults=True) for view in views]}

    async def get_operation(self, query: _Operation) -> Json:
        """Show one operation or proposal: what it waits for, or how it ended."""
        async with self._temporal.session() as session:
            return (await operations.read_operation(session, query.workflow_id)).model_dump(mode="json")

    @asynccontextmanager
    async def _cluster(self) -> AsyncIterator[ClusterReader]:
        async with KubeClient.from_kubeconfig(context=self._settings.context) as client:
            await client.check_reachable()
            yield ClusterReader(client, self._settings)


def _tool(name: str, kind: type[Arguments], read: Callable[[Arguments], Awaitable[Json]]) -> McpTool:
    return McpTool(name, read.__doc__ or "", schema_of(kind), lambda arguments, _: read(kind.parse(arguments)))


def _top_costs(bill: Json) -> Json:
    return bill | {name: bill[name][:_MAX_COST_ROWS] for name in ("namespaces", "workloads")}
