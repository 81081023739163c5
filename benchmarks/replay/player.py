"""Plays a trace's events in their order, with no idle time, as fast as whoever answers them keeps up."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.replay.evaluation import PlayedFault
from benchmarks.replay.observer import FleetObserver
from benchmarks.replay.responder import FaultResponder
from benchmarks.replay.scenario import lab_fault_for
from benchmarks.replay.trace import TraceFault, fault_events
from drover.kube.client import KubeClient
from drover.lab import lab_marks
from drover.lab.kube.cluster import NODES
from drover.model.common.text import join_some
from starters._output.terminal import err, print_line

_LONG_DAYS = 7
_PATIENCE = 90
_ROUND_SECONDS = 0.03
_SAYS_EVERY = 50


@dataclass(frozen=True, kw_only=True)
class ReplaySample:
    """At an event. The peaks are since the one before, and the seconds are the totals so far."""

    day: float
    broken: int  # by the trace
    peak_cordoned: int
    peak_disrupted: int
    outage: float
    gpu_seconds: float


class TracePlayer:
    def __init__(self, kube: KubeClient, floor: FleetObserver, side: FaultResponder, lag: int) -> None:
        self.played: list[PlayedFault] = []
        self.samples: list[ReplaySample] = []
        self.faults_on_busy_nodes = 0
        self._kube = kube
        self._floor = floor
        self._side = side
        self._lag = lag
        self._lasting: defaultdict[str, dict[TraceFault, float]] = defaultdict(dict)  # by node, with when each began
        self._due: dict[TraceFault, float] = {}  # those that the trace has ended, with when they end at the latest
        self._out_since: dict[str, float] = {}  # until the node is back
        self._given_up: set[str] = set()  # nodes that did not come back, which hold nothing up again

    async def play(self, faults: Sequence[TraceFault]) -> None:
        began, started = time.monotonic(), 0
        for fault, starts in fault_events(faults):
            if starts:
                await self._start(fault)
                started += 1
            else:
                self._due[fault] = time.monotonic() + _PATIENCE
            self._sample(fault.start if starts else fault.end)
            if starts and not started % _SAYS_EVERY:
                self._say(f"day {fault.start:.0f}, fault {started} of {len(faults)}, {time.monotonic() - began:.0f} s")
        await self._catch_up(lambda behind: not behind)
        await self._until(self._floor.all_workloads_ready, _PATIENCE)
        self._sample(self.samples[-1].day)

    async def _start(self, fault: TraceFault) -> None:
        node = fault.node
        await self._catch_up(lambda behind: node not in behind and len(behind) <= self._lag)
        self.faults_on_busy_nodes += bool(self._floor.pods_on(node))
        self._lasting[node][fault] = began = time.time()
        self._out_since.setdefault(node, began)
        await self._show(node)
        await self._side.fault_started(fault)

    async def _end(self, fault: TraceFault) -> None:
        del self._due[fault]
        self.played.append(PlayedFault(fault, self._lasting[fault.node].pop(fault), time.time()))
        await self._show(fault.node)
        await self._side.fault_ended(fault)

    def _may_end(self, fault: TraceFault) -> bool:
        """Squeezed, it must still last for what it left time for: a drain, and if it was long a repair too."""
        now = self._floor.latest_state(fault.node)
        answered = now.cordoned and not now.busy and (fault.days < _LONG_DAYS or self._side.is_done_with(fault.node))
        return answered or not fault.days or time.monotonic() > self._due[fault]

    async def _show(self, node: str) -> None:
        """Neither a reset nor a reboot cures these."""
        faults = ",".join(sorted(set(map(lab_fault_for, self._lasting[node])))) or None
        await self._kube.patch(f"{NODES}/{node}", {"metadata": {"annotations": {lab_marks.FAULTS: faults}}})

    def _mended(self) -> set[str]:
        return {node for node in self._out_since if not self._lasting[node]}

    def _behind(self) -> set[str]:
        """The nodes whose fault the trace has ended, and the lab has not seen through yet."""
        return {fault.node for fault in self._due} | (self._mended() - self._given_up)

    async def _catch_up(self, is_enough: Callable[[set[str]], bool]) -> None:
        """A wait in vain is no error here: the judge finds the fault that was not handled."""
        if not await self._until(lambda: is_enough(self._behind()), 2 * _PATIENCE):
            self._say(f"waited in vain for {join_some(sorted(self._behind()))}")
            self._given_up |= self._behind()

    async def _until(self, is_so: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await self._round()
            if is_so():
                return True
            await asyncio.sleep(_ROUND_SECONDS)
        return False

    async def _round(self) -> None:
        self._floor.catch_up()
        self._side.reap_tasks()
        for node in self._mended():
            was_out = any(each.cordoned for each in self._floor.node_states[node] if each.at >= self._out_since[node])
            if was_out and not self._floor.latest_state(node).cordoned:
                del self._out_since[node]
                self._given_up.discard(node)
        for fault in [*filter(self._may_end, self._due)]:
            await self._end(fault)
        self._side.poll(self._mended())

    def _sample(self, day: float) -> None:
        floor = self._floor
        peak, floor.peak_cordoned = floor.peak_cordoned, len(floor.cordoned)
        self.samples.append(
            ReplaySample(
                day=day,
                broken=sum(bool(faults.keys() - self._due.keys()) for faults in self._lasting.values()),
                peak_cordoned=peak,
                peak_disrupted=self._side.pop_peak_disrupted(),
                outage=floor.outage,
                gpu_seconds=floor.gpu_seconds_lost(),
            )
        )

    def _say(self, news: str) -> None:
        print_line(f"{self._side.name}: {news}", "dim", err)
