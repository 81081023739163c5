"""Lists the nodes. It is separate from `cluster_reader`, whose imports would slow `drover nodes` down."""

import re
from collections.abc import Iterable

from drover.kube.client import KubeClient
from drover.kube.snapshot import read_fleet
from drover.model.views.find import FindRequest
from drover.plan.views.nodes import NodeView, describe_node

_DIGITS = re.compile(r"\d+")


async def list_nodes(client: KubeClient, selector: str = "") -> list[NodeView]:
    fleet = await read_fleet(client, None, selector and FindRequest.parse(selector).selector, brief=True)
    return sort_naturally(describe_node(fleet, node) for node in fleet.nodes)


def sort_naturally(views: Iterable[NodeView]) -> list[NodeView]:
    return sorted(views, key=lambda view: _DIGITS.sub(lambda digits: digits[0].zfill(20), view.node))
