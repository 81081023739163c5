"""Decides which of a group's nodes a rolling reboot covers, and which go next."""

from collections.abc import Collection, Sequence
from datetime import datetime

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Stage
from drover.model.nodes.record import HoldKind
from drover.plan.rollout.waves import MAX_WAVE_SIZE, choose_wave, permanent_drain_blocker


def why_reboot_skipped(node: Node) -> str:
    """Return why the node is skipped, if it is. Such a node needs separate attention, and does not stop the rest."""
    if node.unreadable:
        return f"{node.name} is left out: its annotation {node.unreadable} is damaged."
    if node.record.stage is not Stage.PRODUCTION:
        return f"{node.name} is left out: it is under repair."
    if node.record.is_being_released:
        return f"{node.name} is left out: it is being released."
    return f"{node.name} is left out: it does not answer. Run `drover reboot {node.name}`." if node.silent else ""


def was_rebooted(node: Node, since: datetime) -> bool:
    """Return whether the node was rebooted after `since`, with no failed attempt after that."""
    recent = any(entry.action == "rebooted" and entry.at >= since for entry in node.record.history)
    return recent and not node.record.hold(HoldKind.REBOOT)


def next_to_reboot(
    fleet: Fleet, nodes: Sequence[Node], size: int, allow: Collection[Allow], own_pod: str
) -> list[Node]:
    """Return the next wave. A node that failed earlier goes first, and a blocked node last, as it ends the reboot."""
    able = [node for node in nodes if not why_reboot_skipped(node)]
    free = [node for node in able if not permanent_drain_blocker(fleet, node, allow)]
    failed = [node for node in free if node.record.hold(HoldKind.REBOOT)]
    return choose_wave(fleet, failed or free or able, min(size, MAX_WAVE_SIZE), own_pod)
