"""An automatic repair: treat the node, check it, and climb only as far as its faults demand."""

import asyncio
from datetime import timedelta

from temporalio import workflow

from activities.repair.remediate import RemediationActivities
from drover.model.alerts.rules import AutomationRules
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.common.requests import as_note
from drover.model.common.temporal_names import REBOOT_NODE, RELEASE_NODE
from drover.model.drain.plan import Blocker
from drover.model.drain.requests import DrainRequest
from drover.model.health.payloads import ReadinessResult
from drover.model.health.results import Remedy
from drover.model.nodes.requests import RebootRequest, ReleaseRequest
from drover.model.repair.payloads import (
    DecisionInput,
    NextAction,
    RecallSnapshot,
    RemediationDecision,
    RemediationInput,
)
from drover.plan.repair.escalation import granted_permissions
from workflows.common.calls import raise_if_cancelled, run_activity, run_child, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.surge import provision_surge_node
from workflows.health.readiness_gate import AGENT_START_TIMEOUT, run_readiness_gate

_NOT_THE_MACHINES_FAULT = (Code.NODE_GONE, Code.CLUSTER_UNREACHABLE, Code.TEMPORAL_UNREACHABLE)


class RemediationRound:
    """One rung. After it, its recall looks at the node again."""

    def __init__(self, runbook: Runbook, target: NodeTarget, found: RecallSnapshot, allow: list[Allow]) -> None:
        assert found.rules
        assert found.recall
        self._runbook = runbook
        self._target = target
        self._rules: AutomationRules = found.rules
        self._allow = sorted({*allow, *granted_permissions(found.recall, found.rules, workflow.now())})
        self._key = workflow.uuid4().hex[:8]
        self.readiness: ReadinessResult | None = None
        self.replaced_by = ""

    async def run(self) -> RemediationDecision:
        advice = await self._consult()
        if advice.next is NextAction.CHECK:
            patience, grace = min(self._rules.timeout, AGENT_START_TIMEOUT), self._rules.boot_grace
            self.readiness = await run_readiness_gate(
                self._runbook, self._target, until=workflow.now() + patience, failed_within=min(grace, patience)
            )
            advice = await self._consult()
        if advice.next is NextAction.REMEDIATE:
            await self._treat(RemediationInput(target=self._target, key=self._key, advice=advice))
        return advice

    async def _consult(self) -> RemediationDecision:
        consult = DecisionInput(target=self._target, key=self._key, rules=self._rules, gate=self.readiness)
        return await run_activity(RemediationActivities.advise, consult, "Choose the next step")

    async def _treat(self, treatment: RemediationInput) -> None:
        advice = treatment.advice
        try:
            if advice.remedy is Remedy.RESET_GPU:
                self._runbook.set_status("Resetting the GPU", [advice.why])
                await self._runbook.run_when_not_halted(
                    self._target, lambda: run_activity(RemediationActivities.reset_gpus, treatment, "Reset the GPU")
                )
            elif advice.remedy is Remedy.REBOOT:
                await self._run(REBOOT_NODE, "Reboot", RebootRequest, advice.why)
            else:
                await self._replace(treatment)
                return
        except DroverError as error:
            if error.code in _NOT_THE_MACHINES_FAULT:
                raise
            treatment.failure = Blocker.from_error(error)
        await run_shielded(RemediationActivities.end_treatment, treatment, f"Record the {advice.remedy}")

    async def _replace(self, treatment: RemediationInput) -> None:
        """The machine is given up only once its successor has passed the gate."""
        advice = treatment.advice
        advice.successor = advice.successor or await provision_surge_node(
            self._runbook, self._target, self._rules.timeout
        )
        await run_activity(RemediationActivities.check_successor, treatment, "See that its successor is in production")
        successor = advice.successor.node.name
        await self._run(RELEASE_NODE, "Release", ReleaseRequest, f"Replaced by {successor}. {advice.why}")
        self.replaced_by = successor

    async def _run(self, runbook: str, verb: str, kind: type[DrainRequest], reason: str) -> None:
        target = self._target
        name, workflow_id = target.node.name, f"{verb.lower()}-{target.node.name}-{self._key}"
        request = kind(
            node=name,
            uid=target.node.uid,
            reason=as_note(reason),
            by=as_note(target.by),
            allow=self._allow,
            timeout=max(self._rules.timeout, timedelta(seconds=1)),
            urgent=True,
            surge=False,
        )
        self._runbook.set_status(f"{verb} of {name}", [f"{workflow_id}: {reason}"])
        raise_if_cancelled()
        try:
            await run_child(runbook, request, workflow_id, f"{verb} {name}")
        except DroverError:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from None
            raise
