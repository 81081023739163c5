"""Runs one seed, from an empty folder to its result."""

import asyncio
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path

from pydantic_core import to_json

from benchmarks.chaos import findings
from benchmarks.chaos.chaos_lab import ChaosLab, running_chaos_lab
from benchmarks.chaos.chosen_moves import evictions_of_chosen_pods
from benchmarks.chaos.findings import KnownLimit
from benchmarks.chaos.operators import Operators
from benchmarks.chaos.outcomes import LOST
from benchmarks.chaos.plan import TIMEOUT_SECONDS, ChaosStep, KillTarget
from benchmarks.chaos.plan_runner import FaultLog, PlanRunner
from benchmarks.chaos.settling import Settling, build_fleet
from drover.lab.folder import LabFolder
from drover.lab.invariants.eviction_rules import is_refused_by_drover
from drover.lab.kube import objects
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import AUTOSCALE, BY_MEMO, DELETE_GROUP, HEALTH_SWEEP

# Their schedule or their own loop starts these again. Only a trial's clean-up deletes a group.
_STARTED_AGAIN = (HEALTH_SWEEP, AUTOSCALE, DELETE_GROUP)


@dataclass
class ChaosResult:
    logs: Path
    findings: list[str] = field(default_factory=list)
    known_limits: list[tuple[KnownLimit, str]] = field(default_factory=list)
    planned: Counter[tuple[str, str]] = field(default_factory=Counter)  # Counted by kind and outcome.
    # The other workflows, counted by type and outcome.
    others: Counter[tuple[str, str]] = field(default_factory=Counter)
    actions: Counter[str] = field(default_factory=Counter)
    faults: FaultLog = field(default_factory=FaultLog)
    seconds: float = 0


async def run_plan(steps: list[ChaosStep], directory: Path) -> ChaosResult:
    began = time.monotonic()
    async with running_chaos_lab(LabFolder.under(directory)) as chaos:
        run = ChaosRun(chaos)
        try:
            await build_fleet(chaos, run.operators)
            await run.play(steps)
            if run.result.findings:
                await _save_histories(chaos)
        except* DroverError as errors:
            run.result.findings.append(f"the run could not go on: {_first(errors)}")
        finally:
            _save_changes(chaos)
    run.result.seconds = time.monotonic() - began
    return run.result


class ChaosRun:
    def __init__(self, chaos: ChaosLab) -> None:
        self.operators = Operators(chaos)
        self.settling = Settling(chaos, self.operators)
        self.result = ChaosResult(chaos.journal.folder)
        self._chaos = chaos

    async def play(self, steps: list[ChaosStep]) -> None:
        async with asyncio.TaskGroup() as operations:
            runner = PlanRunner(self._chaos, self.operators, self.settling, operations, self.result.faults)
            await runner.run_steps(steps)
            self.result.findings += await self.settling.findings(runner.in_flight)
            for task in runner.in_flight:
                task.cancel()
        await self._judge_writes()
        await self._judge_outcomes()
        self._judge_processes()

    async def _judge_writes(self) -> None:
        checker, result = self._chaos.checker, self.result
        for violation in await checker.violations():
            if limit := findings.known_limit(violation, result.faults.thaws):
                result.known_limits.append((limit, str(violation)))
            else:
                result.findings.append(str(violation))
        writes = [write for write in checker.writes() if write.took_effect]
        result.actions.update({"Kubernetes writes": len(writes), "evictions": sum(write.evicts for write in writes)})
        chosen = evictions_of_chosen_pods(checker.changes, writes)
        result.actions.update({f"evictions by {workflow}": count for workflow, count in chosen.items()})
        refused = filter(is_refused_by_drover, checker.evictions_by_others())
        result.actions["other tools' evictions delayed"] = sum(eviction.status == 429 for eviction in refused)
        result.actions.update(f"machine {entry.deed}" for entry in self._chaos.clouds.ledger() if entry.machine)

    async def _judge_outcomes(self) -> None:
        result, planned = self.result, self.operators.started
        written = to_json([write.body for write in self._chaos.checker.writes() if write.took_effect]).decode()
        endings = await self.settling.workflow_outcomes()
        # Temporal's workflow list lags.
        result.planned.update((kind, LOST) for name, kind in planned.items() if name not in endings)
        for name, (run, outcome) in endings.items():
            counts = result.planned if name in planned else result.others
            counts[planned.get(name, run.workflow_type), outcome.code] += 1
            # Drover sets this memo on the workflows that it starts. The simulated operators do not.
            by_a_person = not (run.parent_id or await run.memo_value(BY_MEMO, ""))
            asks_again = by_a_person or run.workflow_type in _STARTED_AGAIN
            harmless = asks_again and (run.raw_info.first_run_id or run.run_id) not in written
            overdue = bool(run.close_time and run.close_time - run.start_time >= timedelta(seconds=TIMEOUT_SECONDS))
            result.findings += findings.unexplained_failures(name, outcome, may_give_up=harmless or overdue)
        for kind, name, outcome in self.operators.answers:
            result.planned[kind, outcome.code] += 1
            result.findings += findings.unexplained_failures(name, outcome, may_give_up=True)

    def _judge_processes(self) -> None:
        chaos, result = self._chaos, self.result
        result.findings += findings.memory_growth(result.faults.memory)
        for log in sorted(result.logs.glob("*.log")):
            if KillTarget.WORKER in log.name or KillTarget.RECEIVER in log.name:
                lines = log.read_text(errors="replace").splitlines()
                result.findings += dict.fromkeys(findings.unexpected_tracebacks(log.name, lines, result.faults.thaws))
        dead = [process.name for process in (*chaos.kill_targets.values(), chaos.lasting_worker) if process.has_crashed]
        dead += [process.name for process in chaos.other_servers if not process.running]
        result.findings += (f"{name} died by itself" for name in dead)


def _save_changes(chaos: ChaosLab) -> None:
    changes = sorted(chaos.checker.changes, key=lambda change: objects.version(change.item))
    for name, entries in (("changes", map(vars, changes)), ("ledger", map(asdict, chaos.clouds.ledger()))):
        (chaos.journal.folder / f"{name}.jsonl").write_bytes(b"".join(to_json(entry) + b"\n" for entry in entries))


async def _save_histories(chaos: ChaosLab) -> None:
    folder = chaos.journal.folder / "histories"
    folder.mkdir()
    async for history in chaos.temporal.list_workflows().map_histories():
        name = f"{history.workflow_id.replace('/', '_')[:150]}.{history.run_id[:13]}.json"
        (folder / name).write_text(history.to_json())


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
