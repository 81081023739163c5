"""Keeps a node that has just joined cordoned until it passes the readiness gate."""

from activities.common.dependencies import Dependencies, now
from activities.health.checks import cached_node, has_agent
from activities.health.readiness_gate import has_readiness_gate, poll_readiness_gate
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import ARRIVED
from drover.model.health.payloads import ReadinessResult
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation
from drover.plan.nodes.start_up_taint import FAILED_CHECKS

HELD_FOR_CHECKS = "held-for-checks"


def awaits_readiness_gate(deps: Dependencies, node: Node, *, new: bool) -> bool:
    """Return whether a provisioned node has yet to pass the gate. Resuming it by hand is a recorded override."""
    is_unchecked = new and not node.record.has_entry(HELD_FOR_CHECKS) and ARRIVED not in node.labels
    return bool(node.record.hold(HoldKind.CHECKS)) or (is_unchecked and has_readiness_gate(deps, node))


async def hold_for_checks(deps: Dependencies, node: Node, operation: Operation) -> Node:
    """Cordon the node for its checks. A node is held only once, so one that passed or was resumed is left alone."""

    def hold(_: Node, record: NodeRecord) -> None:
        if not record.has_entry(HELD_FOR_CHECKS):
            reason = "It is new, and has not passed its checks"
            record.holds.append(Hold(kind=HoldKind.CHECKS, operation=operation, since=now(), reason=reason))
            record.add_entry(operation.history_entry(HELD_FOR_CHECKS, HELD_FOR_CHECKS, "", now()))

    async with deps.nodes.lock(node):
        latest = cached_node(deps, node)
        if latest and latest.record.has_entry(HELD_FOR_CHECKS):
            return latest
        return await deps.nodes.edit(node.ref, hold, seen=latest)


async def admit_new_node(
    deps: Dependencies, node: Node, operation: Operation, *, usable: bool
) -> ReadinessResult | None:
    """Hold a node that has just joined, poll its gate once, and let it into service if it has passed."""

    def note_failure(_: Node, record: NodeRecord) -> None:
        record.add_entry(operation.history_entry(FAILED_CHECKS, FAILED_CHECKS, "; ".join(result.findings), now()))

    def admit(current: Node, record: NodeRecord) -> None:
        if current.boot_id == result.boot_id:
            record.holds = [hold for hold in record.holds if hold.kind is not HoldKind.CHECKS]
            warnings = "; ".join(result.warnings)
            record.add_entry(operation.history_entry("passed-checks", "passed-checks", warnings, now()))

    try:
        node = node if node.record.hold(HoldKind.CHECKS) else await hold_for_checks(deps, node, operation)
        if _is_validated_by_another(deps, node, operation):
            waiting_for = ["an earlier validation pod is still running"]
            return ReadinessResult(boot_id=node.boot_id, by_agent=has_agent(deps, node), waiting_for=waiting_for)
        if not usable:
            return None
        result = await poll_readiness_gate(deps, node, operation, "new")
        if result.final:
            await deps.nodes.edit(node.ref, note_failure)
        if not (result.findings or result.waiting_for):
            await deps.nodes.edit(node.ref, admit, seen=cached_node(deps, node))
            if deps.settings.health.for_group(deps.fleet.group_name(node)).validation_pod:
                await deps.validation_pods.remove(node.uid)
    except DroverError as error:
        if error.code is not Code.NODE_GONE:
            raise
        return None
    return result


def _is_validated_by_another(deps: Dependencies, node: Node, operation: Operation) -> bool:
    """Return whether another operation's validation pod is running, which would compete for the node's GPUs."""
    running = (pod.validation for pod in deps.fleet.pods.where(node=node.name) if not pod.finished)
    return any(mark and mark.operation.key != operation.key for mark in running)
