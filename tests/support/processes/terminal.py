"""Runs a command on a pseudo-terminal, where it asks questions and redraws its progress."""

import asyncio
import os
import pty
import re
import shlex
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from drover.lab.waiting import until
from tests.support.processes.forked_commands import fork_module_on

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def let_children_be_interrupted():
    """Stop ignoring SIGINT. A shell's background jobs ignore it, and child processes would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


class Terminal:
    def __init__(self, process, keyboard):
        self.process = process
        self._keyboard = keyboard
        self._written = bytearray()
        self._closed = False

    @property
    def raw(self):
        return self._written.decode(errors="replace")

    @property
    def text(self):
        """Return everything drawn so far, without escape sequences and with white space collapsed."""
        return " ".join(_ESCAPE.sub("", self.raw).split())

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    async def until_shown(self, text):
        await until(lambda: text in self.text or self._closed, f"the terminal to show {text!r}")
        assert text in self.text

    async def finished(self, status):
        await until(lambda: self._closed, "the command to end")
        assert await self.process.wait() == status, self.text
        return self.text

    def read(self):
        try:
            chunk = os.read(self._keyboard, 65536)
        except OSError:  # This is how Linux reports that the other end has closed.
            chunk = b""
        self._written += chunk
        if not chunk:
            self._closed = True
            asyncio.get_running_loop().remove_reader(self._keyboard)


@asynccontextmanager
async def on_a_terminal(fleet, *words, stdout=None, piped_from=()):
    """With `piped_from`, run `drover PIPED_FROM | drover WORDS` in a shell whose controlling terminal this is."""
    await fleet.shared_worker()
    let_children_be_interrupted()
    primary, secondary = pty.openpty()
    env = fleet.environment(TERM="xterm", COLUMNS="80")
    stdout = stdout.fileno() if stdout else secondary
    if piped_from:  # The first terminal that a session's leader opens becomes its controlling terminal.
        first, second = (shlex.join((sys.executable, "-m", "starters.cli", *each)) for each in (piped_from, words))
        script = f"exec <{os.ttyname(secondary)}; {first} | {second}"
        process = await asyncio.create_subprocess_shell(
            script, env=env, stdin=secondary, stdout=stdout, stderr=secondary, start_new_session=True
        )
    else:
        process = await fork_module_on((secondary, stdout, secondary), "starters.cli", words, env=env, cwd=Path.cwd())
    os.close(secondary)
    terminal = Terminal(process, primary)
    asyncio.get_running_loop().add_reader(primary, terminal.read)
    try:
        yield terminal
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        asyncio.get_running_loop().remove_reader(primary)
        os.close(primary)
