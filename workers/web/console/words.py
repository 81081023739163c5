"""How the console names a state: always in words, with a shape, and only then with a colour."""

from collections.abc import Iterable
from typing import NamedTuple

from drover.control.filtering import Condition
from drover.control.operations import OperationView
from drover.model.common.enums import Stage
from drover.model.common.temporal_names import REBOOT_NODE, RELEASE_NODE
from drover.model.nodes.record import HoldKind
from drover.plan.views.groups import GroupView
from drover.plan.views.nodes import NodeView


class Mark(NamedTuple):
    words: str
    icon: str
    tone: str  # good, warn, bad, odd, busy or plain


_STATES = {
    Condition.HEALTHY: Mark("Healthy", "tick", "good"),
    Condition.DEGRADED: Mark("Degraded", "warn", "warn"),
    Condition.FAILED: Mark("Failed", "cross", "bad"),
    Condition.NOT_READY: Mark("Not Ready", "off", "bad"),
    Condition.UNKNOWN: Mark("Unknown", "query", "odd"),
    Condition.UNCHECKED: Mark("Not checked", "dash", "plain"),
    Stage.PRODUCTION: Mark("Production", "dot", "plain"),
    Stage.RECALLED: Mark("Recalled", "back", "busy"),
    Stage.READY_TO_REPAIR: Mark("Ready to Repair", "box", "busy"),
    Stage.REPAIRING: Mark("Repairing", "tool", "busy"),
    "skipped": Mark("Does not apply", "dash", "plain"),
    "ok": Mark("OK", "tick", "good"),
    "ready": Mark("Ready", "tick", "good"),
    "completed": Mark("Completed", "tick", "good"),
    "warning": Mark("Warning", "warn", "warn"),
    "incomplete": Mark("Incomplete", "warn", "warn"),
    "not-applied": Mark("Not applied", "warn", "warn"),
    "unreadable": Mark("Unreadable", "cross", "bad"),
    "timed-out": Mark("Timed out", "cross", "bad"),
    "terminated": Mark("Terminated", "off", "warn"),
    "cancelled": Mark("Cancelled", "off", "plain"),
    "hibernated": Mark("Hibernated", "pause", "plain"),
    "deleted": Mark("Deleted", "off", "plain"),
}
_DOING = {REBOOT_NODE: "Rebooting", RELEASE_NODE: "Releasing"}
_HELD = {HoldKind.PAUSE: "Paused", HoldKind.DRAIN: "Drained", HoldKind.CHECKS: "Being checked"}
HELD = Mark("Paused or held", "pause", "busy")
MOVING = Mark("Being emptied", "clock", "busy")
_WAITS = Mark("Waits for approval", "query", "warn")


def state(name: str) -> Mark:
    """Of a node, a check, a group, an account or an operation. Any other is something under way."""
    return _STATES.get(name) or Mark(name.capitalize(), "clock", "busy")


def group(view: GroupView) -> Mark:
    return state(view.state)._replace(words=view.state_in_words.capitalize())


def operation(view: OperationView) -> Mark:
    return _WAITS if view.awaits_approval else state(view.state)


def stage(node: NodeView) -> Mark:
    """With what keeps a node that is in production from taking work."""
    if node.stage is not Stage.PRODUCTION:
        return _STATES[node.stage]
    if node.claim:
        return MOVING._replace(words=_DOING.get(node.claim.type, "Draining"))
    if node.cordoned:
        return HELD._replace(words=_HELD.get(node.holds[0].kind, "Held") if node.holds else "Cordoned")
    return _STATES[node.stage]


def choices(states: Iterable[str]) -> list[tuple[str, str]]:
    return [(each, state(each).words) for each in states]


def twice(names: Iterable[str]) -> list[tuple[str, str]]:
    """Choices that are their own labels."""
    return [(each, each) for each in names]


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
