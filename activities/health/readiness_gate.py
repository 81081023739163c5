"""The readiness gate: fresh checks from the current boot, and then the group's validation pod."""

import asyncio
import time

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.health.checks import cached_node, has_agent, run_node_checks
from drover.kube.health.conditions import publish_health
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import ARRIVED
from drover.model.drain.plan import OperationMark
from drover.model.health.payloads import ReadinessGateInput, ReadinessResult
from drover.model.health.results import State
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation
from drover.plan.drain.timeouts import min_report_interval
from drover.plan.health import node_health
from drover.plan.nodes.start_up_taint import FAILED_CHECKS
from drover.plan.repair.faults import faults_from_checks

_POLL_SECONDS = 1.0
HELD_FOR_CHECKS = "held-for-checks"
_NOT_PASSING = (State.FAILED, State.UNKNOWN)


class ReadinessGateActivities(Activities):
    @activity.defn(name="pass_gate")
    async def pass_gate(self, gate: ReadinessGateInput) -> ReadinessResult:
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
    async def leave_gate(self, gate: ReadinessGateInput) -> None:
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


def awaits_readiness_gate(deps: Dependencies, node: Node, *, new: bool) -> bool:
    """Return whether a provisioned node has yet to pass the gate. Resuming it by hand is a recorded override."""
    is_unchecked = new and not node.record.has_entry(HELD_FOR_CHECKS) and ARRIVED not in node.labels
    return bool(node.record.hold(HoldKind.CHECKS)) or (is_unchecked and has_readiness_gate(deps, node))


async def hold_for_checks(deps: Dependencies, node: Node, operation: Operation) -> Node:
    """Cordon the node for its checks. A node is held only once, so one that passed or was resumed is left alone."""

    def hold(_: Node, record: NodeRecord) -> None:
        if not record.has_entry(HELD_FOR_CHECKS):
            reason = "It is new, and has not passed its checks"
            record.holds.append(Hold(kind=HoldKind.CHECKS, operation=operation, since=now(), reason=reason))
            record.add_entry(operation.history_entry(HELD_FOR_CHECKS, HELD_FOR_CHECKS, "", now()))

    async with deps.nodes.lock(node):
        latest = cached_node(deps, node)
        if latest and latest.record.has_entry(HELD_FOR_CHECKS):
            return latest
        return await deps.nodes.edit(node.ref, hold, seen=latest)


async def admit_new_node(
    deps: Dependencies, node: Node, operation: Operation, *, usable: bool
) -> ReadinessResult | None:
    """Hold a node that has just joined, poll its gate once, and let it into service if it has passed."""

    def note_failure(_: Node, record: NodeRecord) -> None:
        record.add_entry(operation.history_entry(FAILED_CHECKS, FAILED_CHECKS, "; ".join(result.findings), now()))

    def admit(current: Node, record: NodeRecord) -> None:
        if current.boot_id == result.boot_id:
            record.holds = [hold for hold in record.holds if hold.kind is not HoldKind.CHECKS]
            warnings = "; ".join(result.warnings)
            record.add_entry(operation.history_entry("passed-checks", "passed-checks", warnings, now()))

    try:
        node = node if node.record.hold(HoldKind.CHECKS) else await hold_for_checks(deps, node, operation)
        if _is_validated_by_another(deps, node, operation):
            waiting_for = ["an earlier validation pod is still running"]
            return ReadinessResult(boot_id=node.boot_id, by_agent=has_agent(deps, node), waiting_for=waiting_for)
        if not usable:
            return None
        result = await poll_readiness_gate(deps, node, operation, "new")
        if result.final:
            await deps.nodes.edit(node.ref, note_failure)
        if not (result.findings or result.waiting_for):
            await deps.nodes.edit(node.ref, admit, seen=cached_node(deps, node))
            if deps.settings.health.for_group(deps.fleet.group_name(node)).validation_pod:
                await deps.validation_pods.remove(node.uid)
    except DroverError as error:
        if error.code is not Code.NODE_GONE:
            raise
        return None
    return result


def _is_validated_by_another(deps: Dependencies, node: Node, operation: Operation) -> bool:
    """Return whether another operation's validation pod is running, which would compete for the node's GPUs."""
    running = (pod.validation for pod in deps.fleet.pods.where(node=node.name) if not pod.finished)
    return any(mark and mark.operation.key != operation.key for mark in running)
