"""Runs a plan, starting its operations concurrently and injecting each fault when the plan reaches it."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

import psutil

from benchmarks.chaos import scenario
from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.database_loss import lose_database, run_recover
from benchmarks.chaos.fragmentation import scale_burst
from benchmarks.chaos.operators import Operators
from benchmarks.chaos.plan import (
    ChaosStep,
    CutConnections,
    FreezeWorker,
    InjectCloudFault,
    KillProcess,
    KillTarget,
    LoseDatabase,
    PlannedOperation,
    ScaleWorkload,
)
from benchmarks.chaos.settling import Settling
from drover.lab.clouds.faults import ApiFault, ApiFaultKind, any_call, any_write

_CONCURRENCY = 10
_SLOT_SECONDS = 6  # After this long, a running operation no longer keeps the next one from starting.
_PAUSE_SECONDS = 0.15


@dataclass
class FaultLog:
    """Records the faults that were actually injected."""

    kills: Counter[str] = field(default_factory=Counter)
    thaws: list[float] = field(default_factory=list)
    cuts: int = 0
    # For each lost database, the number of marks that were taken over.
    recoveries: list[int] = field(default_factory=list)
    cloud_faults: list[ApiFault] = field(default_factory=list)
    memory: list[int] = field(default_factory=list)  # The lasting worker's memory in bytes at each operation's start.


class PlanRunner:
    def __init__(
        self, chaos: ChaosLab, operators: Operators, settling: Settling, operations: asyncio.TaskGroup, faults: FaultLog
    ) -> None:
        self._settling = settling
        self.faults = faults
        self.in_flight: set[asyncio.Task[None]] = set()
        self._chaos = chaos
        self._operators = operators
        self._operations = operations
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._kills: dict[KillTarget, asyncio.Task[None]] = {}

    async def run_steps(self, steps: list[ChaosStep]) -> None:
        """Return when the last fault is over. Operations may still be running."""
        async with asyncio.TaskGroup() as fault_tasks:
            for step in steps:
                if isinstance(step, PlannedOperation):
                    await self._begin(step)
                    continue
                if isinstance(step, LoseDatabase):  # No operation starts during the loss, so none is miscounted.
                    await lose_database(self._chaos, step.down_for, self._settling.remember_outcomes)
                if isinstance(step, KillProcess) and step.target in self._kills:
                    await self._kills[step.target]  # Otherwise the kills would pile up after the last operation.
                task = fault_tasks.create_task(self._inject(step))
                if isinstance(step, KillProcess):
                    self._kills[step.target] = task
        for emulator in self._chaos.clouds.emulators.values():
            emulator.clear_faults()
        self._chaos.clouds.bmcs.clear_faults()

    async def _begin(self, operation: PlannedOperation) -> None:
        await self._slots.acquire()
        if restarting := self._kills.get(KillTarget.API_SERVER):
            # A new operation would only be refused. Those that are already running still meet the outage.
            await restarting
        if not (worker := self._chaos.lasting_worker.child).running:
            raise worker.exit_error()
        self.faults.memory.append(psutil.Process(worker.pid).memory_info().rss)
        task = self._operations.create_task(self._operators.perform(operation), name=f"operation {operation.number}")
        self.in_flight.add(task)
        task.add_done_callback(self.in_flight.discard)
        self._operations.create_task(self._free_slot(task))
        await asyncio.sleep(_PAUSE_SECONDS)

    async def _free_slot(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task], timeout=_SLOT_SECONDS)
        self._slots.release()

    async def _inject(self, step: ChaosStep) -> None:
        chaos, faults = self._chaos, self.faults
        match step:
            case KillProcess(target, down_for):
                await chaos.kill(target, down_for)
                faults.kills[target] += 1
            case FreezeWorker(seconds, lasting):
                worker = chaos.lasting_worker if lasting else chaos.kill_targets[KillTarget.WORKER]
                faults.thaws.append(await worker.freeze(seconds))
            case CutConnections():
                async with chaos.relay.cut():
                    chaos.journal.note("cut the API server's connections")
                faults.cuts += 1
            case InjectCloudFault(cloud, kind, calls):
                match = any_call if kind is ApiFaultKind.THROTTLE else any_write
                server = chaos.clouds.emulators[cloud] if cloud else chaos.clouds.bmcs
                faults.cloud_faults.append(server.inject_fault(kind, match, times=calls))
                chaos.journal.note(f"{cloud or 'the BMCs'} will {kind} {calls} calls")
            case LoseDatabase():
                faults.recoveries.append(await run_recover(chaos))
                await self._operators.repeat_alerts()
            case ScaleWorkload(replicas):
                await scale_burst(chaos, replicas)
                chaos.journal.note(f"{scenario.AUTOSCALED} wants {replicas} pods")
