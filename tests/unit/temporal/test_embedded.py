import asyncio
import sys

import pytest

from drover.model.common.errors import DroverError
from drover.servers.process import ChildProcess
from workers.embedded import while_alive


async def test_the_death_of_the_server_is_reported_as_the_cause_though_the_sdk_also_cancels_the_worker(tmp_path):
    server = await ChildProcess.start("Temporal", [sys.executable, "-c", "raise SystemExit(7)"], tmp_path / "log", {})

    async def work():
        async with while_alive(server):
            try:
                await asyncio.sleep(60)
            finally:
                asyncio.current_task().cancel()
                await asyncio.sleep(60)

    with pytest.raises(DroverError, match=r"Temporal .* 7"):
        await asyncio.create_task(work())
