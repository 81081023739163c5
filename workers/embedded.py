"""Runs a local Temporal server for trying Drover out, at the address that the commands use by default."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256

import structlog
from platformdirs import user_state_path
from temporalio.envconfig import ClientConnectConfig

from drover.model.common.errors import Code, DroverError
from drover.servers.ports import reserved_port
from drover.servers.process import ChildProcess
from drover.servers.programs import TEMPORAL, needs_download
from drover.servers.temporal import running_temporal
from drover.temporal.connection import UI_PORT_OFFSET

log = structlog.get_logger()


@asynccontextmanager
async def embedded_temporal(config: ClientConnectConfig, cluster: str) -> AsyncIterator[ClientConnectConfig]:
    """Run the server. If it dies, cancel the body of the `with` block and raise the cause."""
    port = _port_of(config)
    _require_free(port, port + UI_PORT_OFFSET)
    if needs_download(TEMPORAL):
        log.info("fetching Temporal from conda-forge; this happens once")
    # Each cluster has its own state, so that an operation begun on one cluster never continues against another.
    state = user_state_path("gpu-drover") / f"temporal-{sha256(cluster.encode()).hexdigest()[:12]}"
    async with running_temporal(state, port, port + UI_PORT_OFFSET) as server, while_alive(server.process):
        log.info("embedded Temporal ready", address=server.address, ui=server.ui_url, state=str(state))
        yield {"target_host": server.address}


def _port_of(config: ClientConnectConfig) -> int:
    host, _, port = config["target_host"].rpartition(":")
    if host not in ("127.0.0.1", "localhost") or not port.isdecimal() or not int(port):
        setting = config["target_host"]
    elif config.get("namespace", "default") != "default":
        setting = f"namespace {config['namespace']}"
    elif config.get("tls") or config.get("api_key"):
        setting = "TLS or an API key"
    else:
        return int(port)
    cause = f"The commands would not find an embedded Temporal: they are set to use {setting}."
    raise DroverError(Code.BAD_SETTINGS, cause, "Unset the TEMPORAL_* variables, or drop --embedded.")


def _require_free(*ports: int) -> None:
    try:
        for port in ports:
            with reserved_port(port):
                pass
    except DroverError as error:
        error.way_out = (
            "If a Temporal runs there already, drop --embedded. Or set TEMPORAL_ADDRESS=127.0.0.1:PORT, here and for "
            f"the commands; the UI takes PORT + {UI_PORT_OFFSET}."
        )
        raise


@asynccontextmanager
async def while_alive(server: ChildProcess) -> AsyncIterator[None]:
    body = asyncio.current_task()
    assert body

    async def stop_body_when_it_dies() -> None:
        await server.wait()
        body.cancel()

    watcher = asyncio.create_task(stop_body_when_it_dies())
    try:
        yield
    except asyncio.CancelledError:
        if watcher.done():  # The SDK's worker may have cancelled the body too, for the same reason.
            body.uncancel()
            raise server.exit_error() from None
        raise
    finally:
        watcher.cancel()
