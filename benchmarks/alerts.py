"""Measures the time from an alert at `drover serve` to its node's cordon, compared with patching the node directly.

In both cases the clock stops when a watch sees the cordon.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median, quantiles

import aiohttp

from benchmarks.harness import BUDGET_LIFTED, NO_SWEEPS, require, running_benchmark_lab
from benchmarks.report import BenchmarkRow, format_timings
from drover.kube.client import Json, KubeClient
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.runtime.running import LabOptions
from drover.lab.waiting import until
from drover.model.common import marks
from drover.model.common.enums import Stage

_STORM_NODES, _SINGLES, _WARM_UPS = 1000, 30, 3
_MAX_PATCH_RATIO, _MAX_LOOP_RATIO = 8, 2.5
_CONCURRENCY = 32
_TIMEOUT_SECONDS = 120

Contender = Callable[[Sequence[str]], Awaitable[None]]


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    """Start a new lab for each storm, because a storm leaves a thousand recalls running."""
    storms = []
    for repeat in range(repeats):
        async with _fleet(_STORM_NODES + _WARM_UPS + _SINGLES) as fleet:
            names = sorted(fleet.nodes.items)
            for name in names[_STORM_NODES : _STORM_NODES + _WARM_UPS]:
                await fleet.race([name], settle=True)
            if not repeat:
                yield _latency_row([await fleet.race([name], settle=True) for name in names[-_SINGLES:]])
            storms.append(await fleet.race(names[:_STORM_NODES], settle=False))
    bare, drover = zip(*storms, strict=True)
    ratio = median(drover) / median(bare)
    yield BenchmarkRow(
        f"{_STORM_NODES:,} nodes alert at once, a\nrequest each: until all are cordoned",
        f"at most {_MAX_LOOP_RATIO} times\na bare loop",
        f"{format_timings(drover)}\n{ratio:.1f} times",
        [f"bare loop, {_CONCURRENCY} at once: {format_timings(bare)}"],
        met=ratio <= _MAX_LOOP_RATIO,
    )


def _latency_row(races: list[tuple[float, float]]) -> BenchmarkRow:
    def describe(seconds: Sequence[float]) -> str:
        return f"{median(seconds) * 1000:.1f} ms (9 in 10 under {quantiles(seconds, n=10)[-1] * 1000:.1f})"

    bare, drover = zip(*races, strict=True)
    ratio = median(drover) / median(bare)
    return BenchmarkRow(
        f"Alert to cordon, {len(races)} in turn",
        f"median at most {_MAX_PATCH_RATIO}\ntimes a bare patch",
        f"{describe(drover)}\n{ratio:.1f} times",
        [f"bare patch: {describe(bare)}"],
        met=ratio <= _MAX_PATCH_RATIO,
    )


class _Fleet:
    def __init__(self, kube: KubeClient, session: aiohttp.ClientSession) -> None:
        self.nodes = Mirror(kube, NODES, self._changed)
        self._kube = kube
        self._session = session
        self._awaited: set[str] = set()
        self._all_cordoned: asyncio.Future[float] | None = None
        self._last_change = 0.0

    async def race(self, names: Sequence[str], *, settle: bool) -> tuple[float, float]:
        """Return the seconds that direct patches took to cordon the nodes, and the seconds that Drover took."""
        bare = await self._timed(self._patch, names)
        await self._patch(names, cordoned=None)
        drover = await self._timed(self._alert, names)
        require(all(self._stage(name) for name in names), "A node was cordoned, and not recalled.")
        if settle:
            await until(
                lambda: {*map(self._stage, names)} == {Stage.READY_TO_REPAIR}, "the recall to reach ready-to-repair"
            )
        return bare, drover

    async def _timed(self, contender: Contender, names: Sequence[str]) -> float:
        await self.nodes.catch_up()
        self._last_change, quiet = time.perf_counter(), 0.5 + len(names) / 500
        await until(
            lambda: time.perf_counter() - self._last_change > quiet, "the controllers to stop changing nodes", 300
        )
        require(not any(map(_is_cordoned, map(self.nodes.items.__getitem__, names))), "A node was cordoned already.")
        self._awaited, self._all_cordoned = set(names), asyncio.get_running_loop().create_future()
        started = time.perf_counter()
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await contender(names)
            return await self._all_cordoned - started

    async def _patch(self, names: Sequence[str], cordoned: bool | None = True) -> None:
        remaining = iter(names)

        async def patch_remaining() -> None:
            for name in remaining:
                await self._kube.patch(f"{NODES}/{name}", {"spec": {"unschedulable": cordoned}})

        await asyncio.gather(*(patch_remaining() for _ in names[:_CONCURRENCY]))

    async def _alert(self, names: Sequence[str]) -> None:
        """Send one request for each node, as Alertmanager does with the route that Drover ships."""

        async def post(name: str) -> None:
            labels = {"alertname": "GpuFault", "severity": "critical", "node": name}
            body = {"alerts": [{"status": "firing", "labels": labels, "fingerprint": name}]}
            async with self._session.post("/alerts/alertmanager", json=body) as response:
                require(response.status == 200, f"The server answered {response.status}: {await response.text()}")

        await asyncio.gather(*map(post, names))

    def _stage(self, name: str) -> str | None:
        return objects.labels(self.nodes.items[name]).get(marks.STAGE)

    def _changed(self, node: Json, _: bool) -> None:
        self._last_change = time.perf_counter()
        if self._all_cordoned and objects.name(node) in self._awaited and _is_cordoned(node):
            self._awaited.remove(objects.name(node))
            if not self._awaited:
                self._all_cordoned.set_result(self._last_change)


@asynccontextmanager
async def _fleet(size: int) -> AsyncIterator[_Fleet]:
    async with AsyncExitStack() as stack:
        options = LabOptions(nodes=size, server=True, audit=False)
        lab = (await stack.enter_async_context(running_benchmark_lab(options, NO_SWEEPS | BUDGET_LIFTED))).lab
        headers = {"Authorization": f"Bearer {lab.alert_token}"}
        session = aiohttp.ClientSession(lab.server_url, headers=headers, connector=aiohttp.TCPConnector(limit=0))
        fleet = _Fleet(await stack.enter_async_context(lab.admin()), await stack.enter_async_context(session))
        await stack.enter_async_context(mirroring(fleet.nodes))
        yield fleet


def _is_cordoned(node: Json) -> bool:
    return bool(node["spec"].get("unschedulable"))
