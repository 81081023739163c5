"""The steps of the gate to production, for every runbook that returns a node."""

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
    """With `until`, checks that fail are run again until then."""
    gating = ReadinessGateInput(
        target=target,
        attempt=workflow.uuid4().hex[:8],
        until=until,
        failed_within=failed_within,
        checks_only=checks_only,
    )
    while True:
        runbook.set_status("Checking its health", gating.waiting_for)
        try:
            verdict = await run_activity(
                ReadinessGateActivities.pass_gate, gating, "Run its checks and its validation pod"
            )
        except (DroverError, asyncio.CancelledError):
            await run_shielded(ReadinessGateActivities.leave_gate, gating, "Remove its validation pod")
            raise
        gating.waiting_for, gating.number = verdict.waiting_for, gating.number + 1
        if not verdict.waiting_for:
            break
    if verdict.validated:
        await run_shielded(ReadinessGateActivities.leave_gate, gating, "Remove its validation pod")
    return verdict
