"""These fixtures run each provider against its emulator, without a cluster."""

from contextlib import AsyncExitStack

import pytest

from drover.lab.clouds.emulator import running_emulator
from tests.support.provider_harness import ProviderHarness


@pytest.fixture(scope="session")
async def rig_for(tmp_path_factory):
    """`await rig_for(cloud)` returns a freshly reset emulator and a new provider."""
    emulators = {}
    async with AsyncExitStack() as stack:

        async def rig(cloud):
            if cloud not in emulators:
                emulators[cloud] = await stack.enter_async_context(
                    running_emulator(cloud, tmp_path_factory.mktemp(cloud))
                )
            return ProviderHarness(emulators[cloud])

        yield rig
