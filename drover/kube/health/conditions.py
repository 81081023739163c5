"""Publishes a Node condition for each dimension of the node's health."""

from collections.abc import Mapping
from datetime import UTC, datetime

from drover.kube.cache import ClusterCache
from drover.kube.client import PatchType, ignore_status
from drover.kube.kinds import NODES
from drover.model.cluster.objects import Node
from drover.model.common.marks import HEALTH_CONDITIONS
from drover.model.health.results import Dimension, State

_STATUS = {State.HEALTHY: "True", State.DEGRADED: "False", State.FAILED: "False"}


async def publish_health(cache: ClusterCache, node: Node, found: Mapping[Dimension, tuple[State, str]]) -> bool:
    """Write the conditions that have changed, and return whether there were any."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = [
        {"type": HEALTH_CONDITIONS[dimension], "status": _STATUS.get(state, "Unknown"), "reason": state.title()}
        | {"message": message, "lastHeartbeatTime": now}
        | ({} if node.health.get(dimension, ("",))[0] == state else {"lastTransitionTime": now})
        for dimension, (state, message) in found.items()
        if node.health.get(dimension) != (state, message)
    ]
    if conditions:
        body = {"metadata": {"uid": node.uid}, "status": {"conditions": conditions}}
        with ignore_status(404, 409, 422):  # The Node is gone, or another machine now has its name.
            patched = await cache.client.patch(f"{NODES.path_of(node)}/status", body, PatchType.STRATEGIC)
            cache.update_from(NODES, patched)
    return bool(conditions)
