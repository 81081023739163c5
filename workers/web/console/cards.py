"""Builds the cards on a node's page, one for each health check."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from drover.control.cluster_reader import LatestCheck, NodeDetail
from drover.health.checks import CHECKS
from drover.model.health.results import Dimension, Remedy, State, remedy_rank, worst_state
from drover.plan.health.node_health import AGENT_CHECK
from drover.plan.health.readings import format_reading, reading_ranges

_GPU_IDENTIFIERS = ("index", "uuid", "pci")


@dataclass
class CheckCard:
    check: str
    results: list[LatestCheck] = field(default_factory=list)  # one, or one for each GPU; empty if it has not run

    @property
    def state(self) -> str:
        return worst_state(result.state for result in self.results) if self.results else "unchecked"

    @property
    def at(self) -> datetime | None:
        return min((result.at for result in self.results), default=None)

    @property
    def stale(self) -> bool:
        return any(result.stale for result in self.results)

    @property
    def unhealthy_results(self) -> list[LatestCheck]:
        return [result for result in self.results if result.is_problem]

    @property
    def summaries(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (result.summary for result in self.unhealthy_results or self.results))))

    @property
    def remedy(self) -> Remedy | None:
        strongest = max((result.remedy for result in self.results), key=remedy_rank, default=Remedy.NONE)
        return None if strongest is Remedy.NONE else strongest

    @property
    def readings(self) -> dict[str, str]:
        """The readings of the unhealthy results, or else of all. With several GPUs, `by_gpu` has the identifiers."""
        results = [result for result in self.unhealthy_results if result.readings] or self.results
        hidden = _GPU_IDENTIFIERS if len(results) > 1 else ()
        return {name: text for name, text in reading_ranges(results, " to ").items() if name not in hidden}

    @property
    def by_gpu(self) -> list[tuple[LatestCheck, str]]:
        return [(result, _format_readings(result)) for result in self.results if result.gpu]

    @property
    def can_run(self) -> bool:
        return self.check != AGENT_CHECK


def _format_readings(result: LatestCheck) -> str:
    return ", ".join(f"{name} {format_reading(value)}" for name, value in result.readings.items() if value is not None)


def check_cards(node: NodeDetail, *, has_agent: bool) -> dict[Dimension, list[CheckCard]]:
    """Return the cards by dimension, with failures first and the checks that do not apply last."""
    cards = defaultdict[Dimension, dict[str, CheckCard]](dict)
    for check in CHECKS if has_agent else ():
        cards[check.dimension][check.name] = CheckCard(check.name)
    for result in node.checks:
        cards[result.dimension].setdefault(result.check, CheckCard(result.check)).results.append(result)
    order = [*reversed(list(State)[1:]), "unchecked", State.SKIPPED]
    dimensions = (dimension for dimension in Dimension if cards[dimension])
    return {name: sorted(cards[name].values(), key=lambda card: order.index(card.state)) for name in dimensions}
