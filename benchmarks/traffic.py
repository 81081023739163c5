"""Counts the requests that fail while real nodes are drained, compared with `kubectl drain` and with no drain."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from benchmarks.harness import BUDGET_LIFTED, BenchmarkLab, require, scratch_lab, with_worker
from benchmarks.report import BenchmarkRow, format_timings
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import workloads
from drover.lab.measuring.traffic import RequestCounts
from drover.lab.measuring.traffic_drill import DrillServer, under_traffic
from drover.lab.real import model_server
from drover.lab.runtime.running import LabOptions
from drover.model.common import marks

_STREAM_SECONDS = 20
_MIN_RATE = 50
_SERVERS = (
    DrillServer(node="real-0", kind="Deployment", on_sigterm="exit"),
    DrillServer(node="real-1", kind="Deployment", on_sigterm="finish"),
    DrillServer(node="real-2", kind="StatefulSet", on_sigterm="exit"),
    DrillServer(node="real-3", kind="StatefulSet", on_sigterm="finish"),
)
_NODES, _SPARE = [server.node for server in _SERVERS], "real-4"
_METRIC = {marks.CUTOVER_METRIC: "vllm:num_requests_running"}
# Keep-alive clients never stop by themselves, so the timeout always ends their cutover.
_KEPT_ALIVE_LIMIT = {marks.CUTOVER_TIMEOUT: "40s"}
_MAX_ADDED_SECONDS = 3


@dataclass(frozen=True)
class _Run:
    server: DrillServer
    counts: RequestCounts
    outcome: str = ""  # The cutover's outcome, as Drover reported it.
    seconds: float = 0


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    """Drain four nodes at once in each round, one for each kind of server.

    `repeats` applies only to the measurement of the added time.
    """
    async with scratch_lab(LabOptions(nodes=0, real_nodes=len(_SERVERS) + 1, audit=False)) as (lab, kube):
        async with with_worker(lab, kube, _settings(agent=True)) as bench:
            yield await _added_time(bench, repeats)
            control, by_kubectl = await _without_drover(bench, drains=False), await _without_drover(bench, drains=True)
            by_agent = await _with_and_without_kill(bench, _SERVERS, agent=True)
            kept_alive = await _with_drover(bench, _servers(keep_alive=True, annotations=_KEPT_ALIVE_LIMIT), agent=True)
        async with with_worker(lab, kube, _settings(agent=False)) as bench:
            by_metric = await _with_and_without_kill(bench, _servers(annotations=_METRIC), agent=False)
            unobserved = await _with_and_without_kill(bench, _SERVERS, agent=False)
            kept_alive += await _with_drover(bench, _servers(keep_alive=True), agent=False)
            kept_alive_by_kubectl = await _without_drover(bench, drains=True, keep_alive=True)
    drains = {"agent": by_agent, "metric": by_metric, "no evidence": unobserved}
    all_runs = [run for runs in drains.values() for run in runs]
    yield BenchmarkRow(
        f"Failed requests over {len(all_runs)} drains, half of them with the worker killed during the cutover",
        "0",
        "\n".join([_failures(all_runs), *(f"{name}: {_reported(runs)}" for name, runs in drains.items())]),
        [
            *(f"kubectl drain, {_title(run.server)}: {_failures([run])}" for run in by_kubectl),
            f"no drain: {_failures(control)}",
        ],
        met=not any(run.counts.failed for run in (*all_runs, *control)),
    )
    for on_sigterm, target in (("finish", "0"), ("exit", "none: published as measured")):
        drover, kubectl = (
            [run for run in runs if run.server.on_sigterm == on_sigterm] for runs in (kept_alive, kept_alive_by_kubectl)
        )
        what = "finish their requests" if on_sigterm == "finish" else "exit at once"
        yield BenchmarkRow(
            f"Failed requests on kept-alive connections over {len(drover)} drains, of servers that {what}",
            target,
            f"{_failures(drover)}\n{_reported(drover)}",
            [f"kubectl drain, {len(kubectl)} drains: {_failures(kubectl)}"],
            met=on_sigterm == "exit" or not any(run.counts.failed for run in drover),
        )


async def _with_and_without_kill(bench: BenchmarkLab, servers: Sequence[DrillServer], *, agent: bool) -> list[_Run]:
    return [
        *await _with_drover(bench, servers, agent=agent),
        *await _with_drover(bench, servers, agent=agent, kill=True),
    ]


async def _with_drover(
    bench: BenchmarkLab, servers: Sequence[DrillServer], *, agent: bool, kill: bool = False
) -> list[_Run]:
    async with under_traffic(bench.lab, bench.kube, servers, _SPARE, stream_seconds=_STREAM_SECONDS) as drill:
        draining = asyncio.ensure_future(bench.drover("drain", *_NODES, "--json"))
        if kill:
            await drill.until_out_of_traffic(len(servers))
            await bench.worker.kill()
            bench.worker = await bench.lab.start_worker(_settings(agent=agent))
        output = (await draining).output
        await _require_empty(drill.cluster)
    await bench.drover("resume", *_NODES)
    operations = json.loads(output[output.index("{\n") :])["operations"]
    cutovers = {operation["result"]["node"]: operation["result"]["cutovers"][0] for operation in operations}
    return [
        _Run(server, require_full_rate(counts), cutovers[server.node]["outcome"], cutovers[server.node]["seconds"])
        for server, counts in zip(servers, drill.counts, strict=True)
    ]


async def _without_drover(bench: BenchmarkLab, *, drains: bool, keep_alive: bool = False) -> list[_Run]:
    """Run without PDBs, because kubectl could not evict a Deployment's only pod under one."""
    servers = _servers(has_budget=False, keep_alive=keep_alive)
    async with under_traffic(bench.lab, bench.kube, servers, _SPARE, stream_seconds=_STREAM_SECONDS) as drill:
        if drains:
            await drill.cluster.set_cordons(set(_NODES), True)
            await asyncio.gather(*(bench.kubectl("drain", node) for node in _NODES))
            await _require_empty(drill.cluster)
        else:
            await asyncio.sleep(_STREAM_SECONDS)
    await drill.cluster.set_cordons(set(_NODES), False)
    return [_Run(server, require_full_rate(counts)) for server, counts in zip(servers, drill.counts, strict=True)]


async def _added_time(bench: BenchmarkLab, repeats: int) -> BenchmarkRow:
    async def drain(annotations: Mapping[str, str]) -> float:
        cluster, node = LabCluster(bench.kube), _NODES[0]
        work = model_server.deployment("idle", annotations=annotations), workloads.service("idle")
        created = await cluster.apply(*work, on=node)
        seconds = (await bench.drover("drain", node)).seconds
        await cluster.clear(*created)
        await bench.drover("resume", node)
        return seconds

    pairs = [(await drain({}), await drain({marks.CUTOVER_TIMEOUT: "0s"})) for _ in range(repeats)]
    cut_over, plain = zip(*pairs, strict=True)
    added = median(cut_over) - median(plain)
    return BenchmarkRow(
        "Time that a cutover adds to a drain, with an agent and no request running",
        f"at most {_MAX_ADDED_SECONDS} s",
        f"{added:.2f} s: the drain takes {format_timings(cut_over)}",
        [f"with the cutover off: {format_timings(plain)}"],
        met=added <= _MAX_ADDED_SECONDS,
    )


def _settings(*, agent: bool) -> dict[str, str]:
    return BUDGET_LIFTED | {"DROVER_HEALTH": json.dumps({"sweep": False, "agent": agent})}


def _servers(
    *, has_budget: bool = True, keep_alive: bool = False, annotations: Mapping[str, str] = {}
) -> list[DrillServer]:
    return [
        replace(server, has_budget=has_budget, keep_alive=keep_alive, annotations=annotations) for server in _SERVERS
    ]


async def _require_empty(cluster: LabCluster) -> None:
    require(not any([await cluster.pods_on(node) for node in _NODES]), "Pods were left on a drained node.")


def require_full_rate(counts: RequestCounts) -> RequestCounts:
    require(counts.sent / counts.seconds >= _MIN_RATE, f"The client sent fewer than {_MIN_RATE} requests a second.")
    return counts


def _title(server: DrillServer) -> str:
    return f"{server.kind} that {'exits at once' if server.on_sigterm == 'exit' else 'finishes its requests'}"


def _failures(runs: Sequence[_Run]) -> str:
    return describe_failures([run.counts for run in runs])


def describe_failures(counts: Sequence[RequestCounts]) -> str:
    failed, streams = sum(each.failed for each in counts), sum(each.streams_failed for each in counts)
    causes = sum((Counter(each.causes) for each in counts), Counter[str]())
    detail = f" ({streams} streams; {', '.join(f'{n} {cause}' for cause, n in causes.most_common())})" if failed else ""
    return f"{failed} of {sum(each.sent for each in counts):,}{detail}"


def _reported(runs: Sequence[_Run]) -> str:
    outcomes = ", ".join(f"{number} {outcome}" for outcome, number in Counter(run.outcome for run in runs).items())
    return f"reported {outcomes}, out of traffic for {format_timings([run.seconds for run in runs])}"
