"""The node agent: runs the checks, keeps their latest results, and resets or reboots if its settings allow."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol

from pydantic import TypeAdapter

from drover.health.check import NotApplicable, Unreadable
from drover.health.checks import CHECKS
from drover.health.gpu.inventory import GpuInventory
from drover.health.gpu.nvml import NVML
from drover.health.host.gpu_clients import GPU_CLIENTS
from drover.health.host.pod_resources import POD_RESOURCES
from drover.health.machine import MachineReader
from drover.health.runner import CheckRunner
from drover.model.common.enums import Vendor
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence
from drover.model.health import agent_api
from drover.model.health.agent_api import AgentGpu, AgentGpus, AgentInfo, AgentRebootRequest, AgentResetRequest
from drover.model.health.results import CheckResult, HealthReport
from drover.model.health.rules import CheckConfig

_RESULTS = TypeAdapter(list[CheckResult])


class HostCommands(Protocol):
    can_reset: bool
    can_reboot: bool

    async def reset(self, gpu: str) -> None: ...

    async def reboot(self) -> None: ...


class Agent:
    def __init__(self, node: str, machine: MachineReader, commands: HostCommands, inventory: GpuInventory) -> None:
        self.node = node
        self._machine = machine
        self._commands = commands
        self._runner = CheckRunner(CHECKS, machine, inventory.update_from)
        self._inventory = inventory
        self._latest: dict[str, bytes] = {}  # Results by check. As JSON they take a quarter of the memory.
        self._latest_boot = ""
        self._command_lock = asyncio.Lock()
        self._readers: set[asyncio.Event] = set()  # Each running check sets its event when it ends.
        self._completed: set[tuple[str, str]] = set()

    def about(self) -> AgentInfo:
        can_reset, can_reboot = self._commands.can_reset, self._commands.can_reboot
        return AgentInfo(node=self.node, boot_id=self._machine.boot_id(), can_reset=can_reset, can_reboot=can_reboot)

    async def run_checks(self, config: CheckConfig) -> HealthReport:
        if config.gpus is None and self._inventory.cards:  # Expect every GPU that has been seen since the boot.
            config = config.model_copy(update={"gpus": len(self._inventory.cards)})
        async with self._reading_gpus():
            report = await self._runner.run_checks(config)
        if report.boot_id != self._latest_boot:
            self._latest, self._latest_boot = {}, report.boot_id
        by_check = defaultdict(list)
        for result in report.results:
            by_check[result.check].append(result)
        self._latest |= {check: _RESULTS.dump_json(results) for check, results in by_check.items()}
        report.node = self.node
        return report

    def latest_report(self) -> HealthReport:
        boot_id = self._machine.boot_id()
        latest = self._latest.values() if boot_id == self._latest_boot else ()
        results = [result for text in latest for result in _RESULTS.validate_json(text)]
        return HealthReport(node=self.node, boot_id=boot_id, results=results)

    async def discover_gpus(self) -> None:
        """List the GPUs through NVML, unless some are already known: NVML may hang once a GPU is lost."""
        if not self._inventory.cards:
            with suppress(Unreadable, OSError):
                self._inventory.update_from(await self._machine.read(NVML, None))

    async def cards(self) -> AgentGpus:
        await self.discover_gpus()
        with _as_agent_error():
            pods_by_device = await self._machine.read(POD_RESOURCES, None)
        if any(device.startswith("MIG-") and device not in self._inventory.mig_parents for device in pods_by_device):
            with suppress(NotApplicable, Unreadable, OSError):  # The GPUs have been repartitioned since the last read.
                self._inventory.update_from(await self._machine.read(NVML, None))
        cards, parents = self._inventory.cards, self._inventory.mig_parents
        if self._machine.vendor() is Vendor.AMD:  # NVML does not list AMD GPUs, so their PCI addresses identify them.
            cards = [AgentGpu(uuid=pci, pci=pci, index=index) for index, pci in enumerate(sorted(pods_by_device))]

        def with_pods(card: AgentGpu) -> AgentGpu:
            devices = (device for device in pods_by_device if parents.get(device, device) in (card.uuid, card.pci))
            pods = {pod for device in devices for pod in pods_by_device[device]}
            return card.model_copy(update={"pods": sorted(pods)})

        return AgentGpus(node=self.node, cards=list(map(with_pods, cards)))

    async def gpu_clients(self) -> agent_api.GpuClients:
        with _as_agent_error():
            return agent_api.GpuClients(node=self.node, clients=await self._machine.read(GPU_CLIENTS, None))

    async def connections(self, query: agent_api.ConnectionsQuery) -> agent_api.Connections:
        with _as_agent_error():
            counts = await self._machine.connections(query.container, query.ports)
        return agent_api.Connections(node=self.node, open=counts.open, accepted=counts.accepted)

    async def reset(self, request: AgentResetRequest) -> None:
        async with self._command_lock:
            self._require_allowed(request, "reset_command", enabled=self._commands.can_reset)
            if self._is_pending(request.boot_id, request.token):
                await asyncio.gather(*(reader.wait() for reader in self._readers))
                await self._commands.reset(await self._pci_address_of(request.gpu))
                self._completed.add((request.boot_id, request.token))

    async def reboot(self, request: AgentRebootRequest) -> None:
        async with self._command_lock:
            self._require_allowed(request, "reboot_command", enabled=self._commands.can_reboot)
            if self._is_pending(request.boot_id, "reboot"):
                await self._commands.reboot()
                self._completed.add((request.boot_id, "reboot"))

    @asynccontextmanager
    async def _reading_gpus(self) -> AsyncIterator[None]:
        """Keep checks and resets apart: NVML would make a reset fail, and a GPU that is being reset looks lost."""
        async with self._command_lock:
            self._readers.add(ended := asyncio.Event())
        try:
            yield
        finally:
            self._readers.remove(ended)
            ended.set()

    async def _pci_address_of(self, gpu: str) -> str:
        if ":" in gpu:
            return gpu
        await self.discover_gpus()
        if pci := next((card.pci for card in self._inventory.cards if card.uuid.lower() == gpu.lower()), ""):
            return pci
        raise DroverError(Code.AGENT_FAILED, f"{self.node} has no GPU {gpu}.")

    def _require_allowed(self, request: AgentRebootRequest, setting: str, *, enabled: bool) -> None:
        if request.node != self.node:
            raise DroverError(Code.NODE_GONE, f"This is the agent of {self.node}, and not of {request.node}.")
        if not enabled:
            raise DroverError(Code.FORBIDDEN_BY_SETTINGS, f"The agent of {self.node} has no `agent.{setting}`.")

    def _is_pending(self, boot_id: str, token: str) -> bool:
        return boot_id == self._machine.boot_id() and (boot_id, token) not in self._completed


@contextmanager
def _as_agent_error() -> Iterator[None]:
    try:
        yield
    except (NotApplicable, Unreadable) as error:
        raise DroverError(Code.AGENT_FAILED, as_sentence(str(error))) from None
