"""Gauges of the nodes, the groups and their budgets. They are by group, so no fleet is too large for them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import product

from prometheus_client import Metric

from drover.metrics.costs import cost_gauges
from drover.metrics.exposition import NO_GROUP, gauge, unlabelled_gauge
from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Stage
from drover.model.health.results import State
from drover.model.nodes.record import HoldKind
from drover.plan.budgets.slots import out_of_service_nodes
from drover.plan.scheduling.gpu_usage import gpus_held, gpus_offered
from drover.plan.views.costs import nodes_with_groups
from drover.plan.views.nodes import overall_health

_UNCHECKED = "unchecked"
_HEALTHS = (State.HEALTHY, State.DEGRADED, State.UNKNOWN, State.FAILED, _UNCHECKED)


def fleet_gauges(
    fleet: Fleet, defaults: BudgetRules, budgets: Mapping[str, NodeBudgetState], now: datetime
) -> list[Metric]:
    by_group = _ByGroup(fleet)
    return [
        *by_group.of_nodes(),
        *by_group.of_gpus(),
        *by_group.of_groups(),
        *by_group.of_budgets(defaults, now),
        *by_group.of_slots(budgets),
        *cost_gauges(fleet),
    ]


class _ByGroup:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._groups = {group.name: group for group in fleet.groups if not group.deleted}
        self._members: dict[str, list[Node]] = {name: [] for name in (*self._groups, NO_GROUP)}
        for node, groups in nodes_with_groups(fleet):
            self._members[groups[0].name if groups else NO_GROUP].append(node)

    def of_nodes(self) -> Iterator[Metric]:
        """Each series is there at zero too: one that came and went would upset a rule or a stacked graph."""
        everyone = [(group, node) for group, nodes in self._members.items() for node in nodes]
        states = Counter[tuple[str, ...]](dict.fromkeys(product(self._members, Stage, _HEALTHS), 0))
        states.update((group, node.record.stage, _health(node)) for group, node in everyone)
        yield gauge("nodes", "Nodes, by stage and by their worst health condition.", "group stage health", states)
        holds = Counter[tuple[str, ...]](dict.fromkeys(product(self._members, HoldKind), 0))
        holds.update((group, kind) for group, node in everyone for kind in {each.kind for each in node.record.holds})
        yield gauge("nodes_held", "Nodes with that kind of hold.", "group hold", holds)
        yield self._total("nodes_not_ready", "Nodes that are not Ready.", lambda node: not node.ready)
        yield self._total("nodes_needing_person", "Nodes whose automatic repair has stopped.", _needs_person)
        yield self._total(
            "nodes_unreadable", "Nodes on which a mark of Drover's is damaged.", lambda it: bool(it.unreadable)
        )
        oldest = {
            group: min(since)
            for group, nodes in self._members.items()
            if (since := [node.record.recall.since.timestamp() for node in nodes if node.record.recall])
        }
        yield gauge("oldest_recall_timestamp_seconds", "When the oldest open recall began.", "group", oldest)

    def of_gpus(self) -> Iterator[Metric]:
        fleet = self._fleet
        yield self._total("gpus", "GPUs that the nodes offer.", gpus_offered)
        yield self._total("gpus_used", "GPUs that pods hold.", lambda node: gpus_held(fleet.active_pods_on(node.name)))
        yield unlabelled_gauge("gpus_pending", "GPUs that unscheduled pods ask for.", gpus_held(fleet.pending_pods))

    def of_groups(self) -> Iterator[Metric]:
        groups = self._groups.items()
        about: dict[tuple[str, ...], float] = {
            (name, it.kind, it.status.phase, it.status.provider or ""): 1 for name, it in groups
        }
        yield gauge("group_info", "A group's kind, phase and cloud.", "group kind phase provider", about)
        least = {name: group.spec.min_nodes for name, group in groups}
        yield gauge("group_min_nodes", "A group's lower bound.", "group", least)
        most = {name: group.max_nodes for name, group in groups if group.max_nodes is not None}
        yield gauge("group_max_nodes", "A group's upper bound, if it has one.", "group", most)

    def of_budgets(self, defaults: BudgetRules, now: datetime) -> Iterator[Metric]:
        rules = {NO_GROUP: defaults} | {
            name: it.spec.budget.with_defaults(defaults) for name, it in self._groups.items()
        }

        def each(name: str, words: str, read: Callable[[BudgetRules, list[Node]], float]) -> Metric:
            return gauge(name, words, "group", {group: read(rules[group], it) for group, it in self._members.items()})

        yield each("budget_slots", "Nodes that may be disrupted at once.", lambda it, nodes: it.slot_limit(len(nodes)))
        yield each(
            "budget_out_of_service",
            "Nodes that are cordoned, held or not Ready.",
            lambda _, nodes: len(out_of_service_nodes(nodes)),
        )
        yield each(
            "budget_out_of_service_limit",
            "Nodes out of service at which automatic actions stop.",
            lambda it, nodes: it.out_of_service_limit(len(nodes)),
        )
        yield each(
            "budget_window_open", "1 while work that is not urgent may begin.", lambda it, _: it.opens_at(now) <= now
        )

    def of_slots(self, budgets: Mapping[str, NodeBudgetState]) -> Iterator[Metric]:
        """A ConfigMap may outlive its group, whose breaker then guards nothing."""
        slots = {group: budgets.get("" if group == NO_GROUP else group) or NodeBudgetState() for group in self._members}

        def each(name: str, words: str, read: Callable[[NodeBudgetState], float]) -> Metric:
            return gauge(name, words, "group", {group: read(it) for group, it in slots.items()})

        yield each("budget_slots_used", "Operations that have a slot.", lambda it: len(it.holders))
        yield each("budget_queued", "Operations that wait for a slot.", lambda it: len(it.queue))
        yield each("breaker_open", "1 while alerts take no node out of service.", lambda it: it.breaker is not None)

    def _total(self, name: str, words: str, read: Callable[[Node], int]) -> Metric:
        return gauge(name, words, "group", {group: sum(map(read, nodes)) for group, nodes in self._members.items()})


def _health(node: Node) -> str:
    state = overall_health(node)
    return _UNCHECKED if state in (None, State.SKIPPED) else str(state)


def _needs_person(node: Node) -> bool:
    return bool(node.record.recall and node.record.recall.needs_person)
