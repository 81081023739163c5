"""The fleet as a map."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from drover.control.filtering import Condition
from drover.model.common.enums import Stage
from drover.model.groups.status import Group
from drover.plan.views.groups import accelerator_of
from drover.plan.views.nodes import NodeView
from workers.web.console import words
from workers.web.console.words import Mark

NAMED_UP_TO = 96  # nodes; beyond that, a tile is too small for its name
_STEPS = 8
_WORST_FIRST = list(Condition)


class Tile(NamedTuple):
    node: NodeView
    condition: Condition
    health: Mark
    stage: Mark
    fill: int  # eighths of its GPUs that are in use; neither none nor all is reached by rounding

    @classmethod
    def of(cls, node: NodeView) -> "Tile":
        condition, used, most = Condition.of(node), node.gpus_used, node.gpus_allocatable
        fill = 0 if not used else _STEPS if used >= most else min(max(round(_STEPS * used / most), 1), _STEPS - 1)
        return cls(node, condition, words.state(condition), words.stage(node), fill)

    @property
    def serves(self) -> bool:
        return self.stage.tone == "plain"

    @property
    def needs_attention(self) -> bool:
        return self.condition.is_trouble or bool(self.node.needs_person or self.node.unreadable)


@dataclass
class Patch:
    """One group's part of the map, or the whole."""

    group: str = ""
    hardware: str = ""
    tiles: list[Tile] = field(default_factory=list)

    @property
    def gpus_used(self) -> int:
        return sum(tile.node.gpus_used for tile in self.tiles)

    @property
    def gpus(self) -> int:
        return sum(tile.node.gpus_allocatable for tile in self.tiles)

    @property
    def troubled(self) -> list[Tile]:
        found = (tile for tile in self.tiles if tile.needs_attention)
        return sorted(found, key=lambda tile: (not tile.node.needs_person, _WORST_FIRST.index(tile.condition)))

    @property
    def out_of_service(self) -> int:
        return sum(not tile.serves for tile in self.tiles)

    @property
    def is_dense(self) -> bool:
        return len(self.tiles) > NAMED_UP_TO

    def signs(self) -> list[Mark]:
        """Those that its small tiles have, for a legend."""
        found = {mark.icon for tile in self.tiles for mark in (tile.health, tile.stage)}
        marks = [*map(words.state, [*Condition, *Stage]), words.HELD, words.MOVING]
        return [each for each in marks if each.icon in found and each.words not in ("Healthy", "Production")]

    def troubles(self) -> list[tuple[Condition, int]]:
        counts = Counter(tile.condition for tile in self.tiles)
        return [(each, counts[each]) for each in Condition if each.is_trouble and counts[each]]


def by_group(tiles: Iterable[Tile], groups: Iterable[Group], *, empty_too: bool) -> list[Patch]:
    """The nodes of no group come last."""
    members = defaultdict[str, list[Tile]](list)
    for tile in tiles:
        members[tile.node.group].append(tile)
    hardware = {each.name: accelerator_of(each) for each in groups if not each.deleted}
    names = sorted({*members, *(hardware if empty_too else ())}, key=lambda name: (not name, name))
    return [Patch(name, hardware.get(name, ""), members[name]) for name in names]
