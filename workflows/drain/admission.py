"""Plans a drain and waits until it may begin: for the maintenance window, the node, a surge node and a slot."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from temporalio import workflow

from activities.budgets.slots import NodeBudgetActivities
from activities.drain.admit import DrainAdmissionActivities
from drover.model.common.errors import Code, DroverError
from drover.model.drain.payloads import AdmissionResult, DrainInput
from drover.model.drain.plan import Plan
from drover.model.nodes.record import Operation, Surge
from workflows.common.calls import run_abandonable, run_activity
from workflows.common.runbook import Runbook
from workflows.drain.surge import provision_surge_node

# A worker signals the drain that gets a slot. These polls only refresh the status and notice a changed node budget.
_FIRST_POLL = timedelta(seconds=5)
_SLOWEST_POLL = timedelta(hours=1)

_RollBack = Callable[[str], Awaitable[object]]


class DrainAdmission:
    """Claims a node for a drain. Before a long wait, it gives the claim up again by calling `roll_back`."""

    plan: Plan  # set once the drain has a slot

    def __init__(self, runbook: Runbook, drain: DrainInput, timeout: timedelta, roll_back: _RollBack) -> None:
        self._runbook, self._roll_back = runbook, roll_back
        self._drain = drain
        self._timeout = timeout
        self._node = drain.target.node.name
        self._has_claim = False
        self._queued_behind: list[str] = []
        self.deadline = runbook.start_deadline(timeout)
        self.surge_node: Surge | None = None

    async def admit(self) -> None:
        """Plan the drain and raise if it is blocked. Otherwise cordon the node and ask for a slot.

        This may first wait for a maintenance window or for another operation on the node, and may buy a surge node.
        """
        while True:
            self.deadline = self._runbook.start_deadline(self._timeout)  # a window or a surge does not use it up
            result = await self._admit_when_node_is_free()
            self._queued_behind = result.queued
            if result.window_opens:
                await self._await_window(result.window_opens)
            elif result.plan and result.plan.buys_a_node:
                await self._release_claim("The drain buys a surge node first")
                self.surge_node = await provision_surge_node(self._runbook, self._drain.target, self._timeout)
            elif result.plan and result.plan.blockers:
                raise result.plan.to_error()
            elif result.plan:
                self.plan = result.plan
                return
            elif result.queued:
                self._has_claim = True
                return

    async def queue_for_slot(self) -> None:
        """Wait for a slot in the node budget. The cluster changes meanwhile, so all of `admit` then runs again."""
        while self._queued_behind:
            waiting_for, pause = self._queued_behind, _FIRST_POLL
            while waiting_for:
                self._runbook.set_status("Queued", waiting_for)
                await self._runbook.await_wake_signal(pause)
                pause = min(pause * 2, _SLOWEST_POLL)
                waiting_for = await run_activity(NodeBudgetActivities.try_take_slot, self._drain, "Ask for a free slot")
            await self.admit()

    async def _admit_when_node_is_free(self) -> AdmissionResult:
        while True:
            self._runbook.set_status("Planning")
            result = await self._runbook.run_when_not_halted(self._drain.target, self._try_to_admit)
            if not result.waiting_for:
                return result
            await self._await_node(result.waiting_for)

    async def _try_to_admit(self) -> AdmissionResult:
        drain, summary = self._drain, f"Plan the drain, then claim and cordon {self._node}"
        drain.deadline = self.deadline()
        return await run_activity(DrainAdmissionActivities.admit_drain, drain, summary, low_priority=not drain.urgent)

    async def _await_node(self, other: Operation) -> None:
        if workflow.now() >= self._drain.deadline:
            cause = f"{self._node} was still in use by {other} at the deadline."
            raise DroverError(Code.NODE_BUSY, cause, "`drover ops` shows what that operation is waiting for.")
        self._runbook.set_status("Waiting for another operation", [f"{other} is using {self._node}"])
        await run_abandonable(DrainAdmissionActivities.await_free_node, self._drain, f"Wait for {other}")

    async def _await_window(self, opens: datetime) -> None:
        await self._release_claim("The maintenance window closed")
        self._drain.awaited_window = True
        await self._runbook.await_maintenance_window(opens)

    async def _release_claim(self, reason: str) -> None:
        """Give up the claim and the slot, so that neither is held through a long wait."""
        if self._has_claim:
            await self._roll_back(reason)
            self._has_claim, self._drain.attempt = False, workflow.uuid4().hex[:8]
