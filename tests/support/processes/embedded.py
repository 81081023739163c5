"""The environment in which tests run `drover worker --embedded` and its commands."""

from contextlib import ExitStack, asynccontextmanager, suppress

from drover.model.common.errors import DroverError
from drover.servers.ports import LOOPBACK, reserved_port
from drover.temporal.connection import UI_PORT_OFFSET


@asynccontextmanager
async def embedded_variables(fleet, tmp_path):
    """Yield variables that select no settings, and two free ports in place of Temporal's defaults."""
    await fleet.without_shared_worker()
    with ExitStack() as stack:
        while True:
            port = stack.enter_context(reserved_port())
            with suppress(DroverError):
                stack.enter_context(reserved_port(port + UI_PORT_OFFSET))
                break
        yield {
            "KUBECONFIG": str(fleet.lab.folder.worker_kubeconfig),
            "TEMPORAL_ADDRESS": f"{LOOPBACK}:{port}",
            "XDG_STATE_HOME": str(tmp_path / "state"),
            "DROVER_CONFIG": "",
            "DROVER_TASK_QUEUE": "",
        }
