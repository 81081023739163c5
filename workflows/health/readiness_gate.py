"""Runs the readiness gate, for every runbook that returns a node to service."""

import asyncio
from datetime import datetime, timedelta

from temporalio import workflow

from activities.health.readiness_gate import ReadinessGateActivities
from drover.model.common.errors import DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.health.payloads import ReadinessGateInput, ReadinessResult
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook

AGENT_START_TIMEOUT = timedelta(minutes=10)


async def run_readiness_gate(
    runbook: Runbook,
    target: NodeTarget,
    *,
    until: datetime | None = None,
    failed_within: timedelta | None = None,
    checks_only: bool = False,
) -> ReadinessResult:
    """Run the node's checks and its validation pod. With `until`, failing checks are retried until that time."""
    attempt = workflow.uuid4().hex[:8]
    gate = ReadinessGateInput(
        target=target, attempt=attempt, until=until, failed_within=failed_within, checks_only=checks_only
    )
    while not gate.number or gate.waiting_for:
        runbook.set_status("Checking its health", gate.waiting_for)
        try:
            result = await run_activity(ReadinessGateActivities.poll_gate, gate, "Run the checks and validation pod")
        except (DroverError, asyncio.CancelledError):
            await run_shielded(ReadinessGateActivities.remove_validation_pod, gate, "Remove its validation pod")
            raise
        gate.waiting_for, gate.number = result.waiting_for, gate.number + 1
    if result.validated:
        await run_shielded(ReadinessGateActivities.remove_validation_pod, gate, "Remove its validation pod")
    return result
