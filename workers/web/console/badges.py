"""The badges that show a state. Each has a label and an icon, so that colour is never the only signal."""

from collections.abc import Iterable
from typing import NamedTuple

from drover.control.node_filter import Condition
from drover.control.operations import OperationView
from drover.model.common.enums import Stage
from drover.model.common.temporal_names import REBOOT_NODE, RELEASE_NODE
from drover.model.nodes.record import HoldKind
from drover.plan.views.groups import GroupView
from drover.plan.views.nodes import NodeView


class Badge(NamedTuple):
    label: str
    icon: str
    tone: str  # good, warn, bad, odd, busy or plain


_STATES = {
    Condition.HEALTHY: Badge("Healthy", "tick", "good"),
    Condition.DEGRADED: Badge("Degraded", "warn", "warn"),
    Condition.FAILED: Badge("Failed", "cross", "bad"),
    Condition.NOT_READY: Badge("Not Ready", "off", "bad"),
    Condition.UNKNOWN: Badge("Unknown", "query", "odd"),
    Condition.UNCHECKED: Badge("Not checked", "dash", "plain"),
    Stage.PRODUCTION: Badge("Production", "dot", "plain"),
    Stage.RECALLED: Badge("Recalled", "back", "busy"),
    Stage.READY_TO_REPAIR: Badge("Ready to Repair", "box", "busy"),
    Stage.REPAIRING: Badge("Repairing", "tool", "busy"),
    "skipped": Badge("Does not apply", "dash", "plain"),
    "ok": Badge("OK", "tick", "good"),
    "ready": Badge("Ready", "tick", "good"),
    "completed": Badge("Completed", "tick", "good"),
    "warning": Badge("Warning", "warn", "warn"),
    "incomplete": Badge("Incomplete", "warn", "warn"),
    "not-applied": Badge("Not applied", "warn", "warn"),
    "unreadable": Badge("Unreadable", "cross", "bad"),
    "timed-out": Badge("Timed out", "cross", "bad"),
    "terminated": Badge("Terminated", "off", "warn"),
    "cancelled": Badge("Cancelled", "off", "plain"),
    "hibernated": Badge("Hibernated", "pause", "plain"),
    "deleted": Badge("Deleted", "off", "plain"),
}
_CLAIM_LABELS = {REBOOT_NODE: "Rebooting", RELEASE_NODE: "Releasing"}
_HOLD_LABELS = {HoldKind.PAUSE: "Paused", HoldKind.DRAIN: "Drained", HoldKind.CHECKS: "Being checked"}
HELD = Badge("Paused or held", "pause", "busy")
DRAINING = Badge("Being drained", "clock", "busy")
_AWAITS_APPROVAL = Badge("Waits for approval", "query", "warn")


def state(name: str) -> Badge:
    """Return the badge for a node, check, group, account or operation state. An unlisted state shows as in progress."""
    return _STATES.get(name) or Badge(name.capitalize(), "clock", "busy")


def group(view: GroupView) -> Badge:
    return state(view.state)._replace(label=view.state_label.capitalize())


def operation(view: OperationView) -> Badge:
    return _AWAITS_APPROVAL if view.awaits_approval else state(view.state)


def stage(node: NodeView) -> Badge:
    """Return the node's stage or, for a node in production, whatever keeps it from taking new pods."""
    if node.stage is not Stage.PRODUCTION:
        return _STATES[node.stage]
    if node.claim:
        return DRAINING._replace(label=_CLAIM_LABELS.get(node.claim.type, "Draining"))
    if node.cordoned:
        return HELD._replace(label=_HOLD_LABELS.get(node.holds[0].kind, "Held") if node.holds else "Cordoned")
    return _STATES[node.stage]


def choices(states: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, state(name).label) for name in states]


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
