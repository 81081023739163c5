"""Which of a group's nodes a rolling reboot takes, and which next."""

from collections.abc import Collection, Sequence
from datetime import datetime

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Stage
from drover.model.nodes.record import HoldKind
from drover.plan.rollout.waves import MAX_WAVE_SIZE, choose_wave, permanent_drain_blocker


def why_reboot_skipped(node: Node) -> str:
    """Each of these needs a person, or has one already, and is no reason to stop."""
    if node.unreadable:
        return f"{node.name} is left out: its annotation {node.unreadable} is damaged."
    if node.record.stage is not Stage.PRODUCTION:
        return f"{node.name} is left out: it is under repair."
    if node.record.is_being_released:
        return f"{node.name} is left out: it is being released."
    return f"{node.name} is left out: it does not answer. `drover reboot {node.name}` is for that." * node.silent


def was_rebooted(node: Node, since: datetime) -> bool:
    """And nothing has been begun on it since that failed."""
    recent = any(entry.action == "rebooted" and entry.at >= since for entry in node.record.history)
    return recent and not node.record.hold(HoldKind.REBOOT)


def next_to_reboot(
    fleet: Fleet, nodes: Sequence[Node], size: int, allow: Collection[Allow], own_pod: str
) -> list[Node]:
    """One on which an earlier try failed comes first. Those that would be blocked come last, as that ends it."""
    able = [node for node in nodes if not why_reboot_skipped(node)]
    free = [node for node in able if not permanent_drain_blocker(fleet, node, allow)]
    failed = [node for node in free if node.record.hold(HoldKind.REBOOT)]
    return choose_wave(fleet, failed or free or able, min(size, MAX_WAVE_SIZE), own_pod)
