"""Signal handling and the error for an unusable port, which the worker, the server and the agent share."""

import asyncio
import signal
from collections.abc import Callable

from drover.model.common.errors import Code, DroverError

_FLAGS = "--listen or --port"


def on_stop_signal(stop: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)


def cannot_listen_error(who: str, host: str, port: int, error: Exception, options: str = _FLAGS) -> DroverError:
    cause = f"The {who} cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}."
    return DroverError(Code.BAD_SETTINGS, cause, f"Choose another {options}.")
