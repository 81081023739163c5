"""Gauges of nodes, groups and node budgets. Series are per group, so their number does not grow with the fleet."""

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
from drover.plan.views.fragmentation import PendingGpuPods
from drover.plan.views.nodes import overall_health

_UNCHECKED = "unchecked"
_HEALTHS = (State.HEALTHY, State.DEGRADED, State.UNKNOWN, State.FAILED, _UNCHECKED)


def fleet_gauges(
    fleet: Fleet, defaults: BudgetRules, budgets: Mapping[str, NodeBudgetState], now: datetime
) -> list[Metric]:
    gauges = _GroupGauges(fleet)
    about_budgets = [*gauges.budget_limits(defaults, now), *gauges.budget_usage(budgets)]
    about_gpus = [*gauges.gpus(), *gauges.fragmentation()]
    return [*gauges.nodes(), *about_gpus, *gauges.groups(), *about_budgets, *cost_gauges(fleet)]


class _GroupGauges:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._groups = {group.name: group for group in fleet.groups if not group.deleted}
        self._members: dict[str, list[Node]] = {name: [] for name in (*self._groups, NO_GROUP)}
        for node, groups in nodes_with_groups(fleet):
            self._members[groups[0].name if groups else NO_GROUP].append(node)

    def nodes(self) -> Iterator[Metric]:
        """Export each series even at zero, because one that comes and goes upsets alert rules and stacked graphs."""
        members = [(group, node) for group, nodes in self._members.items() for node in nodes]
        states = Counter[tuple[str, ...]](dict.fromkeys(product(self._members, Stage, _HEALTHS), 0))
        states.update((group, node.record.stage, _health(node)) for group, node in members)
        yield gauge("nodes", "Nodes, by stage and by their worst health condition.", "group stage health", states)
        holds = Counter[tuple[str, ...]](dict.fromkeys(product(self._members, HoldKind), 0))
        holds.update((group, kind) for group, node in members for kind in {hold.kind for hold in node.record.holds})
        yield gauge("nodes_held", "Nodes that are held, by the kind of hold.", "group hold", holds)
        yield self._total("nodes_not_ready", "Nodes that are not Ready.", lambda node: not node.ready)
        yield self._total("nodes_needing_person", "Nodes whose automatic repair has stopped.", _needs_person)
        yield self._total("nodes_unreadable", "Nodes with a damaged Drover mark.", lambda node: bool(node.unreadable))
        oldest = {
            group: min(since)
            for group, nodes in self._members.items()
            if (since := [node.record.recall.since.timestamp() for node in nodes if node.record.recall])
        }
        yield gauge("oldest_recall_timestamp_seconds", "When the oldest open recall began.", "group", oldest)

    def gpus(self) -> Iterator[Metric]:
        fleet = self._fleet
        yield self._total("gpus", "GPUs that the nodes offer.", gpus_offered)
        yield self._total("gpus_used", "GPUs in use by pods.", lambda node: gpus_held(fleet.active_pods_on(node.name)))
        yield unlabelled_gauge("gpus_pending", "GPUs that unscheduled pods request.", gpus_held(fleet.pending_pods))

    def fragmentation(self) -> Iterator[Metric]:
        """Leave out a figure that was not observed."""
        pending = PendingGpuPods(self._fleet)
        groups = {group: pending.in_group(nodes) for group, nodes in self._members.items()}.items()
        stranded = {group: seen.stranded_gpus for group, seen in groups if seen.stranded_gpus is not None}
        yield gauge("gpus_stranded", "Free GPUs on schedulable nodes whose other GPUs are in use.", "group", stranded)
        waiting = {group: seen.pending_pods for group, seen in groups if seen.pending_pods is not None}
        yield gauge("group_gpu_pods_pending", "Unscheduled GPU pods that a group's nodes could run.", "group", waiting)
        if (pods := pending.in_cluster(()).pending_pods) is not None:
            yield unlabelled_gauge("gpu_pods_pending", "Unscheduled pods that request GPUs.", pods)

    def groups(self) -> Iterator[Metric]:
        groups = self._groups.items()
        info: dict[tuple[str, ...], float] = {
            (name, group.kind, group.status.phase, group.status.provider or ""): 1 for name, group in groups
        }
        yield gauge("group_info", "A group's kind, phase and cloud.", "group kind phase provider", info)
        minimums = {name: group.spec.min_nodes for name, group in groups}
        yield gauge("group_min_nodes", "A group's minimum size.", "group", minimums)
        maximums = {name: group.max_nodes for name, group in groups if group.max_nodes is not None}
        yield gauge("group_max_nodes", "A group's maximum size, if it has one.", "group", maximums)

    def budget_limits(self, defaults: BudgetRules, now: datetime) -> Iterator[Metric]:
        rules = {name: group.spec.budget.with_defaults(defaults) for name, group in self._groups.items()}
        rules[NO_GROUP] = defaults
        members = self._members.items()
        slots = {group: rules[group].slot_limit(len(nodes)) for group, nodes in members}
        yield gauge("budget_slots", "Nodes that may be disrupted at once.", "group", slots)
        out_of_service = {group: len(out_of_service_nodes(nodes)) for group, nodes in members}
        yield gauge("budget_out_of_service", "Nodes that are cordoned, held or not Ready.", "group", out_of_service)
        limits = {group: rules[group].out_of_service_limit(len(nodes)) for group, nodes in members}
        yield gauge("budget_out_of_service_limit", "Out-of-service nodes at which automation stops.", "group", limits)
        is_open = {group: rules[group].opens_at(now) <= now for group in self._members}
        yield gauge("budget_window_open", "1 while operations that are not urgent may begin.", "group", is_open)

    def budget_usage(self, budgets: Mapping[str, NodeBudgetState]) -> Iterator[Metric]:
        """Skip a ConfigMap that has outlived its group, because that breaker guards nothing."""
        states = {name: budgets.get("" if name == NO_GROUP else name) or NodeBudgetState() for name in self._members}
        used = {group: len(state.holders) for group, state in states.items()}
        yield gauge("budget_slots_used", "Operations that hold a slot of the node budget.", "group", used)
        queued = {group: len(state.queue) for group, state in states.items()}
        yield gauge("budget_queued", "Operations that are waiting for a slot of the node budget.", "group", queued)
        tripped = {group: state.breaker is not None for group, state in states.items()}
        yield gauge("breaker_open", "1 while the breaker stops alerts from taking nodes out.", "group", tripped)

    def _total(self, name: str, help: str, count: Callable[[Node], int]) -> Metric:
        return gauge(name, help, "group", {group: sum(map(count, nodes)) for group, nodes in self._members.items()})


def _health(node: Node) -> str:
    state = overall_health(node)
    return _UNCHECKED if state in (None, State.SKIPPED) else str(state)


def _needs_person(node: Node) -> bool:
    return bool(node.record.recall and node.record.recall.needs_person)
