"""Drains a node, reboots its machine, and returns it once it has a new boot id, is Ready and has all its GPUs."""

import asyncio
from typing import Any

from temporalio import workflow

from activities.nodes.reboot import Rebooting
from activities.rollout.reboot import GroupRebooting
from drover.model.cluster.pod_templates import PodTemplate
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import Topic
from drover.model.common.temporal_names import REBOOT_NODE
from drover.model.common.text import some
from drover.model.drain.results import DrainResult
from drover.model.nodes.payloads import Boot
from drover.model.nodes.requests import RebootRequest
from drover.model.rollout.reboot import Maintenance
from workflows.common.calls import closing_step, step
from workflows.common.runbook import Runbook
from workflows.drain.drainer import Emptying
from workflows.drain.surge import give_back
from workflows.health.readiness_gate import AGENT_START, through_gate


@workflow.defn(name=REBOOT_NODE)
class RebootNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.reporting_failure():
            self._request = request = RebootRequest.parse(*arguments)
            async with self.telling_failure(request, Topic.NEEDS_PERSON, f"{request.node} needs a person"):
                self._target = target = await self.find(request, "Reboot")
                self._emptying = Emptying(self, target, request)
                self._boot = await step(Rebooting.check_reboot, self._emptying.order, "Find its machine")
                result = await self.conduct(request, target, self._preview, self._reboot)
            if request.is_unattended:
                await self.tell(Topic.REPAIR_ENDED, f"{request.node} is rebooted", f"{request.reason} {result.message}")
            return result

    async def _preview(self) -> DrainResult:
        return DrainResult.preview(
            await self._emptying.preview(), f"Machine {self._boot.machine.id} would be rebooted."
        )

    async def _reboot(self) -> DrainResult:
        emptying, boot, target = self._emptying, self._boot, self._target
        async with emptying.emptied():
            emptying.start_clock()
            if self._request.run:
                await self._maintain(self._request.run)
                emptying.start_clock()
            if not emptying.drained and not self._request.force:
                self.say("Freeing the pods of a dead node", ["the cloud confirms that the machine has no power"])
                await self.unless_halted(target, lambda: step(Rebooting.free_dead_pods, self._timed(), "Free its pods"))
            while not boot.number or boot.waiting_for:
                self.say(f"Rebooting machine {boot.machine.id}", boot.waiting_for)
                boot.waiting_for = await self.unless_halted(
                    target, lambda: step(Rebooting.reboot_machine, self._timed(), "Reboot, and wait for the node")
                )
                boot.number += 1
            await self._prove_health()
            node = await closing_step(Rebooting.finish_reboot, boot, f"Return {target.node.name} to service")
        return emptying.result(node, f"{node.message} {await give_back(target, node.surge)}".strip())

    async def _maintain(self, template: PodTemplate) -> None:
        def timed() -> Maintenance:
            work.order = self._emptying.timed_order()
            return work

        work = Maintenance(order=self._boot.order, machine=self._boot.machine, template=template)
        try:
            self.say("Starting its maintenance pod")
            await self.unless_halted(
                self._target, lambda: step(GroupRebooting.start_maintenance, timed(), "Start the maintenance pod")
            )
            while not work.number or work.waiting_for:
                self.say("Running its maintenance pod", [work.waiting_for] * bool(work.waiting_for))
                work.waiting_for = await step(GroupRebooting.await_maintenance, timed(), "Wait for the maintenance pod")
                work.number += 1
        except (DroverError, asyncio.CancelledError):
            await closing_step(GroupRebooting.end_maintenance, work, "Remove the maintenance pod")
            raise
        await closing_step(GroupRebooting.end_maintenance, work, "Remove the maintenance pod")

    async def _prove_health(self) -> None:
        """A recalled node passes the gate when its recall ends."""
        if not self._boot.gated:
            return
        until = min(self._timed().order.deadline, workflow.now() + AGENT_START)
        if findings := (await through_gate(self, self._target, until=until)).findings:
            cause = f"{self._request.node} has rebooted, but {some(findings, 4, '; ')}."
            raise DroverError(Code.NODE_UNHEALTHY, cause, f"`drover check {self._request.node}` shows more.")

    def _timed(self) -> Boot:
        self._boot.order = self._emptying.timed_order()
        return self._boot
