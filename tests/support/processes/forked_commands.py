"""Runs a command in a fork, with pipes or a terminal for its streams. `commands.run` starts a real process."""

import asyncio
import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import ExitStack
from multiprocessing.connection import Connection

from tests.support.processes.forking import fork


async def fork_module(module, words, *, env, cwd, stdin):
    """Run the equivalent of `python -m MODULE`. The returned process has `stdout` and `stderr` to read."""
    (read_in, write_in), (read_out, write_out), (read_err, write_err) = (multiprocessing.Pipe(False) for _ in range(3))
    with read_in, write_out, write_err:
        process = await fork(_run, module, words, (read_in, write_out, write_err), env=env, cwd=cwd)
    process.stdout, process.stderr = await _reader(read_out), await _reader(read_err)
    typing, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, write_in)
    typing.write(stdin.encode())
    typing.close()
    return process


async def fork_module_on(descriptors, module, words, *, env, cwd):
    """Run the equivalent of `python -m MODULE`, with these three file descriptors as its standard streams."""
    with ExitStack() as stack:  # A `Connection` carries its descriptor to the fork.
        streams = [stack.enter_context(Connection(os.dup(descriptor))) for descriptor in descriptors]
        return await fork(_run, module, words, streams, env=env, cwd=cwd)


async def _reader(pipe):
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    return reader


def _run(module, words, pipes):
    for number, pipe in enumerate(pipes):
        with pipe:
            os.dup2(pipe.fileno(), number)
    # The inherited stream objects were made for other files.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # pytest may have been started with SIGINT ignored.
    sys.argv = [module, *words]
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
