"""The gate to production: fresh checks from the present boot, and then the group's validation pod."""

import asyncio
import time

from temporalio import activity

from activities.common.context import Tools, giving_up, now
from activities.health.checks import examine, has_agent
from drover.kube.health.conditions import publish_health
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import ARRIVED
from drover.model.drain.plan import Mark
from drover.model.health.payloads import GateVerdict, Gating
from drover.model.health.results import State
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation
from drover.plan.drain.timeouts import round_length
from drover.plan.health import node_health
from drover.plan.nodes.start_up_taint import FAILED_CHECKS
from drover.plan.repair.faults import faults_from

_LOOK_SECONDS = 1.0
HELD = "held-for-checks"


class Gate:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="pass_gate")
    async def pass_gate(self, gating: Gating) -> GateVerdict:
        """Returns when it has passed or failed, or there is something new to say."""
        tools, target = self._tools, gating.target
        speak_after = time.time() + round_length(gating.number)
        with giving_up(after=tools.settings.give_up_after):
            while True:
                node = await tools.nodes.read(target.node)
                verdict = await look_at_gate(
                    tools, node, target.operation, gating.attempt, checks_only=gating.checks_only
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
    async def leave_gate(self, gating: Gating) -> None:
        await self._tools.validation_pods.remove(gating.target.node.uid)


def is_gated(tools: Tools, node: Node) -> bool:
    """Whether there is more to its gate than what Kubernetes can see."""
    return has_agent(tools, node) or bool(tools.settings.health.of(tools.fleet.group_name(node)).validation_pod)


async def look_at_gate(
    tools: Tools, node: Node, operation: Operation, attempt: str, *, checks_only: bool = False
) -> GateVerdict:
    """One look, which waits for nothing. The checks run before the validation pod and again after it."""
    rules, by_agent = tools.settings.health.of(tools.fleet.group_name(node)), has_agent(tools, node)
    verdict = GateVerdict(boot_id=node.boot_id, by_agent=by_agent)
    template = None if checks_only else rules.validation_pod
    arguments = node, Mark(operation=operation), attempt, rules.validation_timeout
    standing = await tools.validation_pods.look(*arguments) if template else None
    if standing is None or standing[1]:
        await _check(tools, node, verdict)
    if template and standing is None and not verdict.findings:
        standing = await tools.validation_pods.start(template, *arguments)
    verdict.validated = standing is not None
    if standing and standing[1] is None:
        verdict.waiting_for = [standing[0]]
    elif standing and not standing[1]:
        verdict.findings, verdict.final = [standing[0]], True
        verdict.untested = not await tools.validation_pods.has_run(node, Mark(operation=operation), attempt)
    return verdict


async def _check(tools: Tools, node: Node, verdict: GateVerdict) -> None:
    report, seen = await examine(tools, node, [], faults_only=True)
    results = [*report.results, *(each for each in seen if each.check == "node-conditions")]
    # A reboot restarts the clock of a fault that must last to count, so the gate would always come too early for it.
    barring = [each for each in results if each.state in (State.FAILED, State.UNKNOWN) or each.fails_if_it_lasts]
    verdict.findings = node_health.in_words(barring, *State)[:10]
    verdict.faults = faults_from(node, results)
    verdict.warnings = node_health.in_words(results, State.DEGRADED)[:10]
    if not verdict.by_agent:
        return
    states = node_health.states_of(report, [])
    if not verdict.findings and (
        bad := [each for each, state in states.items() if state in (State.FAILED, State.UNKNOWN)]
    ):
        verdict.findings = [f"its {bad[0]} checks are {states[bad[0]]}"]
    if not verdict.findings and (not node.boot_id or report.boot_id != node.boot_id):
        verdict.findings = ["its agent's results are not from the boot that its Node reports"]
    await publish_health(tools.cache, node, node_health.conditions_of(report, seen))


def awaits_gate(tools: Tools, node: Node, *, new: bool) -> bool:
    """For a node that was bought. Whoever resumes it by hand has overridden the gate, and that is on record."""
    return bool(node.record.hold(HoldKind.CHECKS)) or (
        new and not node.record.has_entry(HELD) and ARRIVED not in node.labels and is_gated(tools, node)
    )


async def hold_for_checks(tools: Tools, node: Node, operation: Operation) -> Node:
    """A node is held only once, so one that has passed or was resumed is left as it is."""

    def hold(_: Node, record: NodeRecord) -> None:
        if not record.has_entry(HELD):
            reason = "It is new, and has not passed its checks"
            record.holds.append(Hold(kind=HoldKind.CHECKS, operation=operation, since=now(), reason=reason))
            record.note(operation.entry(HELD, HELD, "", now()))

    async with tools.nodes.lock(node):
        newest = _cached(tools, node)
        if newest and newest.record.has_entry(HELD):
            return newest
        return await tools.nodes.edit(node.ref, hold, seen=newest)


async def usher(tools: Tools, node: Node, operation: Operation, *, usable: bool) -> GateVerdict | None:
    """Holds a node that has just joined, and lets it into service once it passes. One look."""

    def note_failure(_: Node, record: NodeRecord) -> None:
        assert verdict
        record.note(operation.entry(FAILED_CHECKS, FAILED_CHECKS, "; ".join(verdict.findings), now()))

    def admit(now_: Node, record: NodeRecord) -> None:
        if verdict and now_.boot_id == verdict.boot_id:
            record.holds = [each for each in record.holds if each.kind is not HoldKind.CHECKS]
            record.note(operation.entry("passed-checks", "passed-checks", "; ".join(verdict.warnings), now()))

    try:
        node = node if node.record.hold(HoldKind.CHECKS) else await hold_for_checks(tools, node, operation)
        if _is_validated_by_another(tools, node, operation):
            waiting_for = ["an earlier validation pod is still running"]
            return GateVerdict(boot_id=node.boot_id, by_agent=has_agent(tools, node), waiting_for=waiting_for)
        verdict = await look_at_gate(tools, node, operation, "new") if usable else None
        if verdict and verdict.final:
            await tools.nodes.edit(node.ref, note_failure)
        if verdict and not (verdict.findings or verdict.waiting_for):
            await tools.nodes.edit(node.ref, admit, seen=_cached(tools, node))
            if tools.settings.health.of(tools.fleet.group_name(node)).validation_pod:
                await tools.validation_pods.remove(node.uid)
    except DroverError as error:
        if error.code is not Code.NODE_GONE:
            raise
        return None
    return verdict


def _is_validated_by_another(tools: Tools, node: Node, operation: Operation) -> bool:
    """Two validation pods would compete for the node's GPUs."""
    running = (pod.validation for pod in tools.fleet.pods.where(node=node.name) if not pod.finished)
    return any(mark and mark.operation.key != operation.key for mark in running)


def _cached(tools: Tools, node: Node) -> Node | None:
    newest = tools.fleet.nodes.get(node.name)
    return newest if newest and newest.uid == node.uid else None
