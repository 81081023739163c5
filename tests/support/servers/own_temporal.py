"""A Temporal server of a test's own, which the test can kill or freeze, and whose database it can lose."""

from contextlib import AsyncExitStack, asynccontextmanager

from temporalio.client import Client

from drover.lab.runtime.temporal_loss import erase_database
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.temporal import running_temporal


class OwnTemporal:
    def __init__(self, fleet, folder, port, running):
        self.variables = {"TEMPORAL_ADDRESS": f"{LOOPBACK}:{port}"}
        self.process = None
        self._fleet = fleet
        self._folder = folder
        self._port = port
        self._running = running

    async def start(self):
        """Start the server, or start it again after it was killed."""
        await self._running.aclose()
        started = await self._running.enter_async_context(running_temporal(self._folder, self._port))
        self.process, self._fleet.temporal = started.process, await Client.connect(started.address)

    async def lose_database(self):
        await self.process.kill()
        erase_database(self._folder)
        await self.start()


@asynccontextmanager
async def own_temporal(fleet, folder):
    """Make the fleet use a new Temporal server. Give its `variables` to each worker and server."""
    async with AsyncExitStack() as stack:
        port, running = stack.enter_context(reserved_port()), await stack.enter_async_context(AsyncExitStack())
        stack.callback(setattr, fleet, "temporal", fleet.temporal)
        stack.callback(fleet._started_ids.clear)  # The lab's Temporal has none of these workflows.
        temporal = OwnTemporal(fleet, folder, port, running)
        await temporal.start()
        yield temporal
