"""Sends requests to the lab's model server through its Service, and counts those that fail.

    python -m drover.lab.measuring.traffic URL [--keep-alive] [--stream-seconds N]

It runs in the real nodes' network until its standard input closes, and then prints its counts as JSON. It does not
wait for an answer before it sends the next request, and retries none, so every failure counts.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from asyncio.subprocess import PIPE
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from itertools import count

import aiohttp

from drover.lab.real.model_server import END_MARKER
from drover.lab.waiting import until
from drover.model.common.errors import Code, DroverError

SHORT_PER_SECOND, STREAMS_PER_SECOND = 50, 2
_STARTED = "sending"
_MAX_RUN_SECONDS = 900
_RESPONSE_SECONDS = 15


@dataclass
class RequestCounts:
    short: int = 0
    streams: int = 0
    short_failed: int = 0
    streams_failed: int = 0
    seconds: float = 0  # how long requests were sent for
    causes: dict[str, int] = field(default_factory=dict)

    @property
    def sent(self) -> int:
        return self.short + self.streams

    @property
    def failed(self) -> int:
        return self.short_failed + self.streams_failed


@asynccontextmanager
async def sending_traffic(
    prefix: Sequence[str], url: str, *, stream_seconds: float = 20, keep_alive: bool = False
) -> AsyncIterator[RequestCounts]:
    """Send requests during the block. The counts are filled in after the block, once the last stream has ended.

    `prefix` is the command that runs a program in the real nodes' network.
    """
    options = [f"--stream-seconds={stream_seconds}", *(["--keep-alive"] if keep_alive else [])]
    command = [*prefix, sys.executable, "-m", __name__, url, *options]
    client = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    assert client.stdin
    assert client.stdout
    try:
        if (await client.stdout.readline()).decode().strip() != _STARTED:
            raise DroverError(Code.LAB_FAILED, f"The lab's client cannot reach {url}.")
        counts = RequestCounts()
        yield counts
        client.stdin.close()
        vars(counts).update(json.loads(await client.stdout.read()))
        await client.wait()
    finally:
        client.stdin.close()
        if client.returncode is None:
            client.kill()
        await client.wait()


class _Client:
    def __init__(self, session: aiohttp.ClientSession, url: str, stream_seconds: float) -> None:
        self._session = session
        self._url = url
        self._stream_seconds = stream_seconds
        self._random = random.Random(0)
        self._causes: Counter[str] = Counter()
        self._counts = RequestCounts()

    async def wait_until_reachable(self) -> None:
        """Wait until the URL responds, because kube-proxy takes a moment to route a new Service."""

        async def answers() -> bool:
            return not await self._why_failed("/short", 1)

        await until(answers, f"{self._url} to answer")

    async def send_until(self, stop: asyncio.Future[str]) -> RequestCounts:
        began, rate = time.monotonic(), SHORT_PER_SECOND + STREAMS_PER_SECOND
        async with asyncio.TaskGroup() as requests:
            for number in count():
                await asyncio.sleep(began + number / rate - time.monotonic())
                self._counts.seconds = time.monotonic() - began
                if stop.done() or self._counts.seconds > _MAX_RUN_SECONDS:
                    break
                requests.create_task(self._short() if number % (rate // STREAMS_PER_SECOND) else self._stream())
        self._counts.causes = dict(self._causes)
        return self._counts

    async def _short(self) -> None:
        self._counts.short += 1
        if cause := await self._why_failed("/short", _RESPONSE_SECONDS):
            self._counts.short_failed += 1
            self._causes[cause] += 1

    async def _stream(self) -> None:
        """Request one stream. Every second stream has the full length, and the others a random part of it."""
        self._counts.streams += 1
        share = 1 if self._counts.streams % 2 else self._random.random()
        seconds = max(1, round(self._stream_seconds * share))
        if cause := await self._why_failed(f"/stream?seconds={seconds}", seconds + _RESPONSE_SECONDS):
            self._counts.streams_failed += 1
            self._causes[cause] += 1

    async def _why_failed(self, path: str, seconds: float) -> str:
        # Use POST, as a request to a model does. The client library would retry a failed GET by itself.
        try:
            async with asyncio.timeout(seconds), self._session.post(self._url + path) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__
        if response.status != 200:
            return f"status {response.status}"
        return "" if body.endswith(END_MARKER) else "incomplete answer"


async def _main(url: str, stream_seconds: float, *, keep_alive: bool) -> None:
    connector = aiohttp.TCPConnector(limit=0, force_close=not keep_alive)
    async with aiohttp.ClientSession(connector=connector) as session:
        client = _Client(session, url, stream_seconds)
        await client.wait_until_reachable()
        print(_STARTED, flush=True)
        counts = await client.send_until(asyncio.get_running_loop().run_in_executor(None, sys.stdin.read))
    print(json.dumps(asdict(counts)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="such as http://10.96.0.7:8000")
    parser.add_argument("--stream-seconds", type=float, default=20, help="how long the longest streams last")
    parser.add_argument("--keep-alive", action="store_true", help="keep connections open and use them again")
    arguments = parser.parse_args()
    asyncio.run(_main(arguments.url, arguments.stream_seconds, keep_alive=arguments.keep_alive))
