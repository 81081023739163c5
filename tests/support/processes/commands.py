"""Runs a command as a user would, in the foreground or the background."""

import asyncio
import json
import os
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass

from drover.lab.waiting import until
from tests.support.processes.forked_commands import fork_module

COMMAND_SECONDS = 120


@dataclass(frozen=True, repr=False)
class CommandResult:
    command: str
    status: int
    stdout: str
    stderr: str

    @property
    def output(self):
        """Return both streams with white space collapsed, so that wrapping does not matter."""
        return " ".join(f"{self.stdout} {self.stderr}".split())

    @property
    def json(self):
        return json.loads(self.stdout)

    def __repr__(self):
        return f"`{self.command}` exited with {self.status}\n{self.stdout}{self.stderr}"


class Command:
    def __init__(self, words, process):
        self.process = process
        self._args = words
        self._out, self._err = bytearray(), bytearray()
        self._reading = asyncio.gather(_collect(process.stdout, self._out), _collect(process.stderr, self._err))

    @classmethod
    async def start(cls, *words, env, cwd=None, stdin=""):
        words = list(map(str, words))
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*words, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe)
        process.stdin.write(stdin.encode())
        process.stdin.close()
        return cls(words, process)

    @classmethod
    async def start_module(cls, module, *words, env, cwd, stdin=""):
        """Run `python -m MODULE`, in a fork unless the environment sets the interpreter up differently."""
        command = [sys.executable, "-m", module, *map(str, words)]
        if _interpreter_variables(env) != _interpreter_variables(os.environ):
            return await cls.start(*command, env=env, cwd=cwd, stdin=stdin)
        return cls(command, await fork_module(module, command[3:], env=env, cwd=cwd, stdin=stdin))

    @property
    def so_far(self):
        streams = (stream.decode(errors="replace") for stream in (self._out, self._err))
        return CommandResult(shlex.join(self._args), self.process.returncode, *streams)

    def signal(self, number):
        self.process.send_signal(number)

    async def until_printed(self, text):
        await until(lambda: text in self.so_far.output or self._reading.done(), f"the command to print {text!r}")
        assert text in self.so_far.output, self.so_far

    async def finished(self, status=None, timeout=COMMAND_SECONDS):
        """Wait for the command to exit. With `status`, also check its exit status."""
        try:
            async with asyncio.timeout(timeout):
                await asyncio.shield(self._reading)
                await self.process.wait()
        except TimeoutError:
            await self.kill()
            raise AssertionError(f"Killed after {timeout} s: {self.so_far}") from None
        assert status in (None, self.process.returncode), self.so_far
        return self.so_far

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


async def run(*words, env, status=None, **options):
    return await (await Command.start(*words, env=env, **options)).finished(status)


def _interpreter_variables(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}


async def _collect(stream, into):
    while chunk := await stream.read(65536):
        into += chunk
