"""A Node condition for each dimension of its health, written only when it changes."""

from collections.abc import Mapping
from datetime import UTC, datetime

from drover.kube.cache import ClusterCache
from drover.kube.client import ApiError, PatchType
from drover.kube.kinds import NODES
from drover.model.cluster.objects import Node
from drover.model.common.marks import HEALTH_CONDITIONS
from drover.model.health.results import Dimension, State

_STATUS = {State.HEALTHY: "True", State.DEGRADED: "False", State.FAILED: "False"}


async def publish_health(cache: ClusterCache, node: Node, found: Mapping[Dimension, tuple[State, str]]) -> bool:
    """Whether anything had changed."""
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
        try:
            cache.update_from(
                NODES, await cache.client.patch(f"{NODES.path_of(node)}/status", body, PatchType.STRATEGIC)
            )
        except ApiError as error:
            if error.status not in (404, 409, 422):  # it has left, or another machine has its name
                raise
    return bool(conditions)
