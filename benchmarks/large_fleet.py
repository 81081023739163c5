"""Measures one node's drain, and the worker's memory, in a fleet of 5,000 nodes and in a fleet of 50.

Each fleet has its own lab. With the lab's etcd 3.4, the API server scans all 25,000 pods to list one node's pods, for a
graceful drain and for kubectl alike. An eviction is planned from the server's cache instead.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from statistics import median
from uuid import uuid4

from benchmarks.fleet_setup import PODS_PER_NODE, populate_fleet
from benchmarks.harness import NO_SWEEPS, NODE, POD_START, BenchmarkLab, require, scratch_lab, with_worker
from benchmarks.report import BenchmarkRow, format_timings
from benchmarks.resource_usage import peak_megabytes
from drover.lab import lab_marks
from drover.lab.kube.cluster import NODES, LabCluster
from drover.lab.manifests import workloads
from drover.lab.runtime.running import LabOptions

_SMALL, _LARGE = 50, 5000
_MAX_RATIO, _MEGABYTES = 1.5, 500
_SPARE = ("gpu-1", "gpu-2", "gpu-3")
# Only four nodes have this label, so the planner and the scheduler must look at every node to find them.
_ELIGIBLE = "example.com/open"
_WORK = [
    workloads.deployment(
        f"server-{number}",
        annotations={lab_marks.START_SECONDS: str(POD_START)},
        pod_spec={"nodeSelector": {_ELIGIBLE: "yes"}},
    )
    for number in range(PODS_PER_NODE)
]
_METHODS = ("graceful", "evict", "kubectl")


@dataclass(frozen=True)
class _Figures:
    seconds: dict[str, list[float]]  # The keys are those of `_METHODS`.
    megabytes: float


async def measure(repeats: int, nodes: int = _LARGE) -> AsyncIterator[BenchmarkRow]:
    small, large = await _measure_fleet(_SMALL, repeats), await _measure_fleet(nodes, repeats)
    on_large, on_small = (format_timings(fleet.seconds["kubectl"]) for fleet in (large, small))
    kubectl = f"kubectl drain: {on_large}, and {on_small} on {_SMALL}"
    for policy in _METHODS[:2]:
        ratio = median(large.seconds[policy]) / median(small.seconds[policy])
        yield BenchmarkRow(
            f"One node's drain on {nodes:,} nodes, --policy {policy}",
            f"at most {_MAX_RATIO} times as long as on {_SMALL}",
            f"{format_timings(large.seconds[policy])}, {ratio:.2f} times",
            [f"on {_SMALL} nodes: {format_timings(small.seconds[policy])}", kubectl],
            met=ratio <= _MAX_RATIO,
        )
    yield BenchmarkRow(
        f"The worker's peak memory at {nodes:,} nodes and {nodes * PODS_PER_NODE:,} pods, after those drains",
        f"under {_MEGABYTES} MB",
        f"{large.megabytes:.0f} MB",
        [f"at {_SMALL} nodes: {small.megabytes:.0f} MB"],
        met=large.megabytes < _MEGABYTES,
    )


async def _measure_fleet(nodes: int, repeats: int) -> _Figures:
    """Measure on a fleet of `nodes` nodes, not counting the drained node and the spare nodes."""
    async with scratch_lab(LabOptions(more_nodes=nodes, pod_start=0, audit=False)) as (lab, kube):
        await populate_fleet(lab, LabCluster(kube), nodes)
        async with with_worker(lab, kube, NO_SWEEPS) as bench:
            await _label_eligible(bench, NODE)
            # A worker's first drain is slower because of one-time loading, so it does not count.
            await _drain(bench, "graceful")
            seconds = defaultdict(list)
            for method in _METHODS * repeats:
                seconds[method].append(await _drain(bench, method))
            return _Figures(seconds, peak_megabytes(bench.worker.pid))


async def _drain(bench: BenchmarkLab, method: str) -> float:
    cluster = LabCluster(bench.kube, f"bench-{uuid4().hex[:8]}")
    await cluster.add_namespace(cluster.namespace)
    created = await cluster.apply(*_WORK)
    require(len(await cluster.pods_on(NODE)) == len(_WORK), f"Not all the work was on {NODE} to begin with.")
    await _label_eligible(bench, *_SPARE)
    run = await (
        bench.kubectl("drain", NODE) if method == "kubectl" else bench.drover("drain", NODE, f"--policy={method}")
    )
    await bench.require_drained(cluster, *_WORK)
    await cluster.clear(*created)
    await _label_eligible(bench, *_SPARE, value=None)
    await (bench.kubectl("uncordon", NODE) if method == "kubectl" else bench.drover("resume", NODE))
    return run.seconds


async def _label_eligible(bench: BenchmarkLab, *names: str, value: str | None = "yes") -> None:
    patch = {"metadata": {"labels": {_ELIGIBLE: value}}}
    await asyncio.gather(*(bench.kube.patch(f"{NODES}/{name}", patch) for name in names))
