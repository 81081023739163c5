"""Measures `--policy evict` on a whole group, compared with a bare eviction loop. Each run has its own lab."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from statistics import median

from benchmarks.fleet_setup import PODS_PER_NODE, start_workloads
from benchmarks.harness import BUDGET_LIFTED, NO_SWEEPS, BenchmarkLab, require, running_benchmark_lab
from benchmarks.report import BenchmarkRow, format_timings
from benchmarks.resource_usage import format_cpu_time, measuring_cpu_time, peak_megabytes
from drover.kube.client import Json, KubeClient
from drover.kube.kinds import PODS
from drover.lab.access import Lab
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES, LabCluster
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.runtime.running import LabOptions
from drover.model.common import marks

_NODES = 1000
_MAX_RATIO = 3
_CONCURRENCY = 32
_TIMEOUT_SECONDS = 600

Contender = Callable[[BenchmarkLab, list[str]], Awaitable[float]]


@dataclass(frozen=True)
class _Run:
    seconds: float
    evictions: Counter[str]  # The number of eviction calls for each pod.
    used: dict[str, float]
    megabytes: float


async def measure(repeats: int, nodes: int = _NODES) -> AsyncIterator[BenchmarkRow]:
    runs = [(await _drain_fleet(nodes, _drover), await _drain_fleet(nodes, _bare_loop)) for _ in range(repeats)]
    drover, bare = [run.seconds for run, _ in runs], [run.seconds for _, run in runs]
    ratio, (last, last_bare) = median(drover) / median(bare), runs[-1]
    yield BenchmarkRow(
        f"--policy evict, {nodes:,} nodes of {PODS_PER_NODE} pods",
        f"at most {_MAX_RATIO} times a bare loop",
        f"{format_timings(drover)}, {ratio:.1f} times; worker {last.megabytes:.0f} MB; "
        f"processor time: {format_cpu_time(last.used)}",
        [
            f"bare loop, {_CONCURRENCY} nodes at once: {format_timings(bare)}; "
            f"processor time: {format_cpu_time(last_bare.used)}"
        ],
        met=ratio <= _MAX_RATIO,
    )
    pods, calls = nodes * PODS_PER_NODE, max(run.evictions.total() for run, _ in runs)
    yield BenchmarkRow(
        "Eviction calls of that drain, by the audit log",
        "one a pod",
        f"{calls:,} for {pods:,} pods",
        [f"bare loop: {last_bare.evictions.total():,}"],
        met=calls == pods and all(len(run.evictions) == pods for run, _ in runs),
    )


async def _drain_fleet(nodes: int, contender: Contender) -> _Run:
    """Drain a new fleet. Nothing replaces the pods, so the controllers' work does not inflate either time."""
    async with running_benchmark_lab(LabOptions(nodes=nodes, pod_start=0), NO_SWEEPS | BUDGET_LIFTED) as bench:
        names = [objects.name(node) for node in await bench.kube.items(NODES)]
        await start_workloads(LabCluster(bench.kube), names)
        require(
            len(await bench.kube.items(PODS.path())) == nodes * PODS_PER_NODE, "Not every pod was there to begin with."
        )
        if contender is _bare_loop:
            await bench.worker.kill()
        with measuring_cpu_time() as used:
            seconds = await contender(bench, names)
        require(not await bench.kube.items(PODS.path()), "Pods were left.")
        require(
            all(node["spec"].get("unschedulable") for node in await bench.kube.items(NODES)), "A node was not cordoned."
        )
        megabytes = peak_megabytes(bench.worker.pid) if bench.worker.running else 0
        return _Run(seconds, _evictions(bench.lab), used, megabytes)


async def _drover(bench: BenchmarkLab, _: list[str]) -> float:
    return (await bench.drover("drain", f"--selector={marks.GROUP}", "--policy=evict")).seconds


async def _bare_loop(bench: BenchmarkLab, names: list[str]) -> float:
    """Time the lower bound, using the worker's credentials and one watch to see the pods go.

    The lists come from the API server's cache. With the lab's old etcd, an uncached list would scan every pod.
    """
    remaining, gone = iter(names), defaultdict[str, asyncio.Event](asyncio.Event)

    def changed(pod: Json, deleted: bool) -> None:
        if deleted:
            gone[objects.uid(pod)].set()

    async def evict(kube: KubeClient, pod: Json) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": objects.name(pod)}}
        await kube.create(f"{PODS.path(pod['metadata']['namespace'], objects.name(pod))}/eviction", eviction)
        await gone[objects.uid(pod)].wait()

    async def drain_remaining(kube: KubeClient) -> None:
        for name in remaining:
            await kube.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
            pods = await kube.items(PODS.path(), fieldSelector=f"spec.nodeName={name}", resourceVersion="0")
            await asyncio.gather(*(evict(kube, pod) for pod in pods))

    async with (
        KubeClient.from_kubeconfig(str(bench.lab.folder.worker_kubeconfig)) as kube,
        mirroring(Mirror(kube, PODS.path(), changed)),
        asyncio.timeout(_TIMEOUT_SECONDS),
    ):
        started = time.perf_counter()
        await asyncio.gather(*(drain_remaining(kube) for _ in range(_CONCURRENCY)))
        return time.perf_counter() - started


def _evictions(lab: Lab) -> Counter[str]:
    with lab.folder.audit_log.open("rb") as log:
        calls = [json.loads(line)["objectRef"] for line in log if b"/eviction" in line]
    return Counter(f"{call['namespace']}/{call['name']}" for call in calls if call.get("subresource") == "eviction")
