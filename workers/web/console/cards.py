"""A card for each of a node's checks."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from drover.control.cluster_reader import LatestCheck, NodeDetail
from drover.health.checks import CHECKS
from drover.model.health.results import Dimension, Remedy, State, remedy_rank, worst_state
from drover.plan.health.node_health import AGENT_CHECK
from drover.plan.health.readings import format_reading, reading_ranges

_IDENTITY = ("index", "uuid", "pci")


@dataclass
class CheckCard:
    check: str
    results: list[LatestCheck] = field(default_factory=list)  # one for each GPU, or one; none if it has not run

    @property
    def state(self) -> str:
        return worst_state(each.state for each in self.results) if self.results else "unchecked"

    @property
    def at(self) -> datetime | None:
        return min((each.at for each in self.results), default=None)

    @property
    def stale(self) -> bool:
        return any(each.stale for each in self.results)

    @property
    def unhealthy_results(self) -> list[LatestCheck]:
        return [each for each in self.results if each.is_problem]

    @property
    def summaries(self) -> list[str]:
        return list(dict.fromkeys(each.summary for each in self.unhealthy_results or self.results if each.summary))

    @property
    def remedy(self) -> Remedy | None:
        strongest = max((each.remedy for each in self.results), key=remedy_rank, default=Remedy.NONE)
        return None if strongest is Remedy.NONE else strongest

    @property
    def readings(self) -> dict[str, str]:
        """Of the GPUs in trouble, if they have any. What only tells one GPU from another is left to `by_gpu`."""
        telling = [each for each in self.unhealthy_results if each.readings] or self.results
        return {
            name: text
            for name, text in reading_ranges(telling, " to ").items()
            if name not in _IDENTITY or not telling[1:]
        }

    @property
    def by_gpu(self) -> list[tuple[LatestCheck, str]]:
        each_gpu = (each for each in self.results if each.gpu)
        return [
            (
                each,
                ", ".join(
                    f"{name} {format_reading(value)}" for name, value in each.readings.items() if value is not None
                ),
            )
            for each in each_gpu
        ]

    @property
    def can_run(self) -> bool:
        return self.check != AGENT_CHECK


def check_cards(node: NodeDetail, *, has_agent: bool) -> dict[Dimension, list[CheckCard]]:
    """By dimension: trouble first, and last those that do not apply."""
    cards = defaultdict[Dimension, dict[str, CheckCard]](dict)
    for check in CHECKS if has_agent else ():
        cards[check.dimension][check.name] = CheckCard(check.name)
    for result in node.checks:
        cards[result.dimension].setdefault(result.check, CheckCard(result.check)).results.append(result)
    order = [*reversed(list(State)[1:]), "unchecked", State.SKIPPED]
    return {
        dimension: sorted(cards[dimension].values(), key=lambda card: order.index(card.state))
        for dimension in Dimension
        if cards[dimension]
    }
