"""Resets a GPU or reboots the host with the commands in the agent's settings. A caller cannot supply a command."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, STDOUT

from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable, shorten
from drover.model.health.agent_api import COMMAND_SECONDS
from drover.model.settings.health import AgentSettings


class ConfiguredCommands:
    def __init__(self, settings: AgentSettings, after_reset: Callable[[str], None]) -> None:
        self.can_reset, self.can_reboot = bool(settings.reset_command), bool(settings.reboot_command)
        self._settings = settings
        self._after_reset = after_reset

    async def reset(self, gpu: str) -> None:
        address = gpu if "." in gpu else f"{gpu}.0"
        await _run([word.replace("{gpu}", address) for word in self._settings.reset_command])
        self._after_reset(gpu)

    async def reboot(self) -> None:
        await _run(self._settings.reboot_command)


async def _run(command: list[str]) -> None:
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    except OSError as error:
        raise DroverError(Code.AGENT_FAILED, f"The agent cannot run {command[0]}: {error.strerror}.") from None
    try:
        async with asyncio.timeout(COMMAND_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()  # Do not wait for it: a process that is stuck in the driver never exits.
        raise DroverError(Code.AGENT_FAILED, f"{command[0]} had not ended after {COMMAND_SECONDS} s.") from None
    if process.returncode:
        last_output = shorten(printable(output[-2000:].decode(errors="replace").strip()))
        raise DroverError(Code.AGENT_FAILED, f"{command[0]} ended with status {process.returncode}: {last_output}")
