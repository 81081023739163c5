"""The readiness gate: fresh checks from the current boot, and then the group's validation pod."""

import asyncio
import time

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.health.checks import has_agent, run_node_checks
from drover.kube.health.conditions import publish_health
from drover.model.cluster.objects import Node
from drover.model.drain.pod_marks import OperationMark
from drover.model.health.payloads import ReadinessGateInput, ReadinessResult
from drover.model.health.results import State
from drover.model.nodes.record import Operation
from drover.plan.drain.timeouts import min_report_interval
from drover.plan.health import node_health
from drover.plan.repair.faults import faults_from_checks

_POLL_SECONDS = 1.0
_NOT_PASSING = (State.FAILED, State.UNKNOWN)


class ReadinessGateActivities(Activities):
    @activity.defn(name="pass_gate")
    async def poll_gate(self, gate: ReadinessGateInput) -> ReadinessResult:
        """Poll until the node has passed or failed, or until there is new progress to report."""
        deps, operation, grace = self._deps, gate.target.operation, gate.failed_within
        report_after = time.time() + min_report_interval(gate.number)
        with limit_retries(after=deps.settings.give_up_after):
            while True:
                node = await deps.nodes.read(gate.target.node)
                result = await poll_readiness_gate(deps, node, operation, gate.attempt, checks_only=gate.checks_only)
                in_grace = grace is None or time.time() < node.ready_changed + grace.total_seconds()
                may_retry = gate.until and now() < gate.until and (in_grace or not result.faults)
                if result.findings and not result.final and may_retry:  # An agent starts later than its node.
                    result.waiting_for, result.findings = result.findings, []
                if not result.waiting_for or (result.waiting_for != gate.waiting_for and time.time() >= report_after):
                    return result
                await asyncio.sleep(_POLL_SECONDS)

    @activity.defn(name="leave_gate")
    async def remove_validation_pod(self, gate: ReadinessGateInput) -> None:
        await self._deps.validation_pods.remove(gate.target.node.uid)


def has_readiness_gate(deps: Dependencies, node: Node) -> bool:
    """Return whether the node has an agent or a validation pod, which can test more than Kubernetes shows."""
    return has_agent(deps, node) or bool(deps.settings.health.for_group(deps.fleet.group_name(node)).validation_pod)


async def poll_readiness_gate(
    deps: Dependencies, node: Node, operation: Operation, attempt: str, *, checks_only: bool = False
) -> ReadinessResult:
    """Advance the gate once, without waiting. The checks run before the validation pod and again after it."""
    rules, mark = deps.settings.health.for_group(deps.fleet.group_name(node)), OperationMark(operation=operation)
    result = ReadinessResult(boot_id=node.boot_id, by_agent=has_agent(deps, node))
    template = None if checks_only else rules.validation_pod
    pod = await deps.validation_pods.poll(node, mark, attempt, rules.validation_timeout) if template else None
    if pod is None or pod.passed:
        await _add_check_results(deps, node, result)
    if template and pod is None and not result.findings:
        pod = await deps.validation_pods.start(template, node, mark, attempt, rules.validation_timeout)
    result.validated = pod is not None
    if pod and pod.passed is None:
        result.waiting_for = [pod.description]
    elif pod and not pod.passed:
        result.findings, result.final = [pod.description], True
        result.untested = not await deps.validation_pods.has_run(node, mark, attempt)
    return result


async def _add_check_results(deps: Dependencies, node: Node, result: ReadinessResult) -> None:
    report, cluster_results = await run_node_checks(deps, node, [], faults_only=True)
    checks = [*report.results, *(check for check in cluster_results if check.check == "node-conditions")]
    # A reboot restarts the clock of a fault that must last to count, so the gate would always come too early for it.
    blocking = [check for check in checks if check.state in _NOT_PASSING or check.fails_if_it_lasts]
    result.findings = node_health.describe_results(blocking, *State)[:10]
    result.faults = faults_from_checks(node, checks)
    result.warnings = node_health.describe_results(checks, State.DEGRADED)[:10]
    if not result.by_agent:
        return
    for dimension, state in node_health.dimension_states(report, []).items():
        if not result.findings and state in _NOT_PASSING:
            result.findings = [f"its {dimension} checks are {state}"]
    if not result.findings and (not node.boot_id or report.boot_id != node.boot_id):
        result.findings = ["its agent's results are not from the boot that its Node reports"]
    await publish_health(deps.cache, node, node_health.health_conditions(report, cluster_results))
