"""Starts a lab for a benchmark, and times commands from their start to their exit."""

import asyncio
import shlex
import sysconfig
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from drover.kube.client import Json, KubeClient
from drover.lab.access import Lab
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.runtime.running import LabOptions, running_lab
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.servers.process import ChildProcess

DROVER = Path(sysconfig.get_path("scripts")) / "drover"
NODE = "gpu-0"
POD_START = 3
NO_SWEEPS = {"DROVER_HEALTH": '{"sweep": false}'}
BUDGET_LIFTED = {"DROVER_BUDGET": '{"max_disrupted": "100%", "max_out_of_service": "100%"}'}
_SMALL_LAB = LabOptions(pod_start=POD_START, audit=False)
_COMMAND_TIMEOUT = 600


@dataclass(frozen=True)
class TimedCommand:
    seconds: float
    output: str


@dataclass
class BenchmarkLab:
    lab: Lab
    kube: KubeClient
    worker: ChildProcess

    async def drover(self, *args: str) -> TimedCommand:
        return await run_timed(DROVER, *args, env=self.lab.environment())

    async def kubectl(self, *args: str, status: int = 0) -> TimedCommand:
        return await run_timed(self.lab.kubectl, *args, env=self.lab.environment(), status=status)

    @asynccontextmanager
    async def with_workloads(self, *manifests: Json) -> AsyncIterator[LabCluster]:
        """Run the workloads on the node in a new namespace, then remove them and return the node to service."""
        cluster = LabCluster(self.kube, f"bench-{uuid4().hex[:8]}")
        await cluster.add_namespace(cluster.namespace)
        created = await cluster.apply(*manifests, on=NODE)
        yield cluster
        await cluster.clear(*created)
        await self._reopen()

    async def require_drained(self, cluster: LabCluster, *manifests: Json) -> None:
        """Raise unless the node is cordoned and empty, and all its workloads are ready elsewhere."""
        require(not await cluster.pods_on(NODE), f"Pods were left on {NODE}.")
        node = await self.kube.get(f"/api/v1/nodes/{NODE}")
        require(bool(node["spec"].get("unschedulable")), f"{NODE} was not cordoned.")
        await cluster.until_ready(*manifests)

    async def _reopen(self) -> None:
        """Remove Drover's hold and any other cordon."""
        if marks.HOLDS in objects.annotations(await self.kube.get(f"/api/v1/nodes/{NODE}")):
            await self.drover("resume", NODE)
        await LabCluster(self.kube).set_cordons({NODE}, False)


@asynccontextmanager
async def scratch_lab(options: LabOptions) -> AsyncIterator[tuple[Lab, KubeClient]]:
    """Start a temporary lab with no worker."""
    with TemporaryDirectory(prefix="drover-bench-") as scratch:
        async with running_lab(Path(scratch), replace(options, worker=False)) as lab, lab.admin() as kube:
            yield lab, kube


@asynccontextmanager
async def with_worker(lab: Lab, kube: KubeClient, env: Mapping[str, str] = {}) -> AsyncIterator[BenchmarkLab]:
    bench = BenchmarkLab(lab, kube, await lab.start_worker(env))
    try:
        yield bench
    finally:
        await bench.worker.kill()


@asynccontextmanager
async def running_benchmark_lab(
    options: LabOptions = _SMALL_LAB, env: Mapping[str, str] = {}
) -> AsyncIterator[BenchmarkLab]:
    async with scratch_lab(options) as (lab, kube), with_worker(lab, kube, env) as bench:
        yield bench


async def run_timed(*command: str | Path, env: Mapping[str, str], status: int = 0) -> TimedCommand:
    """Run and time the command. Raise unless it exits with `status`."""
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        *command,
        env=env,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    reading = asyncio.ensure_future(process.communicate())
    try:
        await asyncio.wait([reading], timeout=_COMMAND_TIMEOUT)
        seconds = time.perf_counter() - started
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        output = (await reading)[0].decode(errors="replace")
    line = shlex.join(map(str, command))
    ending = f"ended with {process.returncode} after {seconds:.0f} s: {output[-2000:]}"
    require(process.returncode == status, f"`{line}` {ending}")
    return TimedCommand(seconds, output)


def require(condition: bool, message: str) -> None:
    """Raise unless the condition holds, because a figure counts only if the work was really done."""
    if not condition:
        raise DroverError(Code.LAB_FAILED, message)
