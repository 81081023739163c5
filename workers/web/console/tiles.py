"""The fleet as a map."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from drover.control.node_filter import Condition
from drover.model.common.enums import Stage
from drover.model.groups.status import Group
from drover.plan.views.groups import describe_accelerator
from drover.plan.views.nodes import NodeView
from workers.web.console import badges
from workers.web.console.badges import Badge

MAX_NAMED_TILES = 96  # nodes; beyond that, a tile is too small for its name
_STEPS = 8
_WORST_FIRST = list(Condition)


class NodeTile(NamedTuple):
    node: NodeView
    condition: Condition
    health: Badge
    stage: Badge
    fill: int  # eighths of its GPUs that are in use; neither none nor all is reached by rounding

    @classmethod
    def of(cls, node: NodeView) -> "NodeTile":
        condition, used, most = Condition.of(node), node.gpus_used, node.gpus_allocatable
        fill = 0 if not used else _STEPS if used >= most else min(max(round(_STEPS * used / most), 1), _STEPS - 1)
        return cls(node, condition, badges.state(condition), badges.stage(node), fill)

    @property
    def in_service(self) -> bool:
        return self.stage.tone == "plain"

    @property
    def needs_attention(self) -> bool:
        return self.condition.is_unhealthy or bool(self.node.needs_person or self.node.unreadable)


@dataclass
class TileGroup:
    """One group's part of the map, or the whole."""

    group: str = ""
    hardware: str = ""
    tiles: list[NodeTile] = field(default_factory=list)

    @property
    def gpus_used(self) -> int:
        return sum(tile.node.gpus_used for tile in self.tiles)

    @property
    def gpus(self) -> int:
        return sum(tile.node.gpus_allocatable for tile in self.tiles)

    @property
    def needing_attention(self) -> list[NodeTile]:
        found = (tile for tile in self.tiles if tile.needs_attention)
        return sorted(found, key=lambda tile: (not tile.node.needs_person, _WORST_FIRST.index(tile.condition)))

    @property
    def out_of_service(self) -> int:
        return sum(not tile.in_service for tile in self.tiles)

    @property
    def is_dense(self) -> bool:
        return len(self.tiles) > MAX_NAMED_TILES

    def legend_badges(self) -> list[Badge]:
        """Those that its small tiles have, for a legend."""
        found = {mark.icon for tile in self.tiles for mark in (tile.health, tile.stage)}
        marks = [*map(badges.state, [*Condition, *Stage]), badges.HELD, badges.DRAINING]
        return [each for each in marks if each.icon in found and each.label not in ("Healthy", "Production")]

    def unhealthy_counts(self) -> list[tuple[Condition, int]]:
        counts = Counter(tile.condition for tile in self.tiles)
        return [(each, counts[each]) for each in Condition if each.is_unhealthy and counts[each]]


def group_tiles(tiles: Iterable[NodeTile], groups: Iterable[Group], *, empty_too: bool) -> list[TileGroup]:
    """The nodes of no group come last."""
    members = defaultdict[str, list[NodeTile]](list)
    for tile in tiles:
        members[tile.node.group].append(tile)
    hardware = {each.name: describe_accelerator(each) for each in groups if not each.deleted}
    names = sorted({*members, *(hardware if empty_too else ())}, key=lambda name: (not name, name))
    return [TileGroup(name, hardware.get(name, ""), members[name]) for name in names]
