"""`python -m drover.lab.runtime.supervisor DIRECTORY OPTIONS`: the process that keeps a lab running in the background.

It prints one JSON line: `{}` when the lab is ready, or else the error. Until then it gives up as soon as its
standard input closes, so that a `drover lab up` that is killed leaves nothing behind. Once the lab is ready,
SIGUSR1 makes it start a worker.
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from drover.lab.access import Lab
from drover.lab.folder import LabFolder
from drover.lab.runtime.record import ProcessId, SupervisorRecord
from drover.lab.runtime.running import LabOptions, running_servers, while_alive
from drover.model.common.errors import DroverError


async def supervise(folder: LabFolder, options: LabOptions) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def stop() -> None:
        loop.remove_reader(sys.stdin)
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    loop.add_reader(sys.stdin, stop)
    process = psutil.Process()
    with folder.locked():
        with folder.supervisor_log.open("wb") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        SupervisorRecord(supervisor=ProcessId.of(process)).write(folder)
        async with running_servers(folder, options) as (lab, servers):
            children = list(map(ProcessId.of, process.children()))
            SupervisorRecord(supervisor=ProcessId.of(process), children=children, lab=lab).write(folder)
            loop.remove_reader(sys.stdin)
            worker_requested = asyncio.Event()
            loop.add_signal_handler(signal.SIGUSR1, worker_requested.set)
            _report({})
            await while_alive(servers, _start_workers(lab, worker_requested))


async def _start_workers(lab: Lab, worker_requested: asyncio.Event) -> None:
    async with AsyncExitStack() as stack:
        while await worker_requested.wait():
            worker_requested.clear()
            stack.push_async_callback((await lab.start_worker(wait=False)).kill)


def _report(message: dict[str, str]) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")


if __name__ == "__main__":
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(supervise(LabFolder.under(Path(sys.argv[1])), LabOptions(**json.loads(sys.argv[2]))))
    except DroverError as error:
        _report(error.to_json())
        sys.exit(str(error))
