"""Kills and freezes a process, and restarts it as a supervisor would."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path

from benchmarks.chaos.journal import Journal
from drover.lab.waiting import until
from drover.servers.process import START_SECONDS, ChildProcess

Start = Callable[[Path], Awaitable[ChildProcess]]  # The argument is the process's log file.
Probe = Callable[[ChildProcess], Awaitable[bool]]
_RESTART_SECONDS = 1


class SupervisedProcess:
    def __init__(self, name: str, start: Start, probe: Probe, journal: Journal) -> None:
        self.name = name
        self.child: ChildProcess
        self._start = start
        self._probe = probe
        self._journal = journal
        self._starts = count(1)
        self._fault_lock = asyncio.Lock()
        self._is_up = False

    @asynccontextmanager
    async def running(self, started: ChildProcess | None = None) -> AsyncIterator[None]:
        self.child = started or await self._start(self._next_log())
        try:
            await self._until_up()
            yield
        finally:
            await self.child.kill()

    @property
    def has_crashed(self) -> bool:
        return self._is_up and not self.child.running

    async def kill(self, down_for: float, around: AbstractAsyncContextManager[None] | None = None) -> None:
        async with self._fault_lock:
            if self.has_crashed:
                raise self.child.exit_error()
            async with around or nullcontext():
                self._is_up = False
                await self.child.kill()
                self._journal.note(f"killed {self.name}")
                await asyncio.sleep(down_for)
            self.child = await self._start(self._next_log())
            await self._until_up()
            self._journal.note(f"{self.name} is back")

    async def freeze(self, seconds: float) -> float:
        """Freeze the process, and return the time at which it was thawed."""
        async with self._fault_lock:
            self._journal.note(f"froze {self.name}")
            self.send(signal.SIGSTOP)
            try:
                await asyncio.sleep(seconds)
                self._journal.note(f"thawed {self.name}")
                return time.time()
            finally:
                self.send(signal.SIGCONT)

    def send(self, number: signal.Signals) -> None:
        if self.child.running:
            with suppress(ProcessLookupError):
                os.kill(self.child.pid, number)

    async def _until_up(self) -> None:
        """Wait until the process is up, restarting it as a kubelet would.

        A worker exits if it starts while Temporal or the API server is down.
        """

        async def is_up() -> bool:
            if not self.child.running:
                await asyncio.sleep(_RESTART_SECONDS)
                self.child = await self._start(self._next_log())
            return await self._probe(self.child)

        await until(is_up, f"{self.name} to start", START_SECONDS)
        self._is_up = True

    def _next_log(self) -> Path:
        return self._journal.folder / f"{self.name.lower().replace(' ', '-')}-{next(self._starts):02}.log"


def has_logged(text: str) -> Probe:
    async def probe(child: ChildProcess) -> bool:
        return child.log.exists() and text.encode() in child.log.read_bytes()

    return probe
