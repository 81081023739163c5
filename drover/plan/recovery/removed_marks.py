"""Rebuilds the records and marks that someone has removed, from the marks that are left."""

from datetime import datetime

from drover.model.budgets.slots import NodeBudgetState, SlotTicket
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import GroupKind, Policy, Stage
from drover.model.common.temporal_names import PAUSE_NODE
from drover.model.nodes.record import Claim, Entry, Hold, HoldKind, NodeRecord, Operation, Recall


def rebuild_budget_state(fleet: Fleet, group: str) -> NodeBudgetState:
    """Rebuild a node budget whose ConfigMap is missing. Each claim is presumed to hold a slot, as it does not say."""
    holders = [
        SlotTicket(operation=claim.operation, node=node.name, presumed=True, unaware=True)
        for node, claim in _claims(fleet)
        if claim.needs_slot and fleet.group_name(node) == group
    ]
    copies = (node.record.breakers[group] for node in fleet.nodes if group in node.record.breakers)
    return NodeBudgetState(holders=holders, breaker=next(copies, None))


def groups_with_budget_marks(fleet: Fleet) -> set[str]:
    claimed = {fleet.group_name(node) for node, claim in _claims(fleet) if claim.needs_slot}
    return claimed | {group for node in fleet.nodes for group in node.record.breakers}


def graceful_drains(fleet: Fleet) -> list[tuple[Operation, str]]:
    """Return the operation and node of each drain that the capacity ledger should list."""
    return [(claim.operation, node.name) for node, claim in _claims(fleet) if claim.policy is Policy.GRACEFUL]


def _claims(fleet: Fleet) -> list[tuple[Node, Claim]]:
    return [(node, node.record.claim) for node in fleet.nodes if node.record.claim]


def node_for_breaker_copy(fleet: Fleet, group: str) -> Node | None:
    """Choose the node for the copy of a group's open breaker: the node that has it, or else one that is held anyway."""
    nodes = (node for node in fleet.nodes_in_group(group) if not node.unreadable)
    writable = [node for node in nodes if fleet.group_kind_of(node) is not GroupKind.MONITORING_ONLY]
    writable.sort(key=lambda node: (group not in node.record.breakers, not node.record.holds, node.name))
    return writable[0] if writable else None


def has_missing_marks(node: Node) -> bool:
    record = node.record
    wanted = {marks.FENCE_PREFIX + fence.key for fence in record.fences}
    wanted |= {marks.DRAINING_TAINT} if record.claim else set()
    keys = (taint["key"] for taint in node.taints)
    present = {key for key in keys if key.startswith((marks.FENCE_PREFIX, marks.DRAINING_TAINT))}
    half_a_recall = (record.recall is None) != (record.hold(HoldKind.RECALL) is None)
    return wanted != present or half_a_recall or _has_lost_its_holds(node, record)


def restore_removed_marks(node: Node, record: NodeRecord, now: datetime) -> None:
    """Restore a recall from its hold, a hold from its recall, or a pause from Drover's cordon.

    Drover removes each of these pairs in one write, so if only half is left, someone else removed the other half. That
    must not put the node back into service.
    """
    recall, hold = record.recall, record.hold(HoldKind.RECALL)
    if recall and not hold:
        about = {"since": recall.since, "reason": recall.reason, "by": recall.by}
        record.holds.append(Hold.model_validate({"kind": HoldKind.RECALL, "operation": recall.operation, **about}))
        detail = "Someone removed the hold of its recall"
    elif hold and not recall:
        record.recall = Recall(
            operation=hold.operation, since=hold.since, stage_since=now, reason=hold.reason, by=hold.by
        )
        label = node.labels.get(marks.STAGE, "")
        record.stage = Stage(label) if label in (Stage.READY_TO_REPAIR, Stage.REPAIRING) else Stage.RECALLED
        detail = "Someone removed the record of its recall, and left the hold"
    elif _has_lost_its_holds(node, record):
        detail = "Someone removed its holds and left its cordon, so it is paused"
        operation = Operation.unstarted(PAUSE_NODE, "restored", node.uid, "")
        record.holds.append(Hold(kind=HoldKind.PAUSE, operation=operation, since=now, reason=detail))
    else:
        return
    record.add_entry(Entry(key=f"restored-{node.version}", at=now, action="restored", detail=detail))


def _has_lost_its_holds(node: Node, record: NodeRecord) -> bool:
    return node.cordoned and node.cordon_is_ours and not record.holds
