"""The workflow side of a scale-up, shared by every runbook that provisions machines."""

import asyncio
from datetime import timedelta

from temporalio import workflow

from activities.scaling.scale_up import ScaleUpActivities
from drover.model.common.errors import Code, DroverError
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpProgress
from drover.plan.scaling.scale_up import describe_provisioned, shortfall_error
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook


class ScaleUp:
    """Repeats the `scale_up_pool` activity until the scale-up is done. The operation must hold the resize lock."""

    def __init__(self, runbook: Runbook, scale_up: ScaleUpInput, timeout: timedelta) -> None:
        self._runbook = runbook
        self._deadline = runbook.start_deadline(timeout)
        self.input = scale_up
        self.left_open = False  # whether a request could not be withdrawn

    async def run(self) -> ScaleUpProgress:
        """Return when the goal is reached. Otherwise, withdraw the requests that the cloud has not filled and raise."""
        scale_up = self.input
        try:
            while not scale_up.growth.done and (not scale_up.number or workflow.now() < self._deadline()):
                scale_up.growth = await self._runbook.run_when_not_halted(scale_up.target, self._scale_up_pool)
                scale_up.number += 1
                self._runbook.set_status(scale_up.growth.summary, scale_up.growth.waiting_for)
        except DroverError as error:
            if error.code not in (Code.SUPERSEDED, Code.GROUP_GONE):
                warning = await self.withdraw()
                error.cause = f"{error.cause} {describe_provisioned(scale_up.growth)} {warning}".strip()
            raise
        except asyncio.CancelledError:
            await self.withdraw()
            raise
        warning = "" if scale_up.growth.done else await self.withdraw()
        if not scale_up.growth.enough:
            shortfall = shortfall_error(scale_up, withdrawn=not warning)
            shortfall.cause = f"{shortfall.cause} {warning}".strip()
            raise shortfall
        return scale_up.growth

    async def withdraw(self) -> str:
        """Withdraw the pool's open requests. Return a warning if that failed."""
        self._runbook.set_status("Withdrawing the requests that the cloud has not filled")
        try:
            self.input.growth = await run_shielded(ScaleUpActivities.withdraw_requests, self.input, "Withdraw requests")
        except DroverError as error:
            self.left_open = True
            return f"A request may still be open, and a worker will keep trying to withdraw it: {error.cause}"
        return ""

    async def _scale_up_pool(self) -> ScaleUpProgress:
        self.input.deadline, summary = self._deadline(), self.input.growth.summary or "Read the pool"
        return await run_activity(ScaleUpActivities.scale_up_pool, self.input, summary)
