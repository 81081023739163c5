"""Runs Temporal's development server and its UI, with their state in one SQLite file."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from drover.model.common.errors import Code, DroverError
from drover.servers.ports import LOOPBACK, reserved_port, responds_ok
from drover.servers.process import ChildProcess, running_process
from drover.servers.programs import GO_GC_ENV, TEMPORAL, find_programs

_STOP_SECONDS = 3
_FLAGS = (
    "--disable-config-file",
    "--disable-config-env",
    # The pragmas nearly triple the throughput. The poll rates cut the delay between activities and the lag of lists.
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=NORMAL",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=history.visibilityProcessorMaxPollRPS=1000",
    # With one server, partitions only forward tasks to each other. An eager activity skips the task queue.
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    # The version check is the server's only outbound call, and the source of the UI's upgrade notice.
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
)


@dataclass(frozen=True)
class TemporalServer:
    address: str
    ui_url: str
    process: ChildProcess


@asynccontextmanager
async def running_temporal(
    state_dir: Path,
    port: int | None = None,
    ui_port: int | None = None,
    *,
    log: Path | None = None,
    dynamic_config: Sequence[str] = (),
) -> AsyncIterator[TemporalServer]:
    """Yield once the `default` namespace is served. Ports default to free ones, and the log to `state_dir`."""
    program = await find_programs(TEMPORAL) / "temporal"
    async with AsyncExitStack() as stack:
        state_dir = stack.enter_context(_exclusive(state_dir))
        port = stack.enter_context(reserved_port(port))
        ui_port = stack.enter_context(reserved_port(ui_port))
        command: list[str | Path] = [program, "server", "start-dev", f"--db-filename={state_dir / 'temporal.db'}"]
        command += [f"--ip={LOOPBACK}", f"--port={port}", f"--ui-ip={LOOPBACK}", f"--ui-port={ui_port}", *_FLAGS]
        command += [f"--dynamic-config-value={value}" for value in dynamic_config]
        env = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", **GO_GC_ENV}
        child = await stack.enter_async_context(
            running_process("Temporal", command, log or state_dir / "temporal.log", env, _STOP_SECONDS)
        )
        ui_url = f"http://{LOOPBACK}:{ui_port}"
        await child.wait_until_ready(lambda: responds_ok(f"{ui_url}/api/v1/namespaces/default/workflow-count"))
        yield TemporalServer(f"{LOOPBACK}:{port}", ui_url, child)


@contextmanager
def _exclusive(state_dir: Path) -> Iterator[Path]:
    """Lock the state directory, because two servers on one database would take each other's shards."""
    lock = FileLock(state_dir / "temporal.lock", blocking=False)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        cause = f"Another Temporal server is using {state_dir}."
        raise DroverError(Code.SERVERS_UNAVAILABLE, cause, "Use that one, or stop it first.") from None
    except OSError as error:
        cause = f"Temporal's state cannot be kept in {state_dir}: {error.strerror}."
        raise DroverError(Code.SERVERS_UNAVAILABLE, cause) from error
    try:
        yield state_dir.absolute()
    finally:
        lock.release()
