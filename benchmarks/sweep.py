"""Measures a sweep of a large fleet, compared with a bare loop over the same agents. Each size has its own lab."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from statistics import median

import aiohttp
import yaml
from temporalio.client import Client

from benchmarks.harness import NO_SWEEPS, BenchmarkLab, require, running_benchmark_lab
from benchmarks.report import BenchmarkRow, format_timings
from benchmarks.resource_usage import peak_megabytes
from drover.kube.auth.tokens import AgentTokens
from drover.lab.runtime.running import LabOptions
from drover.model.health import agent_api
from drover.model.health.agent_identity import AgentCaller
from drover.settings import DEFAULT_NAMESPACE

_SMALL, _LARGE = 1000, 5000
_CONCURRENCY = 32
_MAX_BARE_RATIO, _MAX_SIZE_RATIO, _EVENTS, _MEGABYTES = 3, 6, 200, 500


@dataclass
class _Figures:
    sweeps: list[float]
    bare: list[float]
    first: float
    events: int
    writes: int
    megabytes: float


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    small = await _measure_fleet(_SMALL, repeats, bare=True)
    ratio = median(small.sweeps) / median(small.bare)
    yield BenchmarkRow(
        f"Sweep of {_SMALL:,} nodes",
        f"at most {_MAX_BARE_RATIO} times a bare loop, under {_EVENTS} events",
        f"{format_timings(small.sweeps)}, {ratio:.1f} times; {small.events} events",
        [f"bare loop: {format_timings(small.bare)}", f"the first, which writes every Node: {small.first:.2f} s"],
        met=ratio <= _MAX_BARE_RATIO and small.events < _EVENTS,
    )
    large = await _measure_fleet(_LARGE, repeats, bare=False)
    size_ratio, writes = median(large.sweeps) / median(small.sweeps), small.writes + large.writes
    yield BenchmarkRow(
        f"Sweep of {_LARGE:,} nodes",
        f"at most {_MAX_SIZE_RATIO} times that, worker under {_MEGABYTES} MB",
        f"{format_timings(large.sweeps)}, {size_ratio:.1f} times; "
        f"{large.megabytes:.0f} MB at its peak, {large.events} events",
        [f"the first, which writes every Node: {large.first:.2f} s"],
        met=size_ratio <= _MAX_SIZE_RATIO and large.megabytes < _MEGABYTES,
    )
    source = ["by the API server's audit log"]
    yield BenchmarkRow(
        "Writes to Kubernetes by sweeps that find no change", "none", str(writes), source, met=not writes
    )


async def _measure_fleet(nodes: int, repeats: int, *, bare: bool) -> _Figures:
    async with running_benchmark_lab(LabOptions(nodes=nodes), NO_SWEEPS) as bench:
        first, audit_log = await _sweep(bench, nodes), bench.lab.folder.audit_log
        await asyncio.sleep(nodes / 500)  # Let the controllers catch up with the first sweep's writes.
        logged = audit_log.read_bytes().count(b"\n")
        sweeps, loops = [], []
        tokens = await _accepted_tokens(bench, nodes) if bare else []
        for _ in range(repeats):
            sweeps.append(await _sweep(bench, nodes))
            loops += [await _bare_loop(bench, tokens)] if bare else []
        client = await Client.connect(bench.lab.temporal_address)
        history = await client.get_workflow_handle("sweep-fleet").fetch_history()
        writes = audit_log.read_bytes().count(b"\n") - logged
        return _Figures(sweeps, loops, first, len(history.events), writes, peak_megabytes(bench.worker.pid))


async def _sweep(bench: BenchmarkLab, nodes: int) -> float:
    run = await bench.drover("sweep")
    require(f"{nodes} nodes: {nodes} healthy" in run.output, f"Not every node was found healthy: {run.output[-500:]}")
    return run.seconds


async def _accepted_tokens(bench: BenchmarkLab, nodes: int) -> list[str]:
    """Return a token for each node that the node's agent has already had reviewed."""
    async with bench.lab.admin() as kube:
        issuer = AgentTokens(kube, DEFAULT_NAMESPACE, AgentCaller.OPERATOR)
        tokens = [await issuer.for_node(f"gpu-{number}") for number in range(nodes)]
    await _bare_loop(bench, tokens)
    return tokens


async def _bare_loop(bench: BenchmarkLab, tokens: list[str]) -> float:
    """Time the same request to each agent, with no process start, Temporal or Kubernetes."""
    agent, remaining = yaml.safe_load(bench.lab.folder.settings.read_text())["agent"], enumerate(tokens)

    async def ask(session: aiohttp.ClientSession) -> None:
        for number, token in remaining:
            headers = {agent_api.TOKEN_HEADER: token}
            url = agent["url"].format(node=f"gpu-{number}") + f"{agent_api.CHECKS_PATH}?{agent_api.FAULTS_ONLY}=1"
            async with session.post(url, json={"gpus": 8, "vendor": "nvidia"}, headers=headers) as response:
                require(
                    json.loads(await response.read())["dimensions"]["gpu"] == "healthy", "An agent was not healthy."
                )

    started = time.perf_counter()
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(ask(session) for _ in range(_CONCURRENCY)))
    return time.perf_counter() - started
