"""Asks Karpenter why it is draining a node. The Node looks the same for a consolidation and a Spot interruption."""

import asyncio
import time
from contextlib import suppress

from activities.common.dependencies import Dependencies
from drover.kube.client import KubeClient
from drover.model.cluster.objects import Node
from drover.model.common.errors import DroverError
from drover.plan.assist.deadlines import has_near_deadline, is_drained_by_karpenter, karpenters_notice

_READ_SECONDS = 3


async def note_interruption(deps: Dependencies, node: Node) -> Node:
    """If Karpenter is draining the node for a cloud's notice, record that for the servers. Return the node."""
    if not is_drained_by_karpenter(node) or has_near_deadline(node, time.time()):
        return node
    client, is_voluntary, events = deps.cache.client, False, set[str]()
    with suppress(DroverError, TimeoutError):  # Without an answer, a Spot machine counts as interrupted.
        async with asyncio.timeout(_READ_SECONDS):
            is_voluntary, events = await asyncio.gather(_is_voluntary(client, node), _event_reasons(client, node))
    if not (notice := karpenters_notice(node, is_voluntary, events, time.time())):
        return node
    return await deps.nodes.edit_unless_gone(node.ref, lambda _, record: record.alerts.add(notice)) or node


async def _is_voluntary(client: KubeClient, node: Node) -> bool:
    """For a consolidation or drift, Karpenter sets the taint, then a condition, and only then deletes the NodeClaim."""
    claims = await client.items("/apis/karpenter.sh/v1/nodeclaims", fieldSelector=f"metadata.name={node.node_claim}")
    return any(
        "deletionTimestamp" not in claim["metadata"]
        or any(
            (condition["type"], condition["status"]) == ("DisruptionReason", "True")
            for condition in claim.get("status", {}).get("conditions") or ()
        )
        for claim in claims
    )


async def _event_reasons(client: KubeClient, node: Node) -> set[str]:
    events = await client.items("/api/v1/namespaces/default/events", fieldSelector=f"involvedObject.uid={node.uid}")
    return {event.get("reason", "") for event in events}
