"""Reads nodes and groups from the cluster alone, so it works while Temporal is down."""

import asyncio
from datetime import UTC, datetime

from drover.control.node_list import NodeMatcher, list_nodes
from drover.kube.budgets.slots import NodeBudgetStore
from drover.kube.client import KubeClient
from drover.kube.health.agents import AgentClient
from drover.kube.nodes import require_same_node
from drover.kube.snapshot import read_fleet, read_groups, read_node, unknown_group_error
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import NodeRequest
from drover.model.groups.requests import GroupRequest
from drover.model.groups.status import Group
from drover.model.health.agent_identity import AgentCaller
from drover.model.health.results import CheckResult, Dimension
from drover.model.nodes.record import Entry
from drover.plan.health.check_config import provisioned_gpu
from drover.plan.health.node_health import cluster_check_results, unreachable_agent_report
from drover.plan.views.groups import GroupsView, GroupView, describe_groups, fragmented_groups
from drover.plan.views.node_history import node_history_entries, released_node_entries
from drover.plan.views.nodes import Nodes, NodeView, describe_node
from drover.settings import Settings


class LatestCheck(CheckResult):
    stale: bool  # two sweeps should have run since this result


class NodeDetail(NodeView):
    uid: str
    labels: dict[str, str]
    checks: list[LatestCheck]
    checks_note: str  # why some results are missing


class ClusterReader:
    """Reads the API server anew on each call. The server's subclass overrides the `_read_*` methods to use a cache."""

    def __init__(self, client: KubeClient, settings: Settings) -> None:
        self.client = client
        self.settings = settings

    async def nodes(self, selector: str = "", matches: NodeMatcher = None) -> Nodes:
        return await list_nodes(self.client, selector, matches)

    async def node(self, name: str) -> NodeDetail:
        name = NodeRequest.parse(name).node
        fleet = await self._read_fleet(name)
        node = fleet.nodes.get(name)
        assert node
        view = describe_node(fleet, node)
        results, note = await self._latest_checks(fleet, node)
        oldest = datetime.now(UTC) - self.settings.health.stale_after
        checks = [LatestCheck(**dict(result), stale=result.at < oldest) for result in results]
        return NodeDetail(**dict(view), uid=node.uid, labels=dict(node.labels), checks=checks, checks_note=note)

    async def history(self, name: str) -> list[Entry]:
        name = NodeRequest.parse(name).node
        try:
            found = await self._read_node(name)
        except DroverError as error:
            if error.code is Code.UNKNOWN_NODE and (released := released_node_entries(name, await self.known_groups())):
                return released
            raise
        return node_history_entries(require_same_node(found, found.ref).record)

    async def groups(self, only: str | None = None) -> GroupsView:
        name = None if only is None else GroupRequest.parse(only).group
        fleet, budgets = await asyncio.gather(self._read_fleet(None), self._read_budgets())
        if name and not fleet.groups.get(name):
            raise unknown_group_error(name, [group.name for group in fleet.groups])
        return describe_groups(fleet, self.settings.budget, budgets, datetime.now(UTC), name, self.settings.has_agent)

    async def group(self, name: str) -> GroupView:
        return (await self.groups(name)).groups[0]

    async def fragmented_groups(self) -> list[str]:
        return fragmented_groups(await self._read_fleet(None))

    async def node_uid(self, node: str) -> str:
        return (await self._read_node(NodeRequest.parse(node).node)).uid

    async def known_groups(self) -> list[Group]:
        return sorted(await read_groups(self.client), key=lambda group: group.name)

    async def _read_fleet(self, node: str | None) -> Fleet:
        """Return a snapshot that includes the node, or all the nodes if none is named."""
        return await read_fleet(self.client, node, "")

    async def _read_node(self, name: str) -> Node:
        return await read_node(self.client, name)

    async def _read_budgets(self) -> dict[str, NodeBudgetState]:
        return await NodeBudgetStore(self.client, self.settings.namespace).all()

    async def _read_agent_results(self, node: Node) -> list[CheckResult]:
        async with AgentClient(self.client, self.settings, AgentCaller.READER) as agents:
            return (await agents.latest_report(node)).results

    async def _latest_checks(self, fleet: Fleet, node: Node) -> tuple[list[CheckResult], str]:
        """Return the node's latest check results, which its agent stores, and a note if some are missing."""
        now, results = datetime.now(UTC), []
        note = "The settings give this node's group no agent, so only the checks made from the cluster are shown."
        if self.settings.has_agent(fleet.group_name(node)):
            try:
                results = await self._read_agent_results(node)
                note = "" if results else f"The node's agent has run no check yet. Run `drover check {node.name}`."
            except DroverError as error:
                results = unreachable_agent_report(list(Dimension), error, now).results
                note = f"Run `drover check {node.name}` to ask the agent from a worker."
        limits = self.settings.health.thresholds_for(fleet.group_name(node))
        return [*results, *cluster_check_results(node, provisioned_gpu(fleet, node), now, limits)], note
