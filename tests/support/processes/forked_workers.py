"""The real worker, in a forked process of its own. The demo's and the lab's tests start one the ordinary way."""

import os
import sys

from drover.lab.access import until_worker_ready
from drover.servers.process import ChildProcess, clean_environment
from tests.support.processes.forking import fork


async def fork_worker(lab, variables, *, wait=True):
    log = lab.new_worker_log()
    log.touch()
    env = clean_environment() | lab.worker_variables() | variables
    worker = ChildProcess("The worker", await fork(_work, log, env=env, cwd=log.parent), log)
    try:
        if wait:
            await until_worker_ready(worker)
    except BaseException:
        await worker.kill()
        raise
    return worker


def _work(log):
    from starters._support.run import run
    from starters.worker import worker

    with log.open("wb") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.argv = ["worker"]
    run(worker)
