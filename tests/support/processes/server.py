"""Runs `drover serve` in its own process, and reads the signals that it has sent to Temporal."""

import json
import os
import sys
from contextlib import asynccontextmanager

from drover.lab.access import SERVER_READY
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.process import ChildProcess
from tests.support.clients.alert_senders import AlertSender
from tests.support.processes.forking import fork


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


async def signals_to(handle):
    """Return the payload of each signal in the run's history."""
    events = [event async for event in handle.fetch_history_events()]
    signals = (event.workflow_execution_signaled_event_attributes for event in events)
    return [signal.input.payloads[0].data for signal in signals if signal.signal_name]


async def alerts_to(handle):
    return [alert for signal in await signals_to(handle) for alert in json.loads(signal)]
