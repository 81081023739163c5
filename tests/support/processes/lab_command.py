"""Runs `drover lab` as its user does."""

import os
import sys
from contextlib import suppress

import psutil

from drover.servers.process import clean_environment
from tests.support.processes.commands import run

LAB = (sys.executable, "-m", "starters.lab")


def environment(**more):
    own_programs = {name: value for name, value in os.environ.items() if name == "DROVER_SERVERS_DIR"}
    return clean_environment() | own_programs | {"COLUMNS": "500"} | more


async def lab(verb, directory, *words, status=0, **env):
    return await run(*LAB, verb, "--dir", directory, *words, env=environment(**env), status=status)


def processes_of(directory):
    """Return a lab's processes, each of which has the lab's folder in its command or as its working directory."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(directory) in " ".join([*process.cmdline(), process.cwd()]):
                found.append(process)
    return found
