"""The gate to production: fresh checks from the present boot, and then the group's validation pod."""

import asyncio
import time

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.health.checks import has_agent, run_node_checks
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

_LOOK_SECONDS = 1.0
HELD_FOR_CHECKS = "held-for-checks"


class ReadinessGateActivities(Activities):
    @activity.defn(name="pass_gate")
    async def pass_gate(self, gating: ReadinessGateInput) -> ReadinessResult:
        """Returns when it has passed or failed, or there is something new to say."""
        deps, target = self._deps, gating.target
        speak_after = time.time() + min_report_interval(gating.number)
        with limit_retries(after=deps.settings.give_up_after):
            while True:
                node = await deps.nodes.read(target.node)
                verdict = await poll_readiness_gate(
                    deps, node, target.operation, gating.attempt, checks_only=gating.checks_only
                )
                young = (
                    gating.failed_within is None
                    or time.time() < node.ready_changed + gating.failed_within.total_seconds()
                )
                patient = gating.until and now() < gating.until and (young or not verdict.faults)
                if verdict.findings and not verdict.final and patient:
                    verdict.waiting_for, verdict.findings = verdict.findings, []  # an agent starts after its node does
                if not verdict.waiting_for or (
                    verdict.waiting_for != gating.waiting_for and time.time() >= speak_after
                ):
                    return verdict
                await asyncio.sleep(_LOOK_SECONDS)

    @activity.defn(name="leave_gate")
    async def leave_gate(self, gating: ReadinessGateInput) -> None:
        await self._deps.validation_pods.remove(gating.target.node.uid)


def has_readiness_gate(deps: Dependencies, node: Node) -> bool:
    """Whether there is more to its gate than what Kubernetes can see."""
    return has_agent(deps, node) or bool(deps.settings.health.for_group(deps.fleet.group_name(node)).validation_pod)


async def poll_readiness_gate(
    deps: Dependencies, node: Node, operation: Operation, attempt: str, *, checks_only: bool = False
) -> ReadinessResult:
    """One look, which waits for nothing. The checks run before the validation pod and again after it."""
    rules, by_agent = deps.settings.health.for_group(deps.fleet.group_name(node)), has_agent(deps, node)
    verdict = ReadinessResult(boot_id=node.boot_id, by_agent=by_agent)
    template = None if checks_only else rules.validation_pod
    arguments = node, OperationMark(operation=operation), attempt, rules.validation_timeout
    standing = await deps.validation_pods.poll(*arguments) if template else None
    if standing is None or standing[1]:
        await _check(deps, node, verdict)
    if template and standing is None and not verdict.findings:
        standing = await deps.validation_pods.start(template, *arguments)
    verdict.validated = standing is not None
    if standing and standing[1] is None:
        verdict.waiting_for = [standing[0]]
    elif standing and not standing[1]:
        verdict.findings, verdict.final = [standing[0]], True
        verdict.untested = not await deps.validation_pods.has_run(node, OperationMark(operation=operation), attempt)
    return verdict


async def _check(deps: Dependencies, node: Node, verdict: ReadinessResult) -> None:
    report, seen = await run_node_checks(deps, node, [], faults_only=True)
    results = [*report.results, *(each for each in seen if each.check == "node-conditions")]
    # A reboot restarts the clock of a fault that must last to count, so the gate would always come too early for it.
    barring = [each for each in results if each.state in (State.FAILED, State.UNKNOWN) or each.fails_if_it_lasts]
    verdict.findings = node_health.describe_results(barring, *State)[:10]
    verdict.faults = faults_from_checks(node, results)
    verdict.warnings = node_health.describe_results(results, State.DEGRADED)[:10]
    if not verdict.by_agent:
        return
    states = node_health.dimension_states(report, [])
    if not verdict.findings and (
        bad := [each for each, state in states.items() if state in (State.FAILED, State.UNKNOWN)]
    ):
        verdict.findings = [f"its {bad[0]} checks are {states[bad[0]]}"]
    if not verdict.findings and (not node.boot_id or report.boot_id != node.boot_id):
        verdict.findings = ["its agent's results are not from the boot that its Node reports"]
    await publish_health(deps.cache, node, node_health.health_conditions(report, seen))


def awaits_readiness_gate(deps: Dependencies, node: Node, *, new: bool) -> bool:
    """For a node that was bought. Whoever resumes it by hand has overridden the gate, and that is on record."""
    return bool(node.record.hold(HoldKind.CHECKS)) or (
        new
        and not node.record.has_entry(HELD_FOR_CHECKS)
        and ARRIVED not in node.labels
        and has_readiness_gate(deps, node)
    )


async def hold_for_checks(deps: Dependencies, node: Node, operation: Operation) -> Node:
    """A node is held only once, so one that has passed or was resumed is left as it is."""

    def hold(_: Node, record: NodeRecord) -> None:
        if not record.has_entry(HELD_FOR_CHECKS):
            reason = "It is new, and has not passed its checks"
            record.holds.append(Hold(kind=HoldKind.CHECKS, operation=operation, since=now(), reason=reason))
            record.add_entry(operation.history_entry(HELD_FOR_CHECKS, HELD_FOR_CHECKS, "", now()))

    async with deps.nodes.lock(node):
        newest = _cached(deps, node)
        if newest and newest.record.has_entry(HELD_FOR_CHECKS):
            return newest
        return await deps.nodes.edit(node.ref, hold, seen=newest)


async def admit_new_node(
    deps: Dependencies, node: Node, operation: Operation, *, usable: bool
) -> ReadinessResult | None:
    """Holds a node that has just joined, and lets it into service once it passes. One look."""

    def note_failure(_: Node, record: NodeRecord) -> None:
        assert verdict
        record.add_entry(operation.history_entry(FAILED_CHECKS, FAILED_CHECKS, "; ".join(verdict.findings), now()))

    def admit(now_: Node, record: NodeRecord) -> None:
        if verdict and now_.boot_id == verdict.boot_id:
            record.holds = [each for each in record.holds if each.kind is not HoldKind.CHECKS]
            record.add_entry(
                operation.history_entry("passed-checks", "passed-checks", "; ".join(verdict.warnings), now())
            )

    try:
        node = node if node.record.hold(HoldKind.CHECKS) else await hold_for_checks(deps, node, operation)
        if _is_validated_by_another(deps, node, operation):
            waiting_for = ["an earlier validation pod is still running"]
            return ReadinessResult(boot_id=node.boot_id, by_agent=has_agent(deps, node), waiting_for=waiting_for)
        verdict = await poll_readiness_gate(deps, node, operation, "new") if usable else None
        if verdict and verdict.final:
            await deps.nodes.edit(node.ref, note_failure)
        if verdict and not (verdict.findings or verdict.waiting_for):
            await deps.nodes.edit(node.ref, admit, seen=_cached(deps, node))
            if deps.settings.health.for_group(deps.fleet.group_name(node)).validation_pod:
                await deps.validation_pods.remove(node.uid)
    except DroverError as error:
        if error.code is not Code.NODE_GONE:
            raise
        return None
    return verdict


def _is_validated_by_another(deps: Dependencies, node: Node, operation: Operation) -> bool:
    """Two validation pods would compete for the node's GPUs."""
    running = (pod.validation for pod in deps.fleet.pods.where(node=node.name) if not pod.finished)
    return any(mark and mark.operation.key != operation.key for mark in running)


def _cached(deps: Dependencies, node: Node) -> Node | None:
    newest = deps.fleet.nodes.get(node.name)
    return newest if newest and newest.uid == node.uid else None
