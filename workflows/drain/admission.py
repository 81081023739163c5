"""All that an operation waits for before it may disrupt a node: the window, the node, room, and a slot."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from temporalio import workflow

from activities.budgets.slots import NodeBudgetActivities
from activities.drain.admit import DrainAdmissionActivities
from drover.model.common.errors import Code, DroverError
from drover.model.drain.payloads import AdmissionResult, DrainInput
from drover.model.drain.plan import Plan
from drover.model.nodes.record import Surge
from workflows.common.calls import run_abandonable, run_activity
from workflows.common.runbook import Runbook
from workflows.drain.surge import provision_surge_node

# A worker wakes whoever gets a slot. These looks only refresh what it says, and notice a changed budget.
_FIRST_LOOK = timedelta(seconds=5)
_RAREST_LOOK = timedelta(hours=1)


class DrainAdmission:
    def __init__(
        self, runbook: Runbook, order: DrainInput, timeout: timedelta, undo: Callable[[str], Awaitable[object]]
    ) -> None:
        self._runbook = runbook
        self._order = order
        self._timeout = timeout
        self._undo = undo
        self._node = order.target.node.name
        self._claimed = False
        self.deadline = runbook.start_deadline(timeout)
        self.surge_node: Surge | None = None

    async def run(self) -> Plan:
        """Returns a plan that has blockers; or one that has none, with the node claimed and a slot."""
        while True:
            self._runbook.set_status("Planning")
            admission = await self._runbook.run_when_not_halted(self._order.target, self._ask)
            if admission.waiting_for:
                await self._await_node(admission)
                continue
            if admission.window_opens:
                await self._await_window(admission.window_opens)
            elif admission.queued:
                await self._await_slot(admission.queued)
            elif admission.plan and admission.plan.buys_a_node:
                await self._step_back("It buys a node first")
                self.surge_node = await provision_surge_node(self._runbook, self._order.target, self._timeout)
            elif admission.plan:
                return admission.plan
            self.deadline = self._runbook.start_deadline(self._timeout)  # those waits are not the drain's own

    async def _ask(self) -> AdmissionResult:
        self._order.deadline = self.deadline()
        summary = f"Plan, then claim and hold {self._node}"
        return await run_activity(
            DrainAdmissionActivities.admit_drain, self._order, summary, gives_way=not self._order.urgent
        )

    async def _await_node(self, admission: AdmissionResult) -> None:
        if workflow.now() >= self._order.deadline:
            cause = f"{self._node} was still in use by {admission.waiting_for} at the deadline."
            raise DroverError(Code.NODE_BUSY, cause, "`drover ops` shows what that one is waiting for.")
        self._runbook.set_status("Waiting its turn", [f"{admission.waiting_for} is using {self._node}"])
        await run_abandonable(DrainAdmissionActivities.await_turn, self._order, f"Wait for {admission.waiting_for}")

    async def _await_window(self, opens: datetime) -> None:
        await self._step_back("Its maintenance window closed")
        self._order.awaited_window = True
        await self._runbook.await_maintenance_window(opens)

    async def _await_slot(self, waiting_for: list[str]) -> None:
        self._claimed, pause = True, _FIRST_LOOK
        while waiting_for:
            self._runbook.set_status("Queued", waiting_for)
            await self._runbook.await_wake_signal(pause)
            pause = min(pause * 2, _RAREST_LOOK)
            waiting_for = await run_activity(NodeBudgetActivities.check_queue, self._order, "See whether it has a slot")

    async def _step_back(self, why: str) -> None:
        """No claim and no slot is kept through a long wait."""
        if self._claimed:
            await self._undo(why)
            self._claimed, self._order.attempt = False, workflow.uuid4().hex[:8]
