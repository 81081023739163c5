"""Measures what a drain costs workloads that cannot run twice: an 8-node job, and a pod with a large image."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from statistics import median
from uuid import uuid4

from benchmarks.harness import NODE, POD_START, BenchmarkLab, require
from benchmarks.report import BenchmarkRow, format_timings
from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES, LabCluster
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.manifests import nodes, workloads
from drover.lab.measuring.outage import measuring_outages
from drover.lab.waiting import until

_RANKS, _DRAINED, _GPUS = 8, 4, 64
_PULL = 20
# This policy favours kubectl: evictions cost no retry, and each rank waits only for the first back-off, of 10 s.
_IGNORE_DISRUPTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
IGNORES_EVICTIONS = {"podFailurePolicy": _IGNORE_DISRUPTIONS, "backoffLimitPerIndex": 0, "backoffLimit": 1000}


@dataclass
class _Stalls:
    """Counts and times a job's stalls. A job does no work unless all its ranks are Ready."""

    count: int = 0
    seconds: float = 0
    since: float | None = None
    began: bool = False

    def note(self, whole: bool) -> None:
        now = time.monotonic()
        if whole:
            self.seconds, self.since, self.began = self.seconds + now - (self.since or now), None, True
        elif self.began and self.since is None:
            self.count, self.since = self.count + 1, now


async def measure(bench: BenchmarkLab, repeats: int) -> AsyncIterator[BenchmarkRow]:
    yield await _job(bench, repeats)
    drover, kubectl = [], []
    for _ in range(repeats):
        drover.append(await _outage_with_pull(bench, by_drover=True))
        kubectl.append(await _outage_with_pull(bench, by_drover=False))
    share = median(drover) / median(kubectl)
    yield BenchmarkRow(
        f"A StatefulSet pod with a {_PULL} s image pull and a {POD_START} s start:\ntime offline",
        "at most a quarter of kubectl's",
        f"{format_timings(drover)}, {share:.0%}",
        [f"kubectl drain: {format_timings(kubectl)}"],
        met=share <= 1 / 4,
    )


async def _job(bench: BenchmarkLab, repeats: int) -> BenchmarkRow:
    await bench.worker.kill()
    bench.worker = await bench.lab.start_worker({"DROVER_BUDGET": f'{{"max_disrupted": {_DRAINED}}}'})
    drover = [await _drain_nodes(bench, "drover") for _ in range(repeats)]
    # These mostly wait out the Job controller's back-off, so they run side by side, each on a rack of its own.
    runs = await asyncio.gather(*(_drain_nodes(bench, method) for method in ("back to back", "in turn") * repeats))
    hasty, careful = runs[::2], runs[1::2]
    await bench.worker.kill()
    bench.worker = await bench.lab.start_worker()

    def lost(stalls: list[_Stalls]) -> float:
        return median(run.seconds for run in stalls) * _GPUS

    def describe(stalls: list[_Stalls]) -> str:
        times = "/".join(sorted({str(run.count) for run in stalls}))
        stalled = format_timings([run.seconds for run in stalls])
        return f"interruptions: {times}; {lost(stalls):.0f} GPU-seconds; stalled {stalled}"

    share = lost(drover) / min(lost(hasty), lost(careful))
    return BenchmarkRow(
        f"Draining {_DRAINED} nodes under one {_RANKS}-node job:\nGPU-time lost",
        "one interruption, and at most a third of the better baseline's",
        f"{describe(drover)}; {share:.0%}",
        [f"kubectl drain, back to back: {describe(hasty)}", f"each once the job is whole: {describe(careful)}"],
        met=share <= 1 / 3 and all(run.count == 1 for run in drover),
    )


async def _drain_nodes(bench: BenchmarkLab, method: str) -> _Stalls:
    stalls = _Stalls()
    async with _rack(bench) as (cluster, names):
        leaving, free = names[:_DRAINED], set(names[_RANKS:])

        def is_whole() -> bool:
            serving = [pod for pod in pods.items.values() if objects.is_ready(pod) and not objects.terminating(pod)]
            return len(serving) == _RANKS

        pods = Mirror(bench.kube, f"/api/v1/namespaces/{cluster.namespace}/pods", lambda *_: stalls.note(is_whole()))
        async with mirroring(pods):
            await cluster.set_cordons(free, True)
            manifest = workloads.indexed_job(
                "train", _RANKS, IGNORES_EVICTIONS, pod_spec={"nodeSelector": {"rack": cluster.namespace}}
            )
            [job] = await cluster.apply(manifest)
            await cluster.set_cordons(free, False)
            if method == "drover":
                await bench.drover("drain", *leaving)
            for node in leaving if method != "drover" else ():
                await bench.kubectl("drain", node)
                await pods.catch_up()
                if method == "in turn":
                    await until(is_whole, "the job to be whole")
            await until(is_whole, "the job to be whole")
            require(not {*leaving} & {*map(objects.node_of, pods.items.values())}, "A rank was left on its node.")
        require(not (await bench.kube.get(await cluster.path(job)))["status"].get("failed"), "The job lost a retry.")
        await cluster.clear(job)
    return stalls


@asynccontextmanager
async def _rack(bench: BenchmarkLab) -> AsyncIterator[tuple[LabCluster, list[str]]]:
    cluster = LabCluster(bench.kube, f"bench-{uuid4().hex[:8]}")
    await cluster.add_namespace(cluster.namespace)
    names = [f"{cluster.namespace}-{number}" for number in range(_RANKS + _DRAINED)]
    await cluster.add_nodes(*(nodes.node(name, labels={"rack": cluster.namespace}) for name in names))
    yield cluster, names
    added = await bench.kube.items(NODES, labelSelector=f"rack={cluster.namespace}")
    await asyncio.gather(*(bench.kube.delete(f"{NODES}/{objects.name(node)}", uid=objects.uid(node)) for node in added))


async def _outage_with_pull(bench: BenchmarkLab, *, by_drover: bool) -> float:
    image = f"model-{uuid4().hex[:8]}"
    work: tuple[Json, Json] = workloads.stateful_set("db", gpus=8, image=image), workloads.service("db")
    async with bench.with_workloads(*work) as cluster, measuring_outages(bench.kube, cluster.namespace) as meter:
        for node in await bench.kube.items(NODES):
            slow = {"metadata": {"annotations": {lab_marks.PULL_SECONDS: f"{image}={_PULL}"}}}
            await bench.kube.patch(f"{NODES}/{objects.name(node)}", slow)
        await (bench.drover if by_drover else bench.kubectl)("drain", NODE)
        await bench.require_drained(cluster, *work)
        seconds = await meter.seconds("db")
        require(not meter.is_down("db"), "The Service did not come back.")
        return seconds
