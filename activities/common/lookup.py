"""Looks nodes up. Nothing has been changed yet, so a lookup for a person fails fast if the cluster is unreachable."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from temporalio import activity

from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Activities, Dependencies, limit_retries
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.objects import Node
from drover.model.common.enums import StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeLookupInput, NodeTarget
from drover.model.common.requests import MAX_NODES
from drover.model.common.revisions import node_revision
from drover.model.common.temporal_names import RECALL_NODE
from drover.model.drain.plan import Blocker
from drover.model.views.find import FindRequest, FoundNode, FoundNodes
from drover.plan.budgets.slots import require_headroom, require_not_forbidden
from drover.plan.groups.permissions import require_kind_allows
from drover.plan.recovery.takeover import lost_namespace_error
from drover.plan.repair.stages import validate_stage_move

Answer = TypeVar("Answer")
_FAIL_FAST_SECONDS = 3.5
_RETRY_SECONDS = 0.5


class NodeLookupActivities(Activities):
    @activity.defn(name="find_node")
    async def find_node(self, lookup: NodeLookupInput) -> NodeTarget:
        """Find the node, and enforce its group's kind and the `forbid` setting. Every node runbook starts here."""
        deps = self._deps

        async def read() -> Node:
            return (await asyncio.gather(deps.nodes.read_by_name(lookup.name), deps.groups.refresh()))[0]

        node = await read_with_retries(deps, read, patient=lookup.patient)
        require_kind_allows(deps.fleet.group_of(node), lookup.operation.type, node.name)
        require_not_forbidden(lookup.asks, deps.settings.forbid)
        group = deps.fleet.group_name(node)
        if lookup.automatic:
            members = deps.fleet.nodes_in_group(group)
            require_headroom(budget_rules_for(deps, group), members, group, node.name, NodeBudgetState())
        operation = deps.liveness.with_namespace_id(lookup.operation)
        revision = node_revision(node, operation.type)
        return NodeTarget(operation=operation, node=node.ref.model_copy(update={"group": group}), revision=revision)

    @activity.defn(name="find_nodes")
    async def find_nodes(self, request: FindRequest) -> FoundNodes:
        nodes = self._deps.nodes
        found = [await read_or_fail_fast(self._deps, partial(nodes.read_by_name, name)) for name in request.nodes]
        if request.selector.strip():
            if not (selected := await read_or_fail_fast(self._deps, lambda: nodes.read_by_selector(request.selector))):
                cause = f"No node matches {request.selector}."
                raise DroverError(Code.UNKNOWN_NODE, cause, "`drover nodes` lists the nodes.")
            found += selected
        by_name = {node.name: node for node in found}
        if len(by_name) > MAX_NODES:
            raise DroverError(Code.BAD_INPUT, f"That is {len(by_name)} nodes; one command takes at most {MAX_NODES}.")
        described = await asyncio.gather(*(self._describe(node, request.move) for node in by_name.values()))
        return FoundNodes(nodes=described)

    async def _describe(self, node: Node, move: StageMove | None) -> FoundNode:
        recall = node.record.recall
        running = recall.operation if recall and not await self._deps.liveness.is_closed(recall.operation) else None
        found = FoundNode(node=node.name, stage=node.record.stage, running_recall=running)
        found.revision = node_revision(node, RECALL_NODE)
        if running and not await self._deps.liveness.owns(running):
            cause = f"{node.name} is recalled by {running}"
            refusal = lost_namespace_error(Code.OPERATION_LOST, cause, running.temporal)
            found.running_recall, found.refusal = None, Blocker.from_error(refusal)
        elif move:
            try:
                validate_stage_move(self._deps.fleet, node, move)
            except DroverError as error:
                found.refusal = Blocker.from_error(error)
        return found


async def read_with_retries(deps: Dependencies, read: Callable[[], Awaitable[Answer]], *, patient: bool) -> Answer:
    with limit_retries(after=deps.settings.give_up_after):
        return await (read() if patient else read_or_fail_fast(deps, read))


async def read_or_fail_fast(deps: Dependencies, read: Callable[[], Awaitable[Answer]]) -> Answer:
    """Retry a read for a few seconds. A read that is only queued, while the server answers others, has no limit."""
    client, due = deps.cache.client, time.monotonic() + _FAIL_FAST_SECONDS
    failures: list[DroverError] = []

    async def retry() -> Answer:
        while True:
            try:
                return await read()
            except DroverError as error:
                if not error.transient:
                    raise
                failures.append(error)
            await asyncio.sleep(_RETRY_SECONDS)

    reading = asyncio.ensure_future(retry())
    try:
        while not reading.done() and time.monotonic() < due:
            await asyncio.wait([reading], timeout=due - time.monotonic())
            due = due if failures else max(due, client.last_success_at + _FAIL_FAST_SECONDS)
        if reading.done():
            return reading.result()
    finally:
        reading.cancel()
    last = failures[-1] if failures else client.unreachable_error("no answer")
    raise DroverError(last.code, last.cause, last.way_out, transient=False)
