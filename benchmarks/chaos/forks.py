"""Starts the Drover processes that get killed. They are forked, or their imports would take most of a run's time."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from drover.lab.runtime.forking import fork, preload
from drover.servers.process import ChildProcess, clean_environment

preload(__name__, "starters._support.run", "workers.runbook_worker", "workers.server")


async def start_forked(args: list[str], log: Path, variables: Mapping[str, str]) -> ChildProcess:
    """Start the equivalent of `drover ARGS...`."""
    return ChildProcess(
        args[0], await fork(_run, args, log, env={**clean_environment(), **variables}, cwd=log.parent), log
    )


def _run(args: list[str], log: Path) -> None:
    with log.open("wb") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.argv = args
    import_module("starters._support.run").run(getattr(import_module(f"starters.{args[0]}"), args[0]))
