"""Examines nodes: one on demand, or a share of the fleet."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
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
from drover.model.health.results import CheckResult, Dimension, HealthReport, State, worst_state
from drover.plan.health import node_health
from drover.plan.health.check_config import check_config_for, provisioned_gpu

_AT_ONCE = 64
_PROMPT_SECONDS = 2.0  # an agent that takes longer stops counting against that, so it delays no other
MAX_PROBLEMS_LISTED = 50


class HealthCheckActivities(Activities):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._prompt = asyncio.Semaphore(_AT_ONCE)

    @activity.defn(name="check_node")
    async def check_node(self, examination: HealthCheckInput) -> NodeHealth:
        deps, only = self._deps, examination.only
        require_known_checks([*(check.name for check in CHECKS), *node_health.CLUSTER_CHECKS], only)
        with limit_preflight_retries(deps, examination.target):
            node = await deps.nodes.read(examination.target.node)
            began = datetime.now(UTC)
            # A dimension's state is that of all its checks, so they run even where only one is asked for.
            touched = _dimensions_of(only)
            report, seen = await run_node_checks(deps, node, list(touched) if only else [])
            if has_agent(deps, node) and not examination.dry_run:
                conditions = node_health.health_conditions(report, seen)
                await publish_health(deps.cache, node, {dimension: conditions[dimension] for dimension in touched})
                await send_to_router(deps, new_check_alerts(node, [*report.results, *seen], began))
        everything = [*report.results, *seen]
        results = [result for result in everything if not only or _was_asked_for(result, only)]
        whole = [dimension for dimension in touched if not only or dimension in only]
        states = node_health.dimension_states(report, seen) if has_agent(deps, node) else {}
        state = worst_state([*(each.state for each in results), *(states[each] for each in whole if states)])
        troubles = node_health.describe_results(results, State.FAILED, State.UNKNOWN) or node_health.describe_results(
            results, state
        )
        message = f"{node.name}: {state}." + f" {join_some(troubles, 3, '; ')}." * (
            state not in (State.HEALTHY, State.SKIPPED)
        )
        if others := node_health.describe_results(
            [result for result in everything if result not in results], State.FAILED
        ):
            message += f" The node is failed for other checks: {join_some(others, 3, '; ')}."
        if not has_agent(deps, node):
            message += " Its group has no agent, so that is only as far as Kubernetes can see."
        return NodeHealth(**dict(node_result(node, message, dry_run=examination.dry_run)), state=state, results=results)

    @activity.defn(name="count_swept")
    async def count_swept(self, shard: SweepShardInput) -> int:
        deps = self._deps
        with limit_retries():
            deps.cache.require_current()
            if shard.group and not await deps.groups.find(shard.group):
                raise unknown_group_error(shard.group, [each.name for each in deps.fleet.groups])
        return len(self._nodes_of(shard))

    @activity.defn(name="sweep")
    async def sweep(self, shard: SweepShardInput) -> SweepResult:
        self._deps.cache.require_current()
        nodes = self._nodes_of(shard)
        alerts: list[Alert] = []
        found = await asyncio.gather(*(self._sweep_one(node, alerts, dry_run=shard.dry_run) for node in nodes))
        await send_to_router(self._deps, [] if shard.dry_run else alerts)
        troubles = sorted((each for each in found if each[2]), key=lambda each: -list(State).index(each[0]))
        return SweepResult(
            message=pluralise(len(nodes), "node"),
            nodes=Counter(state for state, _, _ in found),
            changed=sum(changed for _, changed, _ in found),
            troubles=[words for _, _, words in troubles[:MAX_PROBLEMS_LISTED]],
        )

    def _nodes_of(self, shard: SweepShardInput) -> list[Node]:
        fleet = self._deps.fleet
        ours = (node for node in fleet.nodes if crc32(node.name.encode()) % shard.of == shard.index)
        return [node for node in ours if shard.group in ("", fleet.group_name(node)) and has_agent(self._deps, node)]

    async def _sweep_one(self, node: Node, alerts: list[Alert], *, dry_run: bool) -> tuple[State, bool, str]:
        deps, began = self._deps, datetime.now(UTC)
        seconds = deps.settings.health.sweep_interval.total_seconds() / 2
        examining = None
        try:
            async with self._prompt:
                examining = asyncio.ensure_future(run_node_checks(deps, node, [], faults_only=True, seconds=seconds))
                await asyncio.wait([examining], timeout=_PROMPT_SECONDS)
            report, seen = await examining
        finally:
            if examining:
                examining.cancel()
        conditions, now = node_health.health_conditions(report, seen), deps.fleet.nodes.get(node.name)
        alerts += new_check_alerts(node, [*report.results, *seen], began)
        changed = bool(
            now and now.uid == node.uid and not dry_run and await publish_health(deps.cache, now, conditions)
        )
        state = worst_state(each for each, _ in conditions.values())
        words = "; ".join(dict.fromkeys(message for _, message in conditions.values() if message))
        return (
            state,
            changed,
            f"{node.name}: {state}. {words}"[:300] if state not in (State.HEALTHY, State.SKIPPED) else "",
        )


def _dimensions_of(names: list[str]) -> list[Dimension]:
    """Return the dimensions of the checks and the dimensions that are named, or all if none is."""
    of_check = {check.name: check.dimension for check in CHECKS} | node_health.CLUSTER_CHECKS
    named = {of_check.get(name, name) for name in names}
    return [dimension for dimension in Dimension if not names or dimension in named]


def _was_asked_for(result: CheckResult, names: list[str]) -> bool:
    """The result that says that the agent could not be heard stands for any of its checks."""
    if result.check == node_health.AGENT_CHECK:
        return any(name not in node_health.CLUSTER_CHECKS for name in names)
    return result.check in names or result.dimension in names


def has_agent(deps: Dependencies, node: Node) -> bool:
    return deps.settings.has_agent(deps.fleet.group_name(node))


async def run_node_checks(
    deps: Dependencies, node: Node, only: list[str], *, faults_only: bool = False, seconds: float | None = None
) -> tuple[HealthReport, list[CheckResult]]:
    """What its agent reports, and what Kubernetes sees. An agent that cannot be heard makes its checks unknown."""
    fleet, report = deps.fleet, HealthReport()
    rules = deps.settings.health.for_group(fleet.group_name(node))
    asked = [name for name in only if name not in node_health.CLUSTER_CHECKS]
    if has_agent(deps, node) and (asked or not only):
        brief = check_config_for(fleet, node, rules, asked)
        try:
            report = await deps.agents.run_checks(node, brief, faults_only=faults_only, seconds=seconds)
            if not report.dimensions:
                raise DroverError(Code.AGENT_SILENT, f"The agent of {node.name} reported no check.")
        except DroverError as error:
            covered = {check.dimension for check in CHECKS if not asked or {check.name, check.dimension} & set(asked)}
            report = node_health.unreachable_agent_report(sorted(covered), error, datetime.now(UTC))
    seen = node_health.cluster_check_results(node, provisioned_gpu(fleet, node), datetime.now(UTC), rules.thresholds)
    return report, [each for each in seen if not only or {each.check, each.dimension} & set(only)]
