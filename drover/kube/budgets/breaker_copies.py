"""Keeps a copy of each open breaker on one Node of its group, so that it stays open if its ConfigMap is deleted."""

from collections.abc import Mapping

from drover.kube.nodes import NodeStore
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import GroupKind
from drover.model.nodes.record import Breaker, NodeRecord
from drover.plan.recovery.removed_marks import node_for_breaker_copy


class BreakerCopies:
    def __init__(self, fleet: Fleet, nodes: NodeStore) -> None:
        self._fleet = fleet
        self._nodes = nodes

    async def sync(self, group: str, breaker: Breaker | None) -> None:
        """Store the breaker on one Node, and remove the group's other copies. With no breaker, remove them all."""
        keeper = node_for_breaker_copy(self._fleet, group) if breaker else None
        for node in list(self._fleet.nodes):
            wanted = breaker if node is keeper else None
            is_stale = node.record.breakers.get(group) != wanted
            if is_stale and self._fleet.group_kind_of(node) is not GroupKind.MONITORING_ONLY:
                await self._write(node, group, wanted)

    async def sync_all(self, budgets: Mapping[str, NodeBudgetState]) -> None:
        copied = {group for node in self._fleet.nodes for group in node.record.breakers}
        for group, slots in budgets.items():
            if slots.breaker or group in copied:
                await self.sync(group, slots.breaker)

    async def _write(self, node: Node, group: str, breaker: Breaker | None) -> None:
        def change(_: Node, record: NodeRecord) -> None:
            record.breakers.pop(group, None)
            if breaker:
                record.breakers[group] = breaker

        await self._nodes.edit_unless_gone(node.ref, change)
