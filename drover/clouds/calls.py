"""What every provider needs around a call."""

import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from drover.model.clouds.pools import CloudError, CloudErrorKind

Answer = TypeVar("Answer")

CONNECT_SECONDS = 5
READ_SECONDS = 30
_PATIENCE_SECONDS = 20.0
_FIRST_PAUSE_SECONDS = 0.1
_UNANSWERED_TRIES = 3  # a cloud that is out of reach is reported within seconds; one that throttles is waited for


def retry_read(read: Callable[[], Answer]) -> Answer:
    """One request that changes nothing, such as one page of a list, tried again while the cloud says to."""
    give_up_at, pause, unanswered = time.monotonic() + _PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS, 0
    while True:
        try:
            return read()
        except CloudError as error:
            wait = max(error.retry_after, random.uniform(pause / 2, pause))
            unanswered += error.may_have_succeeded
            if not error.transient or unanswered == _UNANSWERED_TRIES or time.monotonic() + wait > give_up_at:
                raise
        time.sleep(wait)
        pause *= 2


def read_secret(path: Path, setting: str) -> str:
    """Read at each use, so that a rotated file takes effect. Any line ending, and a BOM, are the editor's."""
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise CloudError(CloudErrorKind.NOT_ALLOWED, f"Cannot read {path}: {why}.", f"Check `{setting}`.") from None
