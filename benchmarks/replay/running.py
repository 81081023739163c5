"""One side's replay, in a lab of its own, from the empty fleet to the verdict."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.replay.floor import Floor
from benchmarks.replay.judge import touches_in, why_not_handled, wrong_actions
from benchmarks.replay.player import Player, Sample
from benchmarks.replay.scene import GROUP, NAMESPACE, POD_START, Scene
from benchmarks.replay.side import Side
from benchmarks.replay.trace import Fault
from drover.lab.cluster import Cluster
from drover.lab.invariants.checker import Checker, checking
from drover.lab.outage import measuring_outages
from drover.lab.running import Options, running_lab
from drover.lab.waiting import WAIT_SECONDS, until
from drover.model.common.enums import Cloud

_BOOT_SECONDS = 0.2
_FEWER_HEARTBEATS = 5  # no machine of the replay falls silent, and the cores are better spent on the repairs
_TIDYING_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class Outcome:
    side: str
    unhandled: dict[Fault, str]
    wrong: list[str]
    violations: list[str]
    is_whole: bool  # all the work runs again
    struck_work: int
    chores: Counter[str]
    deeds: Counter[str]  # of the cloud
    outage_by_gpu: float
    samples: list[Sample]
    seconds: float
    load: float

    @property
    def peak_disrupted(self) -> int:
        return max(each.peak_disrupted for each in self.samples)

    @property
    def peak_cordoned(self) -> int:
        return max(each.peak_cordoned for each in self.samples)


async def replay(faults: Sequence[Fault], scene: Scene, answering: type[Side], folder: Path) -> Outcome:
    options = Options(
        nodes=0,
        more_nodes=scene.nodes * _FEWER_HEARTBEATS,
        pod_start=POD_START,
        worker=False,
        server=answering.needs_server,
    )
    async with AsyncExitStack() as stack:
        lab = await stack.enter_async_context(running_lab(folder, options))
        kube = await stack.enter_async_context(lab.admin())
        assert lab.sky
        lab.sky.emulators[Cloud.AWS].model.conditions.boot_seconds = _BOOT_SECONDS
        # The trace's fleet mends its machines, so the pool may not grow to replace one.
        await lab.sky.add_group(Cloud.AWS, scene.nodes, GROUP, maxNodes=scene.nodes, budget=scene.budget)
        await _put_to_work(Cluster(kube, NAMESPACE), scene)
        checker = await stack.enter_async_context(checking(kube, lab.folder.audit_log, lab.sky.ledger))
        floor = Floor(checker, await stack.enter_async_context(measuring_outages(kube, NAMESPACE)))
        side = answering(lab, scene, floor)
        await stack.enter_async_context(side.on_duty())
        player, began = Player(kube, floor, side, scene.lag), time.monotonic()
        await player.play(faults)
        seconds, load = time.monotonic() - began, os.getloadavg()[1]
        violations = await _violations(checker)
        floor.catch_up()
        ledger = lab.sky.ledger()
        verdicts = {each.fault: why_not_handled(each, floor.sightings[each.fault.node]) for each in player.played}
        touches = touches_in(checker.writes(), ledger, floor.node_of_pod)
        return Outcome(
            side=side.name,
            unhandled={fault: why for fault, why in verdicts.items() if why},
            wrong=wrong_actions(player.played, floor.sightings, touches),
            violations=violations,
            is_whole=floor.is_whole(),
            struck_work=player.struck_work,
            chores=side.chores,
            deeds=Counter(entry.deed.value for entry in ledger),
            outage_by_gpu=floor.outage_by_gpu,
            samples=player.samples,
            seconds=seconds,
            load=load,
        )


async def _put_to_work(cluster: Cluster, scene: Scene) -> None:
    await cluster.add_namespace(NAMESPACE)
    await cluster.create(*scene.work())

    async def all_ready() -> bool:
        await asyncio.sleep(scene.nodes / 200)  # these lists are not cheap
        jobs = await cluster.kube.items(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs")
        budgets = await cluster.kube.items(f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets")
        ready = [each["status"].get("ready", 0) for each in jobs] + [it["status"]["currentHealthy"] for it in budgets]
        return sum(ready) == scene.nodes - scene.spare

    await until(all_ready, "the work to be ready", WAIT_SECONDS + scene.nodes / 2)


async def _violations(checker: Checker) -> list[str]:
    """The last node is back a moment before the last operation has tidied up."""
    deadline = time.monotonic() + _TIDYING_SECONDS
    while (left := await checker.leftovers()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return [str(each) for each in (*await checker.violations(), *left)]
