"""Records other tools' evictions on the Node, shows the servers that Drover is still at work, and ends the assist."""

import asyncio
import time

from temporalio import activity

from activities.assist.interruptions import note_interruption
from activities.common.dependencies import Activities, limit_retries, now
from activities.drain.rollback import clean_up_if_closed, roll_back_operation
from activities.nodes.pause import node_result
from drover.kube.kinds import NODES
from drover.model.assist.payloads import AssistEnd, RecordEvictionsInput
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeInput
from drover.model.drain.payloads import EndDrainInput
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.assist import asked_pods
from drover.plan.assist.deadlines import has_near_deadline

_POLL_SECONDS = 1


class AssistActivities(Activities):
    @activity.defn(name="record_evictions")
    async def record_evictions(self, record_input: RecordEvictionsInput) -> list[str]:
        """Make the evictions wait, and return the UIDs of all the pods that are to be moved."""
        deps, target, request = self._deps, record_input.target, record_input.request
        with limit_retries(after=request.limit):
            node = await deps.nodes.read(target.node)
            await deps.halt.require_not_halted()
            await self._require_no_other_assist(node, target.operation)
            node = await note_interruption(deps, node)
            if not all(deps.fleet.pods.get(ask.uid) for ask in request.asks):
                await deps.cache.refresh_pods_on(node.name)
            is_stuck = await self._has_queued_drain(node)
            asks = [] if has_near_deadline(node, time.time()) else request.asks

            def add(current: Node, record: NodeRecord) -> None:
                moment, limit = time.time(), request.limit.total_seconds()
                asked_pods.add_asks(deps.fleet, current, record, target.operation, asks, limit, moment)
                if is_stuck:
                    asked_pods.let_pass(record, [ask.uid for ask in asks], moment)
                    asked_pods.end_assist(deps.fleet, current, record, moment, gives_up=False)

            node = await deps.nodes.edit(target.node, add)
        return [entry.uid for entry in node.record.evictions if entry.is_moving]

    @activity.defn(name="renew_assist")
    async def renew_assist(self, node_input: NodeInput) -> None:
        """Renew the assist's lease until cancelled. Evictions pass if this worker, Temporal or the workflow stops."""
        deps, target = self._deps, node_input.target

        def renew(_: Node, record: NodeRecord) -> None:
            if record.assist and record.is_assisted_by(target.operation):
                record.assist.lease_until = int(time.time()) + asked_pods.LEASE_SECONDS

        while True:
            deps.cache.require_current()
            node = deps.fleet.nodes.get(target.node.name)
            is_due = node and asked_pods.is_due_for_renewal(node.record, target.operation, time.time())
            if node and is_due and await deps.liveness.is_activity_current():
                await deps.nodes.edit_unless_gone(target.node, renew)
                await note_interruption(deps, node)
            await asyncio.sleep(_POLL_SECONDS)

    @activity.defn(name="finish_assist")
    async def finish_assist(self, end: EndDrainInput) -> AssistEnd:
        deps, target = self._deps, end.target
        entry = target.history_entry(f"{end.attempt}-ended", "assisted", end.detail, now())
        await deps.cache.read(NODES, "", target.node.name)
        # The pods that were left to their eviction part-way through a move still have their marks.
        await roll_back_operation(deps, target.operation, entry, ends_assist=False)

        def settle(node: Node, record: NodeRecord) -> None:
            if end.detail:
                record.add_entry(entry)
            if record.is_assisted_by(target.operation):
                asked_pods.end_assist(deps.fleet, node, record, time.time(), gives_up=False)

        node = await deps.nodes.edit_unless_gone(target.node, settle)
        if not node:
            return AssistEnd()
        return AssistEnd(node=node_result(node, ""), has_more_pods=node.record.is_assisted_by(target.operation))

    async def _require_no_other_assist(self, node: Node, operation: Operation) -> None:
        """The mark of another Temporal namespace is taken over, because that namespace may be lost."""
        if not (other := node.record.assist) or node.record.is_assisted_by(operation):
            return
        if not await clean_up_if_closed(self._deps, other.operation) and await self._deps.liveness.owns(
            other.operation
        ):
            raise DroverError(Code.NODE_BUSY, f"{other.operation} is already assisting {node.name}.", "Wait for it.")

    async def _has_queued_drain(self, node: Node) -> bool:
        """Tell whether a drain of Drover's own has the node, but moves nothing until it gets a slot."""
        if not node.record.claim or node.record.claim.is_assist:
            return False
        budgets = await self._deps.node_budgets.all()
        return any(ticket.node == node.name for budget in budgets.values() for ticket in budget.queue)
