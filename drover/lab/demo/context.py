"""What both halves of the demo work with."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from uuid import uuid4

from drover.kube.client import KubeClient
from drover.lab.access import Lab
from drover.lab.demo.board import StatusBoard
from drover.lab.demo.screen import DemoScreen
from drover.lab.waiting import until
from drover.servers.process import ChildProcess, running_process


@dataclass(frozen=True)
class DemoContext:
    lab: Lab
    kube: KubeClient
    screen: DemoScreen
    board: StatusBoard
    processes: AsyncExitStack

    async def kubectl(self, *words: str) -> ChildProcess:
        line = " ".join(["kubectl", *words])
        self.screen.narrate(f"$ {line}", "bold cyan")
        self.screen.waiting_for(f"kubectl {words[0]}")
        log = self.lab.folder.logs / f"kubectl-{words[0]}-{uuid4().hex[:6]}.log"
        command = running_process(f"`{line}`", [self.lab.kubectl, *words], log, self.lab.environment())
        return await self.processes.enter_async_context(command)

    async def start_worker(self) -> ChildProcess:
        worker = await self.lab.start_worker(wait=False)
        self.processes.push_async_callback(worker.kill)
        return worker


async def exit_status(command: ChildProcess) -> int:
    await until(lambda: not command.running, f"{command.name} to end")
    return await command.wait()


async def require_success(command: ChildProcess) -> None:
    if await exit_status(command):
        raise command.exit_error()
