"""Runs `drover serve` in its own process, and reads the signals that it has sent to Temporal."""

import json
import os
import sys
from contextlib import asynccontextmanager

from drover.lab.access import SERVER_READY
from drover.lab.runtime.eviction_webhook import prepare_webhook
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.process import ChildProcess
from tests.support.clients.alert_senders import AlertSender
from tests.support.processes.forking import fork
from tests.support.shared_lab import WORKER_SETTINGS


class ServerProcess:
    def __init__(self, variables, port, folder, sender):
        self.url = f"http://{LOOPBACK}:{port}"
        self.port = port
        self.post, self.get, self.token = sender.post, sender.get, sender.token
        self.process = None
        self._variables = variables
        self._log = folder / f"server-{port}.log"

    async def start(self):
        self._log.write_text("")
        forked = await fork(_serve, self.port, self._log, env=self._variables, cwd=self._log.parent)
        self.process = ChildProcess("The server", forked, self._log)
        await self.process.wait_until_logged(SERVER_READY)


def _serve(port, log):
    from starters._support.run import run
    from starters.serve import serve

    with log.open("wb") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.argv = ["serve", f"--port={port}"]
    run(serve)


@asynccontextmanager
async def serving(lab, task_queue, **variables):
    with reserved_port() as port:
        async with AlertSender.to(f"http://{LOOPBACK}:{port}", lab.alert_token) as sender:
            variables = lab.environment() | lab.server_variables() | {"DROVER_TASK_QUEUE": task_queue} | variables
            server = ServerProcess(variables, port, lab.folder.logs, sender)
            try:
                await server.start()
                yield server
            finally:
                if server.process:
                    await server.process.kill()


@asynccontextmanager
async def assisting_drains(fleet, folder, settings, variables):
    """The server's `webhook` has the URL and the certificate, for a test that calls it as the API server does."""
    with reserved_port() as port:
        webhook = prepare_webhook(folder, port)
        own = json.dumps(webhook.settings.model_dump(mode="json", exclude_unset=True) | settings)
        variables = WORKER_SETTINGS | {"DROVER_ASSIST_DRAINS": own} | variables
        async with serving(fleet.lab, fleet.task_queue, **variables) as server:
            server.webhook = webhook
            await webhook.register(fleet.kube, only_namespace=fleet.namespace)
            yield server


async def signals_to(handle):
    """Return the payload of each signal in the run's history."""
    events = [event async for event in handle.fetch_history_events()]
    signals = (event.workflow_execution_signaled_event_attributes for event in events)
    return [signal.input.payloads[0].data for signal in signals if signal.signal_name]


async def alerts_to(handle):
    return [alert for signal in await signals_to(handle) for alert in json.loads(signal)]
