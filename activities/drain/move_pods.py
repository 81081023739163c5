"""The activities that move the pods off a claimed node, and then finish or undo the drain."""

from temporalio import activity

from activities.assist.move_round import AssistRound
from activities.budgets.slots import free_slot
from activities.common.dependencies import Activities, now
from activities.drain.move_round import MoveRound
from activities.drain.rollback import roll_back_operation
from activities.nodes.pause import node_result
from drover.kube.kinds import NODES
from drover.model.cluster.objects import Node
from drover.model.common.enums import Policy
from drover.model.common.results import NodeResult
from drover.model.drain.payloads import EndDrainInput, MoveRoundInput, MoveRoundResult
from drover.model.nodes.record import HoldKind, NodeRecord
from drover.plan.nodes.preconditions import require_claim


class MovePodsActivities(Activities):
    @activity.defn(name="move_pods")
    async def move_pods(self, round: MoveRoundInput) -> MoveRoundResult:
        """Move pods until the node is drained or there is progress to report. Raise if the drain must give up."""
        return await (AssistRound if round.order.is_assist else MoveRound)(self._deps, round).run()

    @activity.defn(name="finish_drain")
    async def finish_drain(self, end: EndDrainInput) -> NodeResult:
        target = end.target
        entry = target.history_entry(f"{end.attempt}-ended", "drained" if end.emptied else "evicted", end.detail, now())

        def settle(node: Node, record: NodeRecord) -> None:
            if record.has_entry(entry.key):
                return
            require_claim(node, target.operation)
            entry.action = "moved" if record.claim and record.claim.only is not None else entry.action
            record.claim = None
            own = [hold for hold in record.holds if hold.operation.key == target.operation.key]
            if any(hold.kind is HoldKind.DRAIN for hold in own):  # this drain's hold replaces an earlier drain's
                record.holds = [hold for hold in record.holds if hold.kind is not HoldKind.DRAIN or hold in own]
            for hold in own:
                hold.provisional, hold.emptied = False, end.emptied
            record.add_entry(entry)

        known = self._deps.fleet.nodes.get(target.node.name)
        claim = known.record.claim if known and known.cordoned and known.record.claimed_by(target.operation) else None
        if not (claim and claim.policy is Policy.EVICT):  # an eviction books no capacity
            await self._deps.ledger.cancel(target.operation)
        node = await self._deps.nodes.edit(target.node, settle, seen=known if claim else None)
        await free_slot(self._deps, target.operation)
        return node_result(node, "")

    @activity.defn(name="undo_drain")
    async def undo_drain(self, end: EndDrainInput) -> list[str]:
        """Roll the drain back, and describe whatever is left to the periodic clean-up."""
        entry = end.target.history_entry(f"{end.attempt}-ended", end.undo_action, end.detail, now())
        await self._deps.cache.read(NODES, "", end.target.node.name)
        return await roll_back_operation(self._deps, end.target.operation, entry, past_deadline=end.timed_out)
