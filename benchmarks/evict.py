"""Measures `--policy evict` on a node with a hundred pods."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from statistics import median

from benchmarks.harness import NODE, BenchmarkLab, require
from benchmarks.report import BenchmarkRow, format_timings
from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES, LabCluster
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.manifests import workloads
from drover.lab.waiting import WAIT_SECONDS

_PODS = 100
_MIN_SPEEDUP = 8
_CONCURRENCY = 32
# No contender waits for the replacements, so they need not take long to start.
_WORK = workloads.deployment("batch", _PODS, gpus=0, annotations={lab_marks.START_SECONDS: "0"})

Contender = Callable[[BenchmarkLab, LabCluster], Awaitable[float]]


async def measure(bench: BenchmarkLab, repeats: int) -> list[BenchmarkRow]:
    runs = [[await _evict(bench, contender) for contender in (_drover, _kubectl, _bare_loop)] for _ in range(repeats)]
    drover, kubectl, floor = zip(*runs, strict=True)
    ratio = median(kubectl) / median(drover)
    return [
        BenchmarkRow(
            f"--policy evict, {_PODS} pods",
            f"{_MIN_SPEEDUP} times as fast\nas kubectl drain",
            f"{format_timings(drover)}\n{ratio:.1f} times as fast",
            [
                f"kubectl drain: {format_timings(kubectl)}",
                f"bare asyncio loop, no process start: {format_timings(floor)}",
            ],
            met=ratio >= _MIN_SPEEDUP,
        )
    ]


async def _evict(bench: BenchmarkLab, contender: Contender) -> float:
    async with bench.with_workloads(_WORK) as cluster:
        require(len(await cluster.pods_on(NODE)) == _PODS, f"Not all {_PODS} pods were on {NODE} to begin with.")
        seconds = await contender(bench, cluster)
        await bench.require_drained(cluster, _WORK)
        return seconds


async def _drover(bench: BenchmarkLab, _: LabCluster) -> float:
    return (await bench.drover("drain", NODE, "--policy=evict")).seconds


async def _kubectl(bench: BenchmarkLab, _: LabCluster) -> float:
    return (await bench.kubectl("drain", NODE)).seconds


async def _bare_loop(bench: BenchmarkLab, cluster: LabCluster) -> float:
    """Time the lower bound: cordon, evict and watch the pods go, with no Temporal, planning or checks."""
    path = f"/api/v1/namespaces/{cluster.namespace}/pods"
    slots, empty = asyncio.Semaphore(_CONCURRENCY), asyncio.Event()

    def changed(*_: object) -> None:
        if not pods.items:
            empty.set()

    async def evict(pod: Json) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": objects.name(pod)}}
        async with slots:
            await bench.kube.create(f"{path}/{objects.name(pod)}/eviction", eviction)

    pods = Mirror(bench.kube, path, changed, fieldSelector=f"spec.nodeName={NODE}")
    started = time.perf_counter()
    await bench.kube.patch(f"{NODES}/{NODE}", {"spec": {"unschedulable": True}})
    async with mirroring(pods), asyncio.timeout(WAIT_SECONDS):
        await asyncio.gather(*map(evict, list(pods.items.values())))
        await empty.wait()
        return time.perf_counter() - started
