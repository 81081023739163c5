"""Counts the requests that fail, and the seconds that pass, while other tools drain real nodes with Drover's help."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from benchmarks.harness import BUDGET_LIFTED, BenchmarkLab, require, running_benchmark_lab
from benchmarks.report import BenchmarkRow, format_timings
from benchmarks.traffic import describe_failures, require_full_rate
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.measuring.traffic import RequestCounts
from drover.lab.measuring.traffic_drill import DrillServer, under_traffic
from drover.lab.owners.drainers import CLUSTER_AUTOSCALER, KARPENTER, KURED, Drainer
from drover.lab.runtime.running import LabOptions
from drover.model.common import marks

_STREAM_SECONDS = 10
_MAX_ADDED_SECONDS = 8
_SERVERS = (DrillServer(node="real-0", has_budget=True), DrillServer(node="real-1", has_budget=False))
_NODES, _SPARE = [server.node for server in _SERVERS], "real-2"
_CLIENTS = (KARPENTER, CLUSTER_AUTOSCALER, KURED)
_SETTINGS = BUDGET_LIFTED | {"DROVER_HEALTH": '{"sweep": false, "agent": true}'}

Drain = Callable[[BenchmarkLab], Awaitable[object]]


@dataclass(frozen=True)
class _Round:
    seconds: float
    counts: list[RequestCounts]


async def measure(repeats: int) -> list[BenchmarkRow]:
    """Drain two nodes at once in each round. Each has a one-replica server, one with a PDB and one without."""
    options = LabOptions(nodes=0, real_nodes=len(_SERVERS) + 1, audit=False, server=True, assist_drains=True)
    async with running_benchmark_lab(options, _SETTINGS) as bench:
        pairs = [(await _round(bench, _by_kubectl), await _round(bench, _by_drover)) for _ in range(repeats)]
        by_tool = {tool.name: await _round(bench, partial(_by_client, tool)) for tool in _CLIENTS}
        plain = [await _round(bench, _by_kubectl, assisted=False) for _ in range(repeats)]
    assisted, drover = zip(*pairs, strict=True)
    added = median(each.seconds for each in assisted) - median(each.seconds for each in drover)
    return [
        BenchmarkRow(
            "Failed requests while other tools drain one-replica servers, with and without a PDB",
            "0",
            "\n".join(
                [
                    f"kubectl drain: {_describe(assisted)}",
                    *(f"{name}: {_describe([each])}" for name, each in by_tool.items()),
                ]
            ),
            [f"kubectl drain with no assistance and no PDB: {_describe(plain)}", f"drover drain: {_describe(drover)}"],
            met=not any(counts.failed for each in (*assisted, *by_tool.values()) for counts in each.counts),
        ),
        BenchmarkRow(
            "How much later an assisted `kubectl drain` exits than `drover drain`",
            f"at most {_MAX_ADDED_SECONDS} s",
            f"{added:.2f} s: it takes {format_timings([each.seconds for each in assisted])}",
            [f"drover drain: {format_timings([each.seconds for each in drover])}"],
            met=added <= _MAX_ADDED_SECONDS,
        ),
    ]


async def _round(bench: BenchmarkLab, drain: Drain, *, assisted: bool = True) -> _Round:
    """Without assistance no server has a PDB, because kubectl could not evict a Deployment's only pod under one."""
    servers = _SERVERS if assisted else [replace(server, has_budget=False) for server in _SERVERS]
    cluster = LabCluster(bench.kube, "assisted" if assisted else "unassisted")
    await cluster.add_namespace(cluster.namespace, {} if assisted else {marks.ASSIST_DRAINS: "off"})
    async with under_traffic(
        bench.lab, bench.kube, servers, _SPARE, stream_seconds=_STREAM_SECONDS, namespace=cluster.namespace
    ) as drill:
        await drain(bench)
        left = [pod for node in _NODES for pod in await cluster.pods_on(node)]
        # Karpenter does not wait for the deletion of a pod whose containers have ended.
        require(all(map(objects.finished, left)), "Pods were left on a drained node.")
    if drain is _by_drover:
        await bench.drover("resume", *_NODES)
    for node in _NODES:
        for tool in _CLIENTS:
            await tool.reopen(bench.kube, node)
    return _Round(drill.seconds, list(map(require_full_rate, drill.counts)))


async def _by_kubectl(bench: BenchmarkLab) -> None:
    """Run one kubectl for each node, because one would drain them in turn. Neither node may take the other's pod."""
    await bench.kubectl("cordon", *_NODES)
    await asyncio.gather(*(bench.kubectl("drain", node) for node in _NODES))


async def _by_drover(bench: BenchmarkLab) -> None:
    await bench.drover("drain", *_NODES)


async def _by_client(tool: Drainer, bench: BenchmarkLab) -> None:
    results = await asyncio.gather(*(tool.drain(bench.kube, node) for node in _NODES))
    require(all(result.finished for result in results), f"The client that drains as {tool.name} does gave up.")


def _describe(rounds: Sequence[_Round]) -> str:
    failures = describe_failures([counts for each in rounds for counts in each.counts])
    return f"{failures} in {format_timings([each.seconds for each in rounds])}"
