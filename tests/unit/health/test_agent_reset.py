"""An agent's checks and its resets do not overlap."""

import asyncio

from drover.health.agent import Agent
from drover.health.check import Host, Unreadable
from drover.health.gpu.inventory import GpuInventory
from drover.health.machine import LocalMachine
from drover.model.health.agent_api import AgentResetRequest
from drover.model.health.rules import CheckConfig


class SlowMachine(LocalMachine):
    can_reset, can_reboot = True, False

    def __init__(self, root):
        super().__init__(Host(root))
        self.events = []

    def boot_id(self):
        return "boot-1"

    async def read(self, source, brief):
        await self._take_a_while("read")
        raise Unreadable("There is nothing to read")

    async def reset(self, gpu):
        await self._take_a_while("reset")

    async def _take_a_while(self, what):
        self.events.append(f"{what} begins")
        await asyncio.sleep(0.01)
        self.events.append(f"{what} ends")


async def test_a_reset_waits_for_a_check_and_the_next_check_waits_for_the_reset(tmp_path):
    machine = SlowMachine(tmp_path)
    agent, brief = Agent("gpu-0", machine, machine, GpuInventory()), CheckConfig(only=["driver"], gpus=8)
    order = AgentResetRequest(node="gpu-0", boot_id="boot-1", gpu="0000:3b:00", token="first")
    await asyncio.gather(agent.run_checks(brief), agent.reset(order), agent.run_checks(brief))
    assert machine.events == [f"{what} {edge}" for what in ("read", "reset", "read") for edge in ("begins", "ends")]
