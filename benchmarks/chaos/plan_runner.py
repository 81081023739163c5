"""Carries a plan out: operations side by side, and each fault when its turn comes."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

import psutil

from benchmarks.chaos import scenario
from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.database_loss import lose_database, run_recover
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

_AT_ONCE = 10
_ATTENDED_SECONDS = 6  # after which an operation goes on, and no longer keeps the next from starting
_PAUSE_SECONDS = 0.15


@dataclass
class FaultLog:
    """What really struck."""

    kills: Counter[str] = field(default_factory=Counter)
    thaws: list[float] = field(default_factory=list)
    cuts: int = 0
    recoveries: list[int] = field(default_factory=list)  # for each lost database, the marks that were taken over
    cloud_faults: list[ApiFault] = field(default_factory=list)
    memory: list[int] = field(default_factory=list)  # the lasting worker's, in bytes, at each operation's start


class PlanRunner:
    def __init__(
        self, stage: ChaosLab, people: Operators, calm: Settling, operations: asyncio.TaskGroup, havoc: FaultLog
    ) -> None:
        self._calm = calm
        self.havoc = havoc
        self.in_flight: set[asyncio.Task[None]] = set()
        self._stage = stage
        self._people = people
        self._operations = operations
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._striking: dict[KillTarget, asyncio.Task[None]] = {}

    async def run_steps(self, steps: list[ChaosStep]) -> None:
        """Returns when the last fault is over. Operations go on."""
        async with asyncio.TaskGroup() as faults:
            for step in steps:
                if isinstance(step, PlannedOperation):
                    await self._begin(step)
                    continue
                if isinstance(step, LoseDatabase):  # no operation starts meanwhile, so that none is miscounted
                    await lose_database(self._stage, step.down_for, self._calm.remember_outcomes)
                if isinstance(step, KillProcess) and step.target in self._striking:
                    await self._striking[step.target]  # or the kills would pile up after the last operation
                task = faults.create_task(self._strike(step))
                if isinstance(step, KillProcess):
                    self._striking[step.target] = task
        for emulator in self._stage.clouds.emulators.values():
            emulator.clear_faults()

    async def _begin(self, operation: PlannedOperation) -> None:
        await self._places.acquire()
        if restarting := self._striking.get(KillTarget.API_SERVER):
            await restarting  # or it would only be refused; those under way meet the outage
        if not (worker := self._stage.lasting_worker.child).running:
            raise worker.exit_error()
        self.havoc.memory.append(psutil.Process(worker.pid).memory_info().rss)
        task = self._operations.create_task(self._people.perform(operation), name=f"operation {operation.number}")
        self.in_flight.add(task)
        task.add_done_callback(self.in_flight.discard)
        self._operations.create_task(self._attend(task))
        await asyncio.sleep(_PAUSE_SECONDS)

    async def _attend(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task], timeout=_ATTENDED_SECONDS)
        self._places.release()

    async def _strike(self, step: ChaosStep) -> None:
        stage, havoc = self._stage, self.havoc
        match step:
            case KillProcess(target, down_for):
                await stage.kill(target, down_for)
                havoc.kills[target] += 1
            case FreezeWorker(seconds, lasting):
                worker = stage.lasting_worker if lasting else stage.kill_targets[KillTarget.WORKER]
                havoc.thaws.append(await worker.freeze(seconds))
            case CutConnections():
                async with stage.relay.cut():
                    stage.journal.note("cut the API server's connections")
                havoc.cuts += 1
            case InjectCloudFault(cloud, harm, calls):
                match = any_call if harm is ApiFaultKind.THROTTLE else any_write
                havoc.cloud_faults.append(stage.clouds.emulators[cloud].harm(harm, match, times=calls))
                stage.journal.note(f"{cloud} will {harm} {calls} calls")
            case LoseDatabase():
                havoc.recoveries.append(await run_recover(stage))
                await self._people.repeat_alerts()
            case ScaleWorkload(replicas):
                await stage.cluster.create(scenario.burst_deployment(replicas))
                stage.journal.note(f"{scenario.AUTOSCALED} wants {replicas} pods")
