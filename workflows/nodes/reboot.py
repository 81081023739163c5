"""Drains a node, reboots its machine, and returns it once it has a new boot id, is Ready and has all its GPUs."""

import asyncio
from typing import Any

from temporalio import workflow

from activities.nodes.reboot import RebootActivities
from activities.rollout.reboot import RollingRebootActivities
from drover.model.cluster.pod_templates import PodTemplate
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.common.temporal_names import REBOOT_NODE
from drover.model.common.text import join_some
from drover.model.drain.payloads import DrainMode
from drover.model.drain.results import DrainResult
from drover.model.nodes.payloads import RebootInput
from drover.model.nodes.requests import RebootRequest
from drover.model.rollout.reboot import MaintenanceInput
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.drain.drainer import NodeDrainer
from workflows.drain.surge import release_surge_node
from workflows.health.readiness_gate import AGENT_START_TIMEOUT, run_readiness_gate


@workflow.defn(name=REBOOT_NODE)
class RebootNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.report_failures():
            self._request = request = RebootRequest.parse(*arguments)
            async with self.notify_on_failure(
                request, NotificationTopic.NEEDS_PERSON, f"{request.node} needs a person"
            ):
                self._target = target = await self.find_node(request, "Reboot")
                self._emptying = NodeDrainer(self, target, request, DrainMode.REBOOT)
                self._boot = await run_activity(RebootActivities.check_reboot, self._emptying.input, "Find its machine")
                result = await self.preview_or_run(request, target, self._preview, self._reboot)
            if request.is_unattended:
                await self.notify(
                    NotificationTopic.REPAIR_ENDED, f"{request.node} is rebooted", f"{request.reason} {result.message}"
                )
            return result

    async def _preview(self) -> DrainResult:
        return DrainResult.preview(
            await self._emptying.preview(), f"Machine {self._boot.machine.id} would be rebooted."
        )

    async def _reboot(self) -> DrainResult:
        emptying, boot, target = self._emptying, self._boot, self._target
        async with emptying.drained_node():
            emptying.restart_timeout()
            if self._request.run:
                await self._maintain(self._request.run)
                emptying.restart_timeout()
            if not emptying.drained and not self._request.force:
                self.set_status("Freeing the pods of a dead node", ["the cloud confirms that the machine has no power"])
                await self.run_when_not_halted(
                    target, lambda: run_activity(RebootActivities.free_dead_pods, self._timed(), "Free its pods")
                )
            while not boot.number or boot.waiting_for:
                self.set_status(f"Rebooting machine {boot.machine.id}", boot.waiting_for)
                boot.waiting_for = await self.run_when_not_halted(
                    target,
                    lambda: run_activity(
                        RebootActivities.reboot_machine, self._timed(), "Reboot, and wait for the node"
                    ),
                )
                boot.number += 1
            await self._prove_health()
            node = await run_shielded(RebootActivities.finish_reboot, boot, f"Return {target.node.name} to service")
        return emptying.build_result(node, f"{node.message} {await release_surge_node(target, node.surge)}".strip())

    async def _maintain(self, template: PodTemplate) -> None:
        def timed() -> MaintenanceInput:
            work.order = self._emptying.input_with_deadline()
            return work

        work = MaintenanceInput(order=self._boot.order, machine=self._boot.machine, template=template)
        try:
            self.set_status("Starting its maintenance pod")
            await self.run_when_not_halted(
                self._target,
                lambda: run_activity(RollingRebootActivities.start_maintenance, timed(), "Start the maintenance pod"),
            )
            while not work.number or work.waiting_for:
                self.set_status("Running its maintenance pod", [work.waiting_for] * bool(work.waiting_for))
                work.waiting_for = await run_activity(
                    RollingRebootActivities.await_maintenance, timed(), "Wait for the maintenance pod"
                )
                work.number += 1
        except (DroverError, asyncio.CancelledError):
            await run_shielded(RollingRebootActivities.end_maintenance, work, "Remove the maintenance pod")
            raise
        await run_shielded(RollingRebootActivities.end_maintenance, work, "Remove the maintenance pod")

    async def _prove_health(self) -> None:
        """A recalled node passes the gate when its recall ends."""
        if not self._boot.gated:
            return
        until = min(self._timed().order.deadline, workflow.now() + AGENT_START_TIMEOUT)
        if findings := (await run_readiness_gate(self, self._target, until=until)).findings:
            cause = f"{self._request.node} has rebooted, but {join_some(findings, 4, '; ')}."
            raise DroverError(Code.NODE_UNHEALTHY, cause, f"`drover check {self._request.node}` shows more.")

    def _timed(self) -> RebootInput:
        self._boot.order = self._emptying.input_with_deadline()
        return self._boot
