"""A long-lived process's connection to Temporal. It is lazy, so that the process can start while Temporal is down."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from temporalio.client import Client
from temporalio.service import RPCError

from drover.control.session import TemporalSession
from drover.model.common.errors import DroverError
from drover.settings import Settings
from drover.temporal.connection import config_if_changed, connect, connection_config, read_namespace_id, temporal_error

_PROBE_SECONDS = 2
_CONFIG_POLL_SECONDS = 2


class TemporalConnection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._config = connection_config()
        self._client: Client | None = None
        self._next_config_poll = 0.0

    async def client(self) -> Client:
        if time.monotonic() > self._next_config_poll:
            await self._reconnect_if_renewed()
        if self._client is None:
            self._client = await connect(self._config)
        return self._client

    @asynccontextmanager
    async def session(self) -> AsyncIterator[TemporalSession]:
        """Yield a session, and convert Temporal's errors in the block to `DroverError`."""
        try:
            yield TemporalSession(self._settings, await self.client())
        except RPCError as error:
            raise self.unreachable_error(error) from error

    async def check(self) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await read_namespace_id(await self.client())
        except TimeoutError as error:
            raise self.unreachable_error(error) from error

    def unreachable_error(self, error: Exception) -> DroverError:
        return temporal_error(self._config["target_host"], error)

    async def _reconnect_if_renewed(self) -> None:
        """Reconnect if the credentials have changed. The old client is kept until the new ones work."""
        self._next_config_poll = time.monotonic() + _CONFIG_POLL_SECONDS
        if renewed := config_if_changed(self._config):
            with suppress(DroverError):
                self._client, self._config = await connect(renewed), renewed
