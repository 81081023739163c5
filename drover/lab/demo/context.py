"""The lab, screen, processes and invariant checker that a demo works with."""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from drover.kube.client import KubeClient
from drover.lab.access import Lab
from drover.lab.clouds.control_client import read_ledgers
from drover.lab.clouds.models import LedgerEntry
from drover.lab.demo.board import StatusBoard
from drover.lab.demo.screen import DemoScreen
from drover.lab.invariants.checker import checking_invariants
from drover.model.common.errors import Code, DroverError
from drover.servers.process import ChildProcess, running_process


@dataclass
class DemoContext:
    lab: Lab
    kube: KubeClient
    screen: DemoScreen
    board: StatusBoard
    processes: AsyncExitStack
    violations: list[str] = field(default_factory=list)  # This and `writes` are set when `checked_demo` ends.
    writes: int = 0

    def raise_on_failure(self, failures: list[str]) -> None:
        """Raise if an invariant was broken, or if the demo found failures of its own."""
        if found := self.violations + failures:
            raise DroverError(Code.LAB_FAILED, f"Drover failed the demo's checks. {'; '.join(found)}.")

    async def start_command(self, program: str, *arguments: str) -> ChildProcess:
        """Show a `kubectl` or `drover` command line, and start the command as a user would."""
        line = " ".join([program, *arguments])
        self.screen.narrate(f"$ {line}", "bold cyan")
        self.screen.waiting_for(f"{program} {arguments[0]}")
        executable = [str(self.lab.kubectl)] if program == "kubectl" else [sys.executable, "-m", "starters.cli"]
        argv = [*executable, *arguments]
        log = self.lab.folder.logs / f"{program}-{arguments[0]}-{uuid4().hex[:6]}.log"
        command = running_process(f"`{line}`", argv, log, self.lab.environment() | {"COLUMNS": "120"})
        return await self.processes.enter_async_context(command)

    async def start_worker(self) -> ChildProcess:
        worker = await self.lab.start_worker(wait=False)
        self.processes.push_async_callback(worker.kill)
        return worker


@asynccontextmanager
async def checked_demo(lab: Lab, screen: DemoScreen) -> AsyncIterator[DemoContext]:
    """Run the block under the invariant checker, and end the processes that it started."""
    screen.narrate(f"The lab is running. Temporal UI: {lab.ui_url}")
    ledger: list[LedgerEntry] = []  # It is read over HTTP, as a lab that is kept runs its clouds in another process.
    async with (
        lab.admin() as kube,
        checking_invariants(kube, lab.folder.audit_log, ledger.copy) as checker,
        AsyncExitStack() as processes,
    ):
        demo = DemoContext(lab, kube, screen, StatusBoard(kube), processes)
        yield demo
        ledger += await read_ledgers(lab)
        demo.violations = [str(violation) for violation in await checker.violations() + await checker.leftovers()]
        demo.writes = sum(write.took_effect for write in checker.writes())
