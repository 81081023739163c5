"""The steps of the gate to production, for every runbook that returns a node."""

import asyncio
from datetime import datetime, timedelta

from temporalio import workflow

from activities.health.readiness_gate import Gate
from drover.model.common.errors import DroverError
from drover.model.common.payloads import Target
from drover.model.health.payloads import GateVerdict, Gating
from workflows.common.calls import closing_step, step
from workflows.common.runbook import Runbook

AGENT_START = timedelta(minutes=10)


async def through_gate(
    runbook: Runbook,
    target: Target,
    *,
    until: datetime | None = None,
    failed_within: timedelta | None = None,
    checks_only: bool = False,
) -> GateVerdict:
    """With `until`, checks that fail are run again until then."""
    gating = Gating(
        target=target,
        attempt=workflow.uuid4().hex[:8],
        until=until,
        failed_within=failed_within,
        checks_only=checks_only,
    )
    while True:
        runbook.say("Checking its health", gating.waiting_for)
        try:
            verdict = await step(Gate.pass_gate, gating, "Run its checks and its validation pod")
        except (DroverError, asyncio.CancelledError):
            await closing_step(Gate.leave_gate, gating, "Remove its validation pod")
            raise
        gating.waiting_for, gating.number = verdict.waiting_for, gating.number + 1
        if not verdict.waiting_for:
            break
    if verdict.validated:
        await closing_step(Gate.leave_gate, gating, "Remove its validation pod")
    return verdict
