"""One side's replay, in a lab of its own, from the empty fleet to the verdict."""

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
_FEWER_HEARTBEATS = 5  # no machine of the replay falls silent, and the cores are better spent on the repairs
_TIDYING_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class ReplayResult:
    side: str
    unhandled: dict[TraceFault, str]
    wrong: list[str]
    violations: list[str]
    all_workloads_ready: bool  # all the work runs again
    faults_on_busy_nodes: int
    manual_commands: Counter[str]
    cloud_actions: Counter[str]  # of the cloud
    outage_by_gpu: float
    samples: list[ReplaySample]
    seconds: float
    load: float

    @property
    def peak_disrupted(self) -> int:
        return max(each.peak_disrupted for each in self.samples)

    @property
    def peak_cordoned(self) -> int:
        return max(each.peak_cordoned for each in self.samples)


async def replay(
    faults: Sequence[TraceFault], scene: ReplayScenario, answering: type[FaultResponder], folder: Path
) -> ReplayResult:
    options = LabOptions(
        nodes=0,
        more_nodes=scene.nodes * _FEWER_HEARTBEATS,
        pod_start=POD_START,
        worker=False,
        server=answering.needs_server,
    )
    async with AsyncExitStack() as stack:
        lab = await stack.enter_async_context(running_lab(folder, options))
        kube = await stack.enter_async_context(lab.admin())
        assert lab.clouds
        lab.clouds.emulators[Cloud.AWS].model.conditions.boot_seconds = _BOOT_SECONDS
        # The trace's fleet mends its machines, so the pool may not grow to replace one.
        await lab.clouds.add_group(Cloud.AWS, scene.nodes, GROUP, maxNodes=scene.nodes, budget=scene.budget)
        await _put_to_work(LabCluster(kube, NAMESPACE), scene)
        checker = await stack.enter_async_context(checking_invariants(kube, lab.folder.audit_log, lab.clouds.ledger))
        floor = FleetObserver(checker, await stack.enter_async_context(measuring_outages(kube, NAMESPACE)))
        side = answering(lab, scene, floor)
        await stack.enter_async_context(side.running())
        player, began = TracePlayer(kube, floor, side, scene.lag), time.monotonic()
        await player.play(faults)
        seconds, load = time.monotonic() - began, os.getloadavg()[1]
        violations = await _violations(checker)
        floor.catch_up()
        ledger = lab.clouds.ledger()
        verdicts = {each.fault: why_not_handled(each, floor.node_states[each.fault.node]) for each in player.played}
        touches = disruptive_actions(checker.writes(), ledger, floor.node_of_pod)
        return ReplayResult(
            side=side.name,
            unhandled={fault: why for fault, why in verdicts.items() if why},
            wrong=wrong_actions(player.played, floor.node_states, touches),
            violations=violations,
            all_workloads_ready=floor.all_workloads_ready(),
            faults_on_busy_nodes=player.faults_on_busy_nodes,
            manual_commands=side.manual_commands,
            cloud_actions=Counter(entry.deed.value for entry in ledger),
            outage_by_gpu=floor.outage_by_gpu,
            samples=player.samples,
            seconds=seconds,
            load=load,
        )


async def _put_to_work(cluster: LabCluster, scene: ReplayScenario) -> None:
    await cluster.add_namespace(NAMESPACE)
    await cluster.create(*scene.work())

    async def all_ready() -> bool:
        await asyncio.sleep(scene.nodes / 200)  # these lists are not cheap
        jobs = await cluster.kube.items(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs")
        budgets = await cluster.kube.items(f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets")
        ready = [each["status"].get("ready", 0) for each in jobs] + [it["status"]["currentHealthy"] for it in budgets]
        return sum(ready) == scene.nodes - scene.spare

    await until(all_ready, "the work to be ready", WAIT_SECONDS + scene.nodes / 2)


async def _violations(checker: InvariantChecker) -> list[str]:
    """The last node is back a moment before the last operation has tidied up."""
    deadline = time.monotonic() + _TIDYING_SECONDS
    while (left := await checker.leftovers()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return [str(each) for each in (*await checker.violations(), *left)]
