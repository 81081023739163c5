"""A benchmark's lab, and commands timed from their start to their exit."""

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
from drover.lab import objects
from drover.lab.access import Lab
from drover.lab.cluster import Cluster
from drover.lab.running import Options, running_lab
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.servers.process import Child

DROVER = Path(sysconfig.get_path("scripts")) / "drover"
NODE = "gpu-0"
POD_START = 3
NO_SWEEPS = {"DROVER_HEALTH": '{"sweep": false}'}
BUDGET_LIFTED = {"DROVER_BUDGET": '{"max_disrupted": "100%", "max_out_of_service": "100%"}'}
_SMALL_LAB = Options(pod_start=POD_START, audit=False)
_LONGEST_COMMAND = 600


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str


@dataclass
class Rig:
    lab: Lab
    kube: KubeClient
    worker: Child

    async def drover(self, *words: str) -> Timed:
        return await timed(DROVER, *words, env=self.lab.environment())

    async def kubectl(self, *words: str, status: int = 0) -> Timed:
        return await timed(self.lab.kubectl, *words, env=self.lab.environment(), status=status)

    @asynccontextmanager
    async def loaded(self, *manifests: Json) -> AsyncIterator[Cluster]:
        """The work is ready on the node, in a new namespace. Afterwards the node is as it was."""
        cluster = Cluster(self.kube, f"bench-{uuid4().hex[:8]}")
        await cluster.add_namespace(cluster.namespace)
        created = await cluster.apply(*manifests, on=NODE)
        yield cluster
        await cluster.clear(*created)
        await self._reopen()

    async def require_drained(self, cluster: Cluster, *manifests: Json) -> None:
        """The node is cordoned and empty, and all its work is ready elsewhere."""
        require(not await cluster.pods_on(NODE), f"Pods were left on {NODE}.")
        node = await self.kube.get(f"/api/v1/nodes/{NODE}")
        require(bool(node["spec"].get("unschedulable")), f"{NODE} was not cordoned.")
        await cluster.until_ready(*manifests)

    async def _reopen(self) -> None:
        """Lifts Drover's hold and anyone else's cordon."""
        if marks.HOLDS in objects.annotations(await self.kube.get(f"/api/v1/nodes/{NODE}")):
            await self.drover("resume", NODE)
        await Cluster(self.kube).set_cordons({NODE}, False)


@asynccontextmanager
async def scratch_lab(options: Options) -> AsyncIterator[tuple[Lab, KubeClient]]:
    """It has no worker."""
    with TemporaryDirectory(prefix="drover-bench-") as scratch:
        async with running_lab(Path(scratch), replace(options, worker=False)) as lab, lab.admin() as kube:
            yield lab, kube


@asynccontextmanager
async def with_worker(lab: Lab, kube: KubeClient, env: Mapping[str, str] = {}) -> AsyncIterator[Rig]:
    rig = Rig(lab, kube, await lab.start_worker(env))
    try:
        yield rig
    finally:
        await rig.worker.kill()


@asynccontextmanager
async def running_rig(options: Options = _SMALL_LAB, env: Mapping[str, str] = {}) -> AsyncIterator[Rig]:
    async with scratch_lab(options) as (lab, kube), with_worker(lab, kube, env) as rig:
        yield rig


async def timed(*command: str | Path, env: Mapping[str, str], status: int = 0) -> Timed:
    """Raises unless it exits with that status."""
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
        await asyncio.wait([reading], timeout=_LONGEST_COMMAND)
        seconds = time.perf_counter() - started
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        output = (await reading)[0].decode(errors="replace")
    line = shlex.join(map(str, command))
    ending = f"ended with {process.returncode} after {seconds:.0f} s: {output[-2000:]}"
    require(process.returncode == status, f"`{line}` {ending}")
    return Timed(seconds, output)


def require(holds: bool, otherwise: str) -> None:
    """A figure counts only if the work was really done."""
    if not holds:
        raise DroverError(Code.LAB_FAILED, otherwise)
