"""A node's agent: it runs the checks, remembers their latest results, and does to its host what settings allow."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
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
from drover.model.health.agent_api import (
    AgentGpu,
    AgentGpus,
    AgentInfo,
    AgentRebootRequest,
    AgentResetRequest,
    Connections,
    ConnectionsQuery,
    GpuClients,
)
from drover.model.health.results import CheckResult, HealthReport
from drover.model.health.rules import CheckConfig

_RESULTS = TypeAdapter(list[CheckResult])


class HostCommands(Protocol):
    can_reset: bool
    can_reboot: bool

    async def reset(self, gpu: str) -> None: ...

    async def reboot(self) -> None: ...


class Agent:
    def __init__(self, node: str, machine: MachineReader, hands: HostCommands, inventory: GpuInventory) -> None:
        self.node = node
        self._machine = machine
        self._hands = hands
        self._examiner = CheckRunner(CHECKS, machine, inventory.update_from)
        self._inventory = inventory
        self._latest: dict[str, bytes] = {}  # by check; as JSON it takes a quarter of the memory
        self._latest_boot = ""
        self._acting = asyncio.Lock()
        self._readers: set[asyncio.Event] = set()  # each is set when its reading of the GPUs has ended
        self._done: set[tuple[str, str]] = set()

    def about(self) -> AgentInfo:
        hands, boot_id = self._hands, self._machine.boot_id()
        return AgentInfo(node=self.node, boot_id=boot_id, can_reset=hands.can_reset, can_reboot=hands.can_reboot)

    async def run_checks(self, brief: CheckConfig) -> HealthReport:
        if brief.gpus is None and self._inventory.cards:  # It should still have the cards that it had in this boot.
            brief = brief.model_copy(update={"gpus": len(self._inventory.cards)})
        async with self._reading_gpus():
            report = await self._examiner.run_checks(brief)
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
        kept = self._latest.values() if boot_id == self._latest_boot else ()
        return HealthReport(
            node=self.node, boot_id=boot_id, results=[each for text in kept for each in _RESULTS.validate_json(text)]
        )

    async def discover_gpus(self) -> None:
        """Only while no card is known: with a lost GPU, NVML may hang."""
        if not self._inventory.cards:
            with suppress(Unreadable, OSError):
                self._inventory.update_from(await self._machine.read(NVML, None))

    async def cards(self) -> AgentGpus:
        await self.discover_gpus()
        try:
            holders = await self._machine.read(POD_RESOURCES, None)
        except (NotApplicable, Unreadable) as why:
            raise DroverError(Code.AGENT_FAILED, as_sentence(str(why))) from None
        inventory = self._inventory
        if any(device.startswith("MIG-") and device not in inventory.mig_parents for device in holders):
            with suppress(NotApplicable, Unreadable, OSError):  # The cards have been partitioned anew.
                inventory.update_from(await self._machine.read(NVML, None))
        cards = inventory.cards
        if self._machine.vendor() is Vendor.AMD:  # NVML knows none of its cards, so each goes by its PCI address.
            cards = [AgentGpu(uuid=pci, pci=pci, index=index) for index, pci in enumerate(sorted(holders))]

        def with_pods(card: AgentGpu) -> AgentGpu:
            devices = (
                device for device in holders if inventory.mig_parents.get(device, device) in (card.uuid, card.pci)
            )
            return card.model_copy(update={"pods": sorted({pod for device in devices for pod in holders[device]})})

        return AgentGpus(node=self.node, cards=list(map(with_pods, cards)))

    async def gpu_clients(self) -> GpuClients:
        try:
            return GpuClients(node=self.node, clients=await self._machine.read(GPU_CLIENTS, None))
        except Unreadable as why:
            raise DroverError(Code.AGENT_FAILED, as_sentence(str(why))) from None

    async def connections(self, query: ConnectionsQuery) -> Connections:
        try:
            counts = await self._machine.connections(query.container, query.ports)
        except Unreadable as why:
            raise DroverError(Code.AGENT_FAILED, as_sentence(str(why))) from None
        return Connections(node=self.node, open=counts.open, accepted=counts.accepted)

    async def reset(self, order: AgentResetRequest) -> None:
        async with self._acting:
            if self._is_due(order, order.token, "reset_command", enabled=self._hands.can_reset):
                await asyncio.gather(*(reader.wait() for reader in self._readers))
                await self._hands.reset(await self._address_of(order.gpu))
                self._done.add((order.boot_id, order.token))

    async def reboot(self, order: AgentRebootRequest) -> None:
        async with self._acting:
            if self._is_due(order, "reboot", "reboot_command", enabled=self._hands.can_reboot):
                await self._hands.reboot()
                self._done.add((order.boot_id, "reboot"))

    @asynccontextmanager
    async def _reading_gpus(self) -> AsyncIterator[None]:
        """Keeps checks and resets apart: NVML would make a reset fail, and a GPU that is being reset looks lost."""
        async with self._acting:
            self._readers.add(ended := asyncio.Event())
        try:
            yield
        finally:
            self._readers.remove(ended)
            ended.set()

    async def _address_of(self, gpu: str) -> str:
        if ":" in gpu:
            return gpu
        await self.discover_gpus()
        if pci := next((card.pci for card in self._inventory.cards if card.uuid.lower() == gpu.lower()), ""):
            return pci
        raise DroverError(Code.AGENT_FAILED, f"{self.node} has no GPU {gpu}.")

    def _is_due(self, order: AgentRebootRequest, deed: str, setting: str, *, enabled: bool) -> bool:
        if order.node != self.node:
            raise DroverError(Code.NODE_GONE, f"This is the agent of {self.node}, and not of {order.node}.")
        if not enabled:
            raise DroverError(Code.FORBIDDEN_BY_SETTINGS, f"The agent of {self.node} has no `agent.{setting}`.")
        return order.boot_id == self._machine.boot_id() and (order.boot_id, deed) not in self._done
