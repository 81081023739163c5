"""The tiles of the fleet's map, one for each node."""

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

MAX_NAMED_TILES = 96  # with more nodes than this, the tiles are too small to show names
_STEPS = 8
_WORST_FIRST = list(Condition)


class NodeTile(NamedTuple):
    node: NodeView
    condition: Condition
    health: Badge
    stage: Badge
    fill: int  # the eighths of its GPUs that are in use; rounding never gives 0 or 8

    @classmethod
    def of(cls, node: NodeView) -> "NodeTile":
        condition, used, total = Condition.of(node), node.gpus_used, node.gpus_allocatable
        fill = 0 if not used else _STEPS if used >= total else min(max(round(_STEPS * used / total), 1), _STEPS - 1)
        return cls(node, condition, badges.state(condition), badges.stage(node), fill)

    @property
    def in_service(self) -> bool:
        return self.stage.tone == "plain"

    @property
    def needs_attention(self) -> bool:
        return self.condition.is_unhealthy or bool(self.node.needs_person or self.node.unreadable)


@dataclass
class TileGroup:
    """The tiles of one group, or of the whole fleet."""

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
        """Return the badges that appear on the small tiles."""
        icons = {badge.icon for tile in self.tiles for badge in (tile.health, tile.stage)}
        known = [*map(badges.state, [*Condition, *Stage]), badges.HELD, badges.DRAINING]
        return [badge for badge in known if badge.icon in icons and badge.label not in ("Healthy", "Production")]

    def unhealthy_counts(self) -> list[tuple[Condition, int]]:
        counts = Counter(tile.condition for tile in self.tiles)
        return [(state, counts[state]) for state in Condition if state.is_unhealthy and counts[state]]


def group_tiles(tiles: Iterable[NodeTile], groups: Iterable[Group]) -> list[TileGroup]:
    """Return the tiles by group, including the groups that have none. The nodes in no group come last."""
    members = defaultdict[str, list[NodeTile]](list)
    for tile in tiles:
        members[tile.node.group].append(tile)
    hardware = {group.name: describe_accelerator(group) for group in groups if not group.deleted}
    names = sorted({*members, *hardware}, key=lambda name: (not name, name))
    return [TileGroup(name, hardware.get(name, ""), members[name]) for name in names]
