"""What making room and releasing nodes have in common: the step's description, and the limits on starting one."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from drover.model.autoscaling.payloads import AUTOSCALER_ACTOR
from drover.model.autoscaling.status import ConsolidationRecord, ConsolidationStatus
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.objects import Node
from drover.model.common.requests import as_note
from drover.model.defrag.requests import DefragRequest
from drover.model.groups.status import Group
from drover.model.nodes.record import Operation
from drover.plan.autoscaling.scopes import AutoscalingScope, why_scale_down_paused
from drover.plan.budgets.slots import out_of_service_nodes


@dataclass(frozen=True)
class ConsolidationStep:
    """One run of the defragmentation runbook, which either makes room for Pending pods or releases nodes."""

    owner: Group  # The group whose status records the step: `group`, or its GPU pool.
    group: Group
    summary: str
    for_pods: list[str] = field(default_factory=list)  # by UID
    last_resort: bool = False  # No node can be bought for any of those pods.
    nodes: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)  # The nodes that must not receive a moved pod.

    @property
    def request(self) -> DefragRequest:
        return DefragRequest(
            group=self.group.name,
            pending=self.for_pods or None,
            empty=self.nodes,
            closed=self.closed,
            automatic=True,
            by=AUTOSCALER_ACTOR,
            reason=as_note(self.summary),
        )

    def record(self, workflow_id: str, decided_by: Operation, now: datetime) -> ConsolidationRecord:
        return ConsolidationRecord(
            id=workflow_id,
            decided_by=decided_by,
            group=self.group.name,
            summary=self.summary,
            started_at=now,
            nodes=self.nodes,
            for_pods=self.for_pods,
            last_resort=self.last_resort,
        )


@dataclass(frozen=True)
class ScopeLimits:
    scope: AutoscalingScope
    budget: BudgetRules
    recently_moved: Collection[str]  # The UIDs of pods.
    now: datetime

    @property
    def status(self) -> ConsolidationStatus:
        return self.scope.status.consolidation

    @property
    def nodes(self) -> list[Node]:
        return [node for members in self.scope.nodes.values() for node in members]

    @property
    def free_slots(self) -> int:
        return self.budget.slot_limit(len(nodes := self.nodes)) - sum(bool(node.record.claim) for node in nodes)

    def why_not_now(self, group: Group) -> str:
        """Return why none of the group's nodes may be disrupted now."""
        scope, budget, members = self.scope, self.budget, self.scope.nodes[group.name]
        if self.status.running:
            return "Other pods of the group are being moved first."
        if why := why_scale_down_paused(scope.owner, group):
            return f"{why}."
        if scope.is_locked_by_other(group):
            return "Another operation is changing the group's size."
        if budget.opens_at(self.now) > self.now:
            return "The maintenance window is closed."
        if self.free_slots <= 0:
            return "The node budget has no free slot."
        if len(out_of_service_nodes(members)) >= budget.out_of_service_limit(len(members)):
            return "The group is at its limit of nodes out of service."
        return ""
