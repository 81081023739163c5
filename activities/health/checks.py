"""Runs health checks on one node, or on one shard of a sweep."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple
from zlib import crc32

from temporalio import activity

from activities.alerts.rules import new_check_alerts, send_to_router
from activities.common.dependencies import Activities, Dependencies, limit_preflight_retries, limit_retries
from activities.nodes.pause import node_result
from drover.health.checks import CHECKS
from drover.health.runner import require_known_checks
from drover.kube.health.conditions import publish_health
from drover.kube.snapshot import unknown_group_error
from drover.model.alerts.alert import Alert
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.health.payloads import HealthCheckInput, NodeHealth, SweepResult, SweepShardInput
from drover.model.health.results import CheckResult, Dimension, HealthReport, State, state_rank, worst_state
from drover.model.repair.state import Fault
from drover.plan.health import node_health
from drover.plan.health.check_config import check_config_for, provisioned_gpu
from drover.plan.repair.faults import faults_from_checks

_CONCURRENT_CHECKS = 64
_SLOW_AGENT_SECONDS = 2.0  # A slower agent stops counting against that limit, so that it delays no other node.
MAX_PROBLEMS_LISTED = 50


class _SweptNode(NamedTuple):
    state: State
    summary: str
    changed: bool
    alerts: list[Alert]


class HealthCheckActivities(Activities):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._check_limit = asyncio.Semaphore(_CONCURRENT_CHECKS)

    @activity.defn(name="check_node")
    async def check_node(self, check: HealthCheckInput) -> NodeHealth:
        deps, only = self._deps, check.only
        require_known_checks([*(known.name for known in CHECKS), *node_health.CLUSTER_CHECKS], only)
        with limit_preflight_retries(deps, check.target):
            node = await deps.nodes.read(check.target.node)
            began = datetime.now(UTC)
            # A dimension's state depends on all its checks, so they all run even if only one is asked for.
            dimensions = _dimensions_of(only)
            report, cluster_results = await run_node_checks(deps, node, list(dimensions) if only else [])
            everything = [*report.results, *cluster_results]
            if has_agent(deps, node) and not check.dry_run:
                conditions = node_health.health_conditions(report, cluster_results)
                await publish_health(deps.cache, node, {dimension: conditions[dimension] for dimension in dimensions})
                await send_to_router(deps, new_check_alerts(node, everything, began))
        results = [result for result in everything if not only or _was_asked_for(result, only)]
        states = node_health.dimension_states(report, cluster_results) if has_agent(deps, node) else {}
        asked_states = [state for dimension, state in states.items() if not only or dimension in only]
        state = worst_state([*(result.state for result in results), *asked_states])
        message = _describe_health(node, state, results, [result for result in everything if result not in results])
        if not has_agent(deps, node):
            message += " Its group has no agent, so that is only as far as Kubernetes can see."
        return NodeHealth(**dict(node_result(node, message, dry_run=check.dry_run)), state=state, results=results)

    @activity.defn(name="count_swept")
    async def count_nodes_with_agent(self, shard: SweepShardInput) -> int:
        deps = self._deps
        with limit_retries():
            deps.cache.require_current()
            if shard.group and not await deps.groups.find(shard.group):
                raise unknown_group_error(shard.group, [group.name for group in deps.fleet.groups])
        return len(self._nodes_of(shard))

    @activity.defn(name="sweep")
    async def sweep(self, shard: SweepShardInput) -> SweepResult:
        self._deps.cache.require_current()
        swept = await asyncio.gather(*(self._sweep_node(node, dry_run=shard.dry_run) for node in self._nodes_of(shard)))
        await send_to_router(self._deps, [] if shard.dry_run else [alert for node in swept for alert in node.alerts])
        worst_first = sorted(swept, key=lambda node: -state_rank(node.state))
        return SweepResult(
            message=pluralise(len(swept), "node"),
            nodes=Counter(node.state for node in swept),
            changed=sum(node.changed for node in swept),
            troubles=[node.summary for node in worst_first[:MAX_PROBLEMS_LISTED] if node.state.is_problem],
        )

    def _nodes_of(self, shard: SweepShardInput) -> list[Node]:
        fleet = self._deps.fleet
        nodes = (node for node in fleet.nodes if crc32(node.name.encode()) % shard.of == shard.index)
        return [node for node in nodes if shard.group in ("", fleet.group_name(node)) and has_agent(self._deps, node)]

    async def _sweep_node(self, node: Node, *, dry_run: bool) -> _SweptNode:
        deps, began = self._deps, datetime.now(UTC)
        seconds = deps.settings.health.sweep_interval.total_seconds() / 2
        checking = None
        try:
            async with self._check_limit:
                checking = asyncio.ensure_future(run_node_checks(deps, node, [], faults_only=True, seconds=seconds))
                await asyncio.wait([checking], timeout=_SLOW_AGENT_SECONDS)
            report, cluster_results = await checking
        finally:
            if checking:
                checking.cancel()
        conditions, latest = node_health.health_conditions(report, cluster_results), cached_node(deps, node)
        alerts = new_check_alerts(node, [*report.results, *cluster_results], began)
        changed = bool(latest and not dry_run and await publish_health(deps.cache, latest, conditions))
        state = worst_state(state for state, _ in conditions.values())
        messages = "; ".join(dict.fromkeys(message for _, message in conditions.values() if message))
        return _SweptNode(state, f"{node.name}: {state}. {messages}"[:300], changed, alerts)


def _describe_health(node: Node, state: State, results: list[CheckResult], unasked: list[CheckResult]) -> str:
    message = f"{node.name}: {state}."
    if state.is_problem:
        serious = node_health.describe_results(results, State.FAILED, State.UNKNOWN)
        message += f" {join_some(serious or node_health.describe_results(results, state), 3, '; ')}."
    if others := node_health.describe_results(unasked, State.FAILED):
        message += f" The node is failed for other checks: {join_some(others, 3, '; ')}."
    return message


def _dimensions_of(names: list[str]) -> list[Dimension]:
    """Return the dimensions of the checks and the dimensions that are named, or all if none is."""
    of_check = {check.name: check.dimension for check in CHECKS} | node_health.CLUSTER_CHECKS
    named = {of_check.get(name, name) for name in names}
    return [dimension for dimension in Dimension if not names or dimension in named]


def _was_asked_for(result: CheckResult, names: list[str]) -> bool:
    """Count the result that reports an unreachable agent as any of the agent's checks."""
    if result.check == node_health.AGENT_CHECK:
        return any(name not in node_health.CLUSTER_CHECKS for name in names)
    return result.check in names or result.dimension in names


def has_agent(deps: Dependencies, node: Node) -> bool:
    return deps.settings.has_agent(deps.fleet.group_name(node))


def cached_node(deps: Dependencies, node: Node) -> Node | None:
    """Return the cache's latest copy of the node, unless it is gone or another machine has taken its name."""
    latest = deps.fleet.nodes.get(node.name)
    return latest if latest and latest.uid == node.uid else None


async def find_faults(deps: Dependencies, node: Node, seconds: float | None = None) -> list[Fault]:
    report, cluster_results = await run_node_checks(deps, node, [], faults_only=True, seconds=seconds)
    return faults_from_checks(node, [*report.results, *cluster_results])


async def run_node_checks(
    deps: Dependencies, node: Node, only: list[str], *, faults_only: bool = False, seconds: float | None = None
) -> tuple[HealthReport, list[CheckResult]]:
    """Return the agent's report and the results from the Node object. An unreachable agent's checks are unknown."""
    fleet, report = deps.fleet, HealthReport()
    rules = deps.settings.health.for_group(fleet.group_name(node))
    agent_checks = [name for name in only if name not in node_health.CLUSTER_CHECKS]
    if has_agent(deps, node) and (agent_checks or not only):
        config = check_config_for(fleet, node, rules, agent_checks)
        try:
            report = await deps.agents.run_checks(node, config, faults_only=faults_only, seconds=seconds)
            if not report.dimensions:
                raise DroverError(Code.AGENT_SILENT, f"The agent of {node.name} reported no check.")
        except DroverError as error:
            wanted = set(agent_checks)
            covered = {check.dimension for check in CHECKS if not wanted or {check.name, check.dimension} & wanted}
            report = node_health.unreachable_agent_report(sorted(covered), error, datetime.now(UTC))
    results = node_health.cluster_check_results(node, provisioned_gpu(fleet, node), datetime.now(UTC), rules.thresholds)
    return report, [result for result in results if not only or {result.check, result.dimension} & set(only)]
