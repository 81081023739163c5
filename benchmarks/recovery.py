"""Measures how soon another worker continues a drain whose worker was killed or asked to stop."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from statistics import median

from benchmarks.harness import NODE, BenchmarkLab, require
from benchmarks.report import BenchmarkRow, format_timings
from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.access import until_worker_ready
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.manifests import workloads
from drover.lab.waiting import until

_TARGET = 10
_HAND_OVER_TARGET = 2
# The pods are ready at once, so only the benchmark's never-ready annotation decides when a replacement is ready.
_WORK = (
    workloads.deployment("llm", annotations={lab_marks.START_SECONDS: "0"}),
    workloads.pdb("llm", minAvailable=1),
)


async def measure(bench: BenchmarkLab, repeats: int) -> list[BenchmarkRow]:
    progress, ready = zip(*[await _kill_and_replace(bench) for _ in range(repeats)], strict=True)
    stopped = [await _hand_over(bench, signal.SIGTERM) for _ in range(repeats)]
    killed = [await _hand_over(bench, signal.SIGKILL) for _ in range(repeats)]
    return [
        BenchmarkRow(
            "After SIGKILL: a new worker's\nstart to its first eviction",
            f"at most {_TARGET} s",
            format_timings(progress),
            [f"its start to polling for work: {format_timings(ready)}", "kubectl drain: nothing takes over"],
            met=median(progress) <= _TARGET,
        ),
        BenchmarkRow(
            "From SIGTERM to the other\nworker's first eviction",
            f"at most {_HAND_OVER_TARGET} s",
            format_timings(stopped),
            [f"from SIGKILL: {format_timings(killed)}"],
            met=median(stopped) <= _HAND_OVER_TARGET,
        ),
    ]


async def _kill_and_replace(bench: BenchmarkLab) -> tuple[float, float]:
    async with _waiting_drain(bench) as (unblock, evicted_at):
        await bench.worker.kill()
        started = time.perf_counter()
        bench.worker = await bench.lab.start_worker(wait=False)
        await unblock()
        await until_worker_ready(bench.worker)
        ready = time.perf_counter() - started
    return evicted_at[0] - started, ready


async def _hand_over(bench: BenchmarkLab, stop: signal.Signals) -> float:
    async with _waiting_drain(bench) as (unblock, evicted_at):
        leaving, bench.worker = bench.worker, await bench.lab.start_worker()
        started = time.perf_counter()
        os.kill(leaving.pid, stop)
        await unblock()
        await leaving.wait()
    return evicted_at[0] - started


@asynccontextmanager
async def _waiting_drain(bench: BenchmarkLab) -> AsyncIterator[tuple[Callable[[], Awaitable[None]], list[float]]]:
    """Start a drain whose replacement pod stays unready until the caller unblocks it.

    This makes sure that the next worker is the one that evicts the old pod.
    """
    async with bench.with_workloads(*_WORK) as cluster:
        [old] = await cluster.pods_on(NODE)
        evicted_at: list[float] = []

        def changed(pod: Json, deleted: bool) -> None:
            if objects.uid(pod) == objects.uid(old) and (deleted or objects.terminating(pod)):
                evicted_at.append(time.perf_counter())

        def replaced() -> bool:
            return any(objects.node_of(pod) not in ("", NODE) for pod in pods.items.values())

        async def unblock() -> None:
            await pods.catch_up()
            require(not evicted_at, "The old pod was evicted before its worker was stopped.")
            await _hold_replacements(cluster, False)

        pods = Mirror(bench.kube, f"/api/v1/namespaces/{cluster.namespace}/pods", changed)
        await _hold_replacements(cluster, True)
        async with mirroring(pods), asyncio.TaskGroup() as tasks:
            tasks.create_task(bench.drover("drain", NODE))
            await until(replaced, "the replacement to be bound")
            yield unblock, evicted_at
            await until(lambda: evicted_at, "the new worker to evict the old pod")
        await bench.require_drained(cluster, *_WORK)


async def _hold_replacements(cluster: LabCluster, held: bool) -> None:
    patch = {"metadata": {"annotations": {lab_marks.NEVER_READY: "true" if held else None}}}
    for name in map(objects.name, await cluster.kube.items("/api/v1/nodes")):
        if name != NODE:
            await cluster.kube.patch(f"/api/v1/nodes/{name}", patch)
