"""Runs a child process that logs to a file and does not outlive its parent."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol, Self

from drover.model.common.errors import Code, DroverError

START_SECONDS = 90.0
_POLL_SECONDS = 0.05
_TAIL_BYTES = 64_000
_TETHER = Path(__file__).with_name("tether.py")
_USER_VARIABLES = ("TEMPORAL_", "DROVER_", "KUBERNETES_", "KUBECONFIG", "ETCD_")
_CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "LAMBDA_")


def clean_environment() -> dict[str, str]:
    """Return our environment without the variables that point at the user's clusters, clouds, profiles or proxies."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_USER_VARIABLES + _CLOUD_VARIABLES) and not name.lower().endswith("_proxy")
    }
    return inherited | {"TEMPORAL_CONFIG_FILE": os.devnull}


class Process(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...

    def terminate(self) -> None: ...

    def kill(self) -> None: ...


class ChildProcess:
    def __init__(
        self, name: str, process: Process, log: Path, command: Sequence[str | Path] = (), env: Mapping[str, str] = {}
    ) -> None:
        self.name = name
        self.log = log
        self.command = command
        self.env = env
        self._process = process

    @classmethod
    async def start(cls, name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str] = {}) -> Self:
        """Start the child. Call this from a long-lived thread, because Linux kills the child when that thread ends."""
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", _TETHER, str(os.getpid()), *command),
                cwd=log.parent,
                env={**clean_environment(), **env},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop the children in order
            )
        return cls(name, process, log, command, env)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    async def wait(self) -> int:
        return await self._process.wait()

    async def wait_until_ready(self, probe: Callable[[], Awaitable[bool]], timeout: float = START_SECONDS) -> None:
        try:
            async with asyncio.timeout(timeout):
                while not await probe():
                    if not self.running:
                        raise self.exit_error()
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise self._failure(f"was not ready after {timeout:g} s") from None

    async def wait_until_logged(self, text: str) -> None:
        async def logged() -> bool:
            return text.encode() in self.log.read_bytes()

        await self.wait_until_ready(logged)

    async def kill(self) -> None:
        await self.stop(grace=0)

    async def stop(self, grace: float = 10) -> None:
        """Send SIGTERM, then SIGKILL after `grace` seconds or as soon as this call is cancelled."""
        try:
            if grace and self.running:
                with suppress(ProcessLookupError, TimeoutError):
                    self._process.terminate()
                    async with asyncio.timeout(grace):
                        await self.wait()
        finally:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self.wait()

    def exit_error(self) -> DroverError:
        status = self._process.returncode or 0
        return self._failure(f"was ended by signal {-status}" if status < 0 else f"exited with status {status}")

    def _failure(self, what: str) -> DroverError:
        last = log_tail(self.log, 5)
        cause = f"{self.name} {what}. Its last lines:\n{last}\n" if last else f"{self.name} {what}."
        return DroverError(Code.SERVERS_UNAVAILABLE, cause, f"The whole log is {self.log}.")


@asynccontextmanager
async def running_process(
    name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str] = {}, grace: float = 0
) -> AsyncIterator[ChildProcess]:
    child = await ChildProcess.start(name, command, log, env)
    try:
        yield child
    finally:
        await child.stop(grace)


def log_tail(log: Path, lines: int, *, start: int = 0, width: int = 500) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(start, log.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return "\n".join([line[:width] for line in text.splitlines() if line.strip()][-lines:])
