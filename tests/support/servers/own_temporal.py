"""A Temporal server of a test's own, whose database the test can lose."""

from contextlib import AsyncExitStack, asynccontextmanager

from temporalio.client import Client

from drover.lab.runtime.temporal_loss import erase_database
from drover.servers.ports import reserved_port
from drover.servers.temporal import running_temporal


@asynccontextmanager
async def own_temporal(fleet, folder):
    """Make the fleet use a new Temporal server. Yield its address variable, and a function that erases its database."""
    async with AsyncExitStack() as stack:
        port, server = stack.enter_context(reserved_port()), await stack.enter_async_context(AsyncExitStack())
        stack.callback(setattr, fleet, "temporal", fleet.temporal)
        stack.callback(fleet._started_ids.clear)  # The lab's Temporal has none of these workflows.

        async def start():
            started = await server.enter_async_context(running_temporal(folder, port))
            fleet.temporal = await Client.connect(started.address)
            return started

        async def lose():
            await started.process.kill()
            await server.aclose()
            erase_database(folder)
            await start()

        started = await start()
        yield {"TEMPORAL_ADDRESS": started.address}, lose
