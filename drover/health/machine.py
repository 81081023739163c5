"""The interface through which the checks read a machine, and its implementation for the local host."""

import asyncio
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any, Protocol

from drover.health.check import CheckSource, Host, Unreadable
from drover.health.host.connections import ConnectionCounts, count_connections
from drover.model.common.enums import Vendor
from drover.model.health.rules import CheckConfig

_AMD_DRIVER = "/sys/module/amdgpu"
_NVIDIA_DRIVER = "/proc/driver/nvidia"


class MachineReader(Protocol):
    async def read(self, source: CheckSource[Any], config: CheckConfig | None) -> Any:
        """Read a source. Without a config, use the limits of the previous one."""

    async def connections(self, container: str, ports: Collection[int]) -> ConnectionCounts: ...

    def boot_id(self) -> str: ...

    def uptime(self) -> float: ...

    def vendor(self) -> Vendor | None: ...


class LocalMachine:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._reading: dict[str, Future[Any]] = {}

    async def read(self, source: CheckSource[Any], config: CheckConfig | None) -> Any:
        """Read in a thread. A hung read, as on a dead network mount, cannot be stopped, so later calls wait for it."""
        self.host.limits = config.limits if config else self.host.limits
        if (reading := self._reading.get(source.name)) is None or reading.done():
            reading = self._reading[source.name] = Future()
            reading.set_running_or_notify_cancel()
            threading.Thread(target=self._read_into, args=(source, reading), daemon=True).start()
        try:
            async with asyncio.timeout(source.timeout_seconds):
                return await asyncio.wrap_future(reading)
        except TimeoutError:
            raise Unreadable(f"Reading {source.name} took more than {source.timeout_seconds:g} s") from None

    async def connections(self, container: str, ports: Collection[int]) -> ConnectionCounts:
        return await asyncio.to_thread(count_connections, self.host, container, ports)

    def boot_id(self) -> str:
        return self.host.boot_id()

    def uptime(self) -> float:
        try:
            return float(self.host.path("/proc/uptime").read_text().split()[0])
        except (OSError, ValueError, IndexError):
            return time.monotonic()

    def vendor(self) -> Vendor | None:
        only_amd = self.host.path(_AMD_DRIVER).exists() and not self.host.path(_NVIDIA_DRIVER).exists()
        return Vendor.AMD if only_amd else None

    def _read_into(self, source: CheckSource[Any], reading: Future[Any]) -> None:
        try:
            reading.set_result(source.read(self.host))
        except Exception as error:
            reading.set_exception(error)
