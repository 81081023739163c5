"""What each kind of group allows, and whether a group can take its nodes."""

from collections.abc import Iterator

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group
from drover.plan.groups.validation import is_same_pool

# A customer group allows every runbook but RequestCapacity, for which it has no need.
_ALLOWED = {
    GroupKind.MANAGED: (
        temporal_names.PAUSE_NODE,
        temporal_names.RESUME_NODE,
        temporal_names.REBOOT_NODE,
        temporal_names.REBOOT_GROUP,
        temporal_names.REQUEST_CAPACITY,
        temporal_names.CHECK_NODE,
    ),
    GroupKind.MONITORING_ONLY: (temporal_names.CHECK_NODE,),
}
_INSTEAD = {
    GroupKind.CUSTOMER: "Its machines are yours: use `drover scale {group} N`.",
    GroupKind.MANAGED: "It allows check, pause, resume and reboot; `drover group request {group}` asks for capacity.",
    GroupKind.MONITORING_ONLY: "Drover only looks at and checks its nodes. Its manifest's `spec.kind` says so.",
}


def kind_allows(kind: GroupKind, runbook: str) -> bool:
    return runbook in _ALLOWED[kind] if kind in _ALLOWED else runbook != temporal_names.REQUEST_CAPACITY


def require_kind_allows(group: Group | None, runbook: str, node: str = "") -> None:
    if group and not kind_allows(group.kind, runbook):
        subject = f"{node} is in group {group.name}, which" if node else f"Group {group.name}"
        cause = f"{subject} is {group.kind} and does not allow {runbook}."
        raise DroverError(Code.KIND_FORBIDS, cause, _INSTEAD[group.kind].format(group=group.name))


def check_membership(fleet: Fleet, group: Group) -> tuple[list[Blocker], list[str]]:
    """Groups of different kinds may share nodes, and the stricter has them."""
    nodes = [node for node in fleet.nodes if group.selects(node.labels)]
    blockers, warnings = list(_under_way(group, nodes)), []
    for other in fleet.groups:
        shared = sorted(node.name for node in nodes if other.selects(node.labels))
        one_pool = any(is_same_pool(group.status.pool, each) for each in other.pools)
        if (
            other.name in (group.name, group.spec.part_of)
            or other.deleted
            or not (shared or one_pool or other.selector == group.selector)
        ):
            continue
        cause = f"Group {other.name} has {join_some(shared) or 'the same nodes'} too."
        if one_pool:
            cause = f"Group {other.name} has that pool already."
            blockers.append(Blocker(code=Code.GROUPS_OVERLAP, cause=cause, way_out="A pool belongs to one group."))
        elif other.kind is group.kind:
            blockers.append(Blocker(code=Code.GROUPS_OVERLAP, cause=cause, way_out="Narrow one of the two."))
        else:
            stricter = max(other, group, key=lambda each: list(GroupKind).index(each.kind))
            warnings.append(f"{cause} They count as part of {stricter.name}, whose kind is the stricter.")
    return blockers, warnings


def _under_way(group: Group, nodes: list[Node]) -> Iterator[Blocker]:
    """Under the new kind, nothing could end these."""
    for node in nodes:
        record = node.record
        operations = [*(hold.operation for hold in record.holds), *([record.claim.operation] if record.claim else [])]
        lifted_by_resume = group.kind is GroupKind.MANAGED and not (record.claim or record.recall)
        if not lifted_by_resume and (barred := [each for each in operations if not kind_allows(group.kind, each.type)]):
            cause = f"{node.name} is held by {barred[0]}, which a {group.kind} group does not allow."
            yield Blocker(code=Code.NODE_BUSY, cause=cause, way_out="Return it to service first.")
