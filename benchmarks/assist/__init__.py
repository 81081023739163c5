"""Measures assisted drains: the webhook's latency in `burst.py`, and other tools' drains under load in `drains.py`."""

from collections.abc import AsyncIterator

from benchmarks.assist import burst, drains
from benchmarks.report import BenchmarkRow


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    yield await burst.measure()
    for row in await drains.measure(repeats):
        yield row
