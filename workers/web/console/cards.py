"""A card for each of a node's checks."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from drover.control.reading import LatestCheck, NodeDetail
from drover.health.checks import CHECKS
from drover.model.health.results import Dimension, Remedy, State, rank, worst
from drover.plan.health.node_health import AGENT
from drover.plan.health.readings import ranges, shown

_IDENTITY = ("index", "uuid", "pci")


@dataclass
class Card:
    check: str
    results: list[LatestCheck] = field(default_factory=list)  # one for each GPU, or one; none if it has not run

    @property
    def state(self) -> str:
        return worst(each.state for each in self.results) if self.results else "unchecked"

    @property
    def at(self) -> datetime | None:
        return min((each.at for each in self.results), default=None)

    @property
    def stale(self) -> bool:
        return any(each.stale for each in self.results)

    @property
    def troubles(self) -> list[LatestCheck]:
        return [each for each in self.results if each.is_trouble]

    @property
    def summaries(self) -> list[str]:
        return list(dict.fromkeys(each.summary for each in self.troubles or self.results if each.summary))

    @property
    def remedy(self) -> Remedy | None:
        strongest = max((each.remedy for each in self.results), key=rank, default=Remedy.NONE)
        return None if strongest is Remedy.NONE else strongest

    @property
    def readings(self) -> dict[str, str]:
        """Of the GPUs in trouble, if they have any. What only tells one GPU from another is left to `by_gpu`."""
        telling = [each for each in self.troubles if each.readings] or self.results
        return {
            name: text for name, text in ranges(telling, " to ").items() if name not in _IDENTITY or not telling[1:]
        }

    @property
    def by_gpu(self) -> list[tuple[LatestCheck, str]]:
        each_gpu = (each for each in self.results if each.gpu)
        return [
            (each, ", ".join(f"{name} {shown(value)}" for name, value in each.readings.items() if value is not None))
            for each in each_gpu
        ]

    @property
    def can_run(self) -> bool:
        return self.check != AGENT


def cards_of(node: NodeDetail, *, has_agent: bool) -> dict[Dimension, list[Card]]:
    """By dimension: trouble first, and last those that do not apply."""
    cards = defaultdict[Dimension, dict[str, Card]](dict)
    for check in CHECKS if has_agent else ():
        cards[check.dimension][check.name] = Card(check.name)
    for result in node.checks:
        cards[result.dimension].setdefault(result.check, Card(result.check)).results.append(result)
    order = [*reversed(list(State)[1:]), "unchecked", State.SKIPPED]
    return {
        dimension: sorted(cards[dimension].values(), key=lambda card: order.index(card.state))
        for dimension in Dimension
        if cards[dimension]
    }
