"""Runs one responder's replay in its own lab, from an empty fleet to the result."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.replay.evaluation import disruptive_actions, why_not_handled, wrong_actions
from benchmarks.replay.observer import FleetObserver
from benchmarks.replay.player import ReplaySample, TracePlayer
from benchmarks.replay.responder import FaultResponder
from benchmarks.replay.scenario import GROUP, NAMESPACE, POD_START, ReplayScenario
from benchmarks.replay.trace import TraceFault
from drover.lab.invariants.checker import InvariantChecker, checking_invariants
from drover.lab.kube.cluster import LabCluster
from drover.lab.measuring.outage import measuring_outages
from drover.lab.runtime.running import LabOptions, running_lab
from drover.lab.waiting import WAIT_SECONDS, until
from drover.model.common.enums import Cloud

_BOOT_SECONDS = 0.2
_FEWER_HEARTBEATS = 5  # No machine in the replay goes silent, so the CPU is better spent on repairs than on heartbeats.
_CLEANUP_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class ReplayResult:
    side: str  # The name of the responder.
    unhandled: dict[TraceFault, str]
    wrong: list[str]
    violations: list[str]
    all_workloads_ready: bool
    faults_on_busy_nodes: int
    manual_commands: Counter[str]
    cloud_actions: Counter[str]
    outage_by_gpu: float
    samples: list[ReplaySample]
    seconds: float
    load: float

    @property
    def peak_disrupted(self) -> int:
        return max(sample.peak_disrupted for sample in self.samples)

    @property
    def peak_cordoned(self) -> int:
        return max(sample.peak_cordoned for sample in self.samples)


async def replay(
    faults: Sequence[TraceFault], scenario: ReplayScenario, responder_type: type[FaultResponder], folder: Path
) -> ReplayResult:
    options = LabOptions(
        nodes=0,
        more_nodes=scenario.nodes * _FEWER_HEARTBEATS,
        pod_start=POD_START,
        worker=False,
        server=responder_type.needs_server,
    )
    async with AsyncExitStack() as stack:
        lab = await stack.enter_async_context(running_lab(folder, options))
        kube = await stack.enter_async_context(lab.admin())
        assert lab.clouds
        lab.clouds.emulators[Cloud.AWS].model.conditions.boot_seconds = _BOOT_SECONDS
        # In the trace, machines are repaired, so the pool may not grow to replace one.
        await lab.clouds.add_group(Cloud.AWS, scenario.nodes, GROUP, maxNodes=scenario.nodes, budget=scenario.budget)
        await _start_workloads(LabCluster(kube, NAMESPACE), scenario)
        checker = await stack.enter_async_context(checking_invariants(kube, lab.folder.audit_log, lab.clouds.ledger))
        observer = FleetObserver(checker, await stack.enter_async_context(measuring_outages(kube, NAMESPACE)))
        responder = responder_type(lab, scenario, observer)
        await stack.enter_async_context(responder.running())
        player, began = TracePlayer(kube, observer, responder, scenario.lag), time.monotonic()
        await player.play(faults)
        seconds, load = time.monotonic() - began, os.getloadavg()[1]
        violations = await _violations(checker)
        observer.catch_up()
        ledger = lab.clouds.ledger()
        reasons = {
            played.fault: why_not_handled(played, observer.node_states[played.fault.node]) for played in player.played
        }
        actions = disruptive_actions(checker.writes(), ledger, observer.node_of_pod)
        return ReplayResult(
            side=responder.name,
            unhandled={fault: why for fault, why in reasons.items() if why},
            wrong=wrong_actions(player.played, observer.node_states, actions),
            violations=violations,
            all_workloads_ready=observer.all_workloads_ready(),
            faults_on_busy_nodes=player.faults_on_busy_nodes,
            manual_commands=responder.manual_commands,
            cloud_actions=Counter(entry.deed.value for entry in ledger),
            outage_by_gpu=observer.outage_by_gpu,
            samples=player.samples,
            seconds=seconds,
            load=load,
        )


async def _start_workloads(cluster: LabCluster, scenario: ReplayScenario) -> None:
    await cluster.add_namespace(NAMESPACE)
    await cluster.create(*scenario.work())

    async def all_ready() -> bool:
        await asyncio.sleep(scenario.nodes / 200)  # These lists are expensive.
        jobs = await cluster.kube.items(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs")
        pdbs = await cluster.kube.items(f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets")
        ready = [job["status"].get("ready", 0) for job in jobs] + [pdb["status"]["currentHealthy"] for pdb in pdbs]
        return sum(ready) == scenario.nodes - scenario.spare

    await until(all_ready, "the work to be ready", WAIT_SECONDS + scenario.nodes / 2)


async def _violations(checker: InvariantChecker) -> list[str]:
    """Return the violations and leftovers, after giving the last operation a moment to clean up."""
    deadline = time.monotonic() + _CLEANUP_SECONDS
    while (left := await checker.leftovers()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return [str(violation) for violation in (*await checker.violations(), *left)]
