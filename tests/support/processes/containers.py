"""Finds Compose, and runs a container's command as a plain process, because the tests have no Docker engine."""

import re
from contextlib import contextmanager
from pathlib import Path

from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.programs import ProgramBundle, find_programs
from tests.support.processes.commands import Command

ROOT = Path(__file__).parents[3]
_COMPOSE = ProgramBundle("compose", ("docker-compose 5.*",), ("docker-compose",))
_EVERY_ADDRESS = "0.0.0.0"
_PORTS = ("9420", "9421")


async def compose():
    return await find_programs(_COMPOSE) / "docker-compose"


class ContainerEmulator:
    """Translates a container's addresses, ports and paths into those of this machine."""

    def __init__(self, ports):
        self.ports = ports

    def translate(self, text, mounts):
        swaps = {_EVERY_ADDRESS: LOOPBACK, **self.ports, **mounts}
        pattern = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
        return re.sub(rf"(?<![\w/])({pattern})(?!\w)", lambda found: str(swaps[found[0]]), text)

    async def run(self, stack, words, variables, mounts, base):
        """Run `drover` with these arguments until the stack closes. Drover's own variables in `base` are dropped."""
        env = {name: value for name, value in base.items() if not name.startswith(("DROVER_", "TEMPORAL_", "KUBE"))}
        env |= {"TEMPORAL_CONFIG_FILE": base["TEMPORAL_CONFIG_FILE"]}
        env |= {name: self.translate(value, mounts) for name, value in variables.items()}
        words = [self.translate(word, mounts) for word in words]
        command = await Command.start_module("starters.cli", *words, env=env, cwd=ROOT, stdin="")
        stack.push_async_callback(command.kill)
        return command


@contextmanager
def container_emulator():
    with reserved_port() as first, reserved_port() as second:
        yield ContainerEmulator(dict(zip(_PORTS, (first, second), strict=True)))
