"""Measures the console's fleet page and `drover nodes` on a large fleet, compared with kubectl, in a separate lab."""

import asyncio
import time
from collections.abc import AsyncIterator
from statistics import median

import aiohttp

from benchmarks.fleet_setup import PODS_PER_NODE, populate_fleet
from benchmarks.harness import NO_SWEEPS, BenchmarkLab, require, scratch_lab, with_worker
from benchmarks.report import BenchmarkRow, format_timings
from drover.lab.access import Lab
from drover.lab.kube.cluster import LabCluster
from drover.lab.runtime.running import LabOptions

_NODES = 1000
_PAGE_TARGET = 0.3
_RUNS_PER_REPEAT = 2
_PAUSE_SECONDS = 1.6  # This is longer than the server caches any read, so each page does its own reads.


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    options = LabOptions(nodes=0, more_nodes=_NODES, pod_start=0, server=True, audit=False)
    async with scratch_lab(options) as (lab, kube):
        await populate_fleet(lab, LabCluster(kube), _NODES)
        async with with_worker(lab, kube, NO_SWEEPS) as bench:
            await bench.drover("sweep")  # The sweep gives each Node its health conditions.
        pages = [await _page(lab) for _ in range(repeats * _RUNS_PER_REPEAT)]
        pairs = [(await _drover(bench), await _kubectl(bench)) for _ in range(1 + repeats * _RUNS_PER_REPEAT)]
    drover, kubectl = zip(*pairs[1:], strict=True)  # The first pair only fills kubectl's discovery cache.
    size, baselines = (
        f"{_NODES:,} nodes and {_NODES * PODS_PER_NODE:,} pods",
        [f"kubectl get nodes, then pods -A: {format_timings(kubectl)}"],
    )
    yield BenchmarkRow(
        f"The fleet page, at {size}",
        f"under {_PAGE_TARGET} s",
        format_timings(pages),
        baselines,
        median(pages) < _PAGE_TARGET,
    )
    yield BenchmarkRow(
        f"drover nodes, at {size}",
        "no longer than kubectl",
        format_timings(drover),
        baselines,
        median(drover) <= median(kubectl),
    )


async def _page(lab: Lab) -> float:
    await asyncio.sleep(_PAUSE_SECONDS)
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {lab.viewer_token}"}) as session:
        started = time.perf_counter()
        async with session.get(lab.server_url) as response:
            html = await response.text()
        seconds = time.perf_counter() - started
    require(html.count(": Healthy, Production, ") == _NODES, "The page does not have a healthy tile for each node.")
    return seconds


async def _drover(bench: BenchmarkLab) -> float:
    run = await bench.drover("nodes")
    require(run.output.count("/run-") == _NODES, f"Not every node shows its workload: {run.output[-500:]}")
    return run.seconds


async def _kubectl(bench: BenchmarkLab) -> float:
    nodes, pods = await bench.kubectl("get", "nodes"), await bench.kubectl("get", "pods", "-A")
    require(pods.output.count(" Running ") == _NODES * PODS_PER_NODE, "kubectl did not list every pod.")
    return nodes.seconds + pods.seconds
