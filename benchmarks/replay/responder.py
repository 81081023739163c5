"""The base class of the two responders to faults: Drover, and a kubectl script."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from benchmarks.replay.observer import FleetObserver
from benchmarks.replay.scenario import ReplayScenario
from benchmarks.replay.trace import TraceFault
from drover.lab.access import Lab


class FaultResponder(ABC):
    name: ClassVar[str]
    needs_server: ClassVar[bool] = False

    def __init__(self, lab: Lab, scenario: ReplayScenario, observer: FleetObserver) -> None:
        self.manual_commands: Counter[str] = Counter()  # The commands that an operator had to run.
        self._lab = lab
        self._scenario = scenario
        self._observer = observer
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    @abstractmethod
    async def fault_started(self, fault: TraceFault) -> None:
        """Respond to a machine that has just broken."""

    @abstractmethod
    async def fault_ended(self, fault: TraceFault) -> None:
        """Respond to a fault's end. The machine is now healthy, unless it has another fault."""

    @abstractmethod
    def is_done_with(self, node: str) -> bool:
        """Return whether the responder will do nothing more about the node while it is broken."""

    @abstractmethod
    def poll(self, mended: set[str]) -> None:
        """Do an operator's work.

        This is called many times a second. `mended` has the nodes whose faults have ended but which are not back in
        service yet.
        """

    @abstractmethod
    def pop_peak_disrupted(self) -> int:
        """Return the most nodes that were disrupted at once since the last call."""

    def _enqueue(self, key: str, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` after any task that is already running under the key."""

        async def run_after(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await earlier
            await work

        self._tasks[key] = asyncio.create_task(run_after(self._tasks.get(key)))

    def _has_task(self, key: str) -> bool:
        return key in self._tasks

    def reap_tasks(self) -> None:
        """Forget the finished tasks, and raise any exception that one of them raised."""
        for key in [key for key, task in self._tasks.items() if task.done()]:
            self._tasks.pop(key).result()
