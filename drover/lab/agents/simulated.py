"""Serves the agents of all simulated machines on one loopback port. A Node's annotation lists its faults."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any
from uuid import uuid4

from aiohttp import web

from drover.health.agent import Agent
from drover.health.authentication import TokenReviewAuthenticator
from drover.health.check import CheckSource, Unreadable
from drover.health.gpu.inventory import GpuInventory
from drover.health.gpu.nvml import NVML
from drover.health.host.connections import ConnectionCounts
from drover.health.host.gpu_clients import GPU_CLIENTS
from drover.health.host.pod_resources import POD_RESOURCES, AllocatedDevice, pods_by_gpu
from drover.health.http_api import agent_app
from drover.kube.auth.tokens import TokenReviews
from drover.kube.client import Json, KubeClient, PatchType
from drover.lab import lab_marks
from drover.lab.agents import faults
from drover.lab.agents.faults import AGENT_DOWN, AGENT_HANG, faults_annotation, faults_of
from drover.lab.agents.gpu_readings import gpu_readings
from drover.lab.agents.host_readings import host_readings
from drover.lab.app_runner import app_runner
from drover.lab.gpu_setups import card_count, gpu_setup_of
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.waiting import until
from drover.model.common.enums import Vendor
from drover.model.common.errors import Code, DroverError
from drover.model.health.agent_api import GpuClient
from drover.model.health.rules import CheckConfig
from drover.servers.ports import LOOPBACK
from drover.settings import DEFAULT_NAMESPACE

Holders = Callable[[str], list[AllocatedDevice]]

_UP_SECONDS = 3600  # past any grace that a check gives a machine that has just started
_BOOT_SECONDS = 1


class SimulatedMachine:
    can_reset = can_reboot = True

    def __init__(self, kube: KubeClient, nodes: dict[str, Json], holders: Holders, name: str) -> None:
        self._kube = kube
        self._nodes = nodes
        self._holders = holders
        self._name = name
        self._created_at = time.monotonic()
        self._readings: tuple[frozenset[str], dict[str, object]] | None = None
        self._rebooting: asyncio.Task[None] | None = None

    @property
    def _node(self) -> Json:
        return self._nodes[self._name]

    async def read(self, source: CheckSource[Any], _: CheckConfig | None) -> Any:
        if source is GPU_CLIENTS:
            return await self._gpu_clients()
        if source is POD_RESOURCES:
            device_files = {f"nvidia{card}": faults.pci_of(card) for card in range(card_count(self._node))}
            return pods_by_gpu(self._holders(self._name), device_files)
        active = faults_of(self._node)
        if self._readings is None or self._readings[0] != active:
            self._readings = active, self._gpu_readings(active) | _host_readings(self._gpus(), active)
        reading = self._readings[1][source.name]
        if isinstance(reading, Exception):
            raise reading.with_traceback(None)
        return reading

    async def connections(self, container: str, ports: Collection[int]) -> ConnectionCounts:
        """Return the number of open connections that the simulated pod's annotation gives."""
        for pod in await self._kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={self._name}"):
            if container.startswith(objects.uid(pod)):
                return ConnectionCounts(open=int(lab_marks.number(pod, lab_marks.REQUESTS) or 0), accepted=0)
        raise Unreadable(f"No process of container {container} is visible to the agent")

    def inventory(self) -> GpuInventory:
        """Return the inventory that the agent would have taken at boot, before any fault."""
        inventory = GpuInventory()
        inventory.update_from(self._gpu_readings(())[NVML.name])
        return inventory

    def boot_id(self) -> str:
        return faults.boot_id(self._node)

    def uptime(self) -> float:
        return _UP_SECONDS + time.monotonic() - self._created_at

    def vendor(self) -> Vendor | None:
        return Vendor.AMD if "amd.com/gpu" in self._node["status"]["capacity"] else None

    async def reset(self, gpu: str) -> None:
        if await self._gpu_clients():
            raise DroverError(Code.AGENT_FAILED, f"GPU {gpu} could not be reset: In use by another client.")
        before, cured = faults_annotation(self._node), faults.cured_by_reset(self._node, self._gpus(), gpu)
        if (left := faults_annotation(self._node, without=cured)) != before:
            await self._annotate({lab_marks.FAULTS: left})
            await until(lambda: faults_annotation(self._node) != before, "the reset to show")

    async def reboot(self) -> None:
        self._rebooting = asyncio.create_task(self._reboot())

    async def _reboot(self) -> None:
        await self._annotate({lab_marks.POWERED_OFF: "true"})
        await asyncio.sleep(_BOOT_SECONDS)
        patch = {"status": {"nodeInfo": {"bootID": str(uuid4())}}}
        await self._kube.patch(f"{NODES}/{self._name}/status", patch, PatchType.STRATEGIC)
        await self._annotate({lab_marks.POWERED_OFF: None})

    async def _gpu_clients(self) -> list[GpuClient]:
        pods = await self._kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={self._name}")
        holders = [pod for pod in pods if lab_marks.is_on(pod, lab_marks.HOLDS_GPUS) and not objects.finished(pod)]
        return [GpuClient(pid=pid, name="main", pod_uid=objects.uid(pod)) for pid, pod in enumerate(holders, 1000)]

    def _gpus(self) -> int:
        """Return how many cards NVML shows."""
        return 0 if self.vendor() is Vendor.AMD else card_count(self._node)

    def _gpu_readings(self, active_faults: Collection[str]) -> dict[str, object]:
        setup = gpu_setup_of(self._node)
        return gpu_readings(self._name, self._gpus(), active_faults, setup.per_card if setup.mig else 0)

    async def _annotate(self, annotations: dict[str, str | None]) -> None:
        await self._kube.patch(f"{NODES}/{self._name}", {"metadata": {"annotations": annotations}})


_host_readings = lru_cache(maxsize=64)(host_readings)


@asynccontextmanager
async def serving_agents(kube: KubeClient, nodes: dict[str, Json], holders: Holders, port: int) -> AsyncIterator[None]:
    agents: dict[str, tuple[str, Agent]] = {}

    async def agent_of(request: web.Request) -> Agent:
        name = request.match_info["node"]
        node = nodes.get(name)
        if node is None or lab_marks.is_on(node, lab_marks.POWERED_OFF) or AGENT_DOWN in faults_of(node):
            raise web.HTTPBadGateway
        if AGENT_HANG in faults_of(node):
            await asyncio.sleep(_UP_SECONDS)
        if agents.get(name, ("",))[0] != objects.uid(node):
            machine = SimulatedMachine(kube, nodes, holders, name)
            agents[name] = objects.uid(node), Agent(name, machine, machine, machine.inventory())
        return agents[name][1]

    app = agent_app(agent_of, TokenReviewAuthenticator(TokenReviews(kube).review, DEFAULT_NAMESPACE), prefix="/{node}")
    async with app_runner(app, handler_cancellation=True) as runner:
        await web.TCPSite(runner, LOOPBACK, port, backlog=1024).start()
        yield
