"""Forks processes from a server that has already done Drover's imports, which take most of a process's start-up."""

import asyncio
import gc
import multiprocessing
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing.process import BaseProcess
from pathlib import Path

from drover.model.common.enums import Cloud

_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    *(f"drover.clouds.{'lambda_cloud' if cloud is Cloud.LAMBDA else cloud}.provider" for cloud in Cloud),
    "google.cloud.compute_v1",
    "google.cloud.container_v1",
]


class ForkedProcess:
    """The part of `asyncio.subprocess.Process` that the lab uses, for a forked process."""

    def __init__(self, process: BaseProcess) -> None:
        assert process.pid
        self._process = process
        self.pid = process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait(self) -> int:
        while (status := self.returncode) is None:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return status


def preload(*modules: str) -> None:
    """Call this before the first fork. No module may import `starters._output.terminal`, which caches its streams."""
    _PRELOADED.extend(modules)
    _FORKS.set_forkserver_preload(_PRELOADED)


async def fork(target: Callable[..., object], *arguments: object, env: Mapping[str, str], cwd: Path) -> ForkedProcess:
    await asyncio.to_thread(_warming_up().result)
    process = _FORKS.Process(target=_begin, args=(target, arguments, env, cwd), daemon=True)
    process.start()  # Not in a thread: `start` polls the other forks, and two readers of one exit status can lose it.
    return ForkedProcess(process)


@cache
def _warming_up() -> Future[None]:
    """Start the fork server in a thread, so that the emulators keep running while it does its imports."""
    return ThreadPoolExecutor(1).submit(_FORKS.Process(daemon=True).start)


def _begin(target: Callable[..., object], arguments: tuple[object, ...], env: Mapping[str, str], cwd: Path) -> None:
    gc.freeze()  # A full collection would touch, and so copy, every imported object.
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    target(*arguments)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
