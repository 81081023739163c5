"""Lists the nodes. It is separate from `cluster_reader`, whose imports would slow `drover nodes` down."""

import re
from collections.abc import Callable, Iterable

from drover.kube.client import KubeClient
from drover.kube.snapshot import read_fleet
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.views.find import FindRequest
from drover.plan.views.fragmentation import PendingGpuPods
from drover.plan.views.nodes import Nodes, NodeView, describe_node

NodeMatcher = Callable[[NodeView], bool] | None
_DIGITS = re.compile(r"\d+")


async def list_nodes(client: KubeClient, selector: str = "", matches: NodeMatcher = None) -> Nodes:
    fleet = await read_fleet(client, None, selector and FindRequest.parse(selector).selector, brief=True)
    return describe_nodes(fleet, fleet.nodes, matches)


def describe_nodes(fleet: Fleet, nodes: Iterable[Node], matches: NodeMatcher) -> Nodes:
    views = sort_naturally(filter(matches, (describe_node(fleet, node) for node in nodes)))
    return Nodes(nodes=views, fragmentation=PendingGpuPods(fleet).in_cluster(view.gpus_stranded for view in views))


def sort_naturally(views: Iterable[NodeView]) -> list[NodeView]:
    return sorted(views, key=lambda view: _DIGITS.sub(lambda digits: digits[0].zfill(20), view.node))
