"""Chooses the runbooks that a page offers. Each runbook still validates its request, so this only avoids refusals."""

from collections.abc import Callable

from drover.control.runbooks import RUNBOOKS, RunbookEntry
from drover.model.common.enums import GroupKind, Stage, StageMove
from drover.model.common.temporal_names import APPLY_GROUP, HEALTH_SWEEP
from drover.model.groups.abilities import Ability
from drover.model.nodes.record import HoldKind
from drover.plan.groups.permissions import kind_allows
from drover.plan.repair.stages import REQUESTED_MOVES
from drover.plan.views.groups import GroupView
from drover.plan.views.nodes import NodeView

REMOVES_SUBJECT = ("release", "delete")
_MOVES = list(StageMove)
_TITLES = {
    "repair": "Begin repair",
    "production": "Return to production",
    "undo": "Undo recall",
    "apply": "Change",
    "request": "Request capacity",
    "defrag": "Defragment",
    "sweep": "Check all nodes",
    "doctor": "Live trial",
}
_NODE_RULES: dict[str, Callable[[NodeView], bool]] = {
    "pause": lambda node: not node.holds,
    "resume": lambda node: any(hold.kind is not HoldKind.RECALL for hold in node.holds),
    "recall": lambda node: node.stage in (Stage.PRODUCTION, Stage.RECALLED) or node.repairs_itself,
    "protect": lambda node: not node.protected,
    "unprotect": lambda node: node.protected,
    "check": lambda _: False,  # its buttons are in the page's section on checks
}
_GROUP_RULES: dict[str, Callable[[GroupView], bool]] = {
    "scale": lambda group: Ability.RESIZE in group.abilities.backends and not group.hibernated_at,
    "hibernate": lambda group: Ability.RESIZE in group.abilities.backends and not group.hibernated_at,
    "wake": lambda group: bool(group.hibernated_at),
    "reboot": lambda group: bool(group.size),
    "defrag": lambda group: bool(group.size),
    "sweep": lambda group: bool(group.size),
}


def title(runbook: RunbookEntry) -> str:
    return _TITLES.get(runbook.name, runbook.name.capitalize())


def for_node(node: NodeView, kind: GroupKind) -> list[RunbookEntry]:
    """Return the runbooks that apply to the node, with the stage moves of a recall first."""

    def applies(name: str) -> bool:
        if name in _MOVES:
            return (node.stage, StageMove(name)) in REQUESTED_MOVES
        return name not in _NODE_RULES or _NODE_RULES[name](node)

    allowed = (entry for entry in RUNBOOKS if entry.subject_kind == "node" and kind_allows(kind, entry.workflow_type))
    return sorted((entry for entry in allowed if applies(entry.name)), key=lambda entry: entry.name not in _MOVES)


def for_group(group: GroupView) -> list[RunbookEntry]:
    offered = (
        entry
        for entry in RUNBOOKS
        if entry.subject_kind == "group" and not group.deleted_at
        if entry.workflow_type in (APPLY_GROUP, HEALTH_SWEEP) or kind_allows(group.kind, entry.workflow_type)
        if entry.name not in _GROUP_RULES or _GROUP_RULES[entry.name](group)
    )
    return sorted(offered, key=lambda entry: entry.name in REMOVES_SUBJECT)
