"""Plays a trace's events in order, with no idle time, as fast as the responder keeps up."""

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
_WAIT_SECONDS = 90
_ROUND_SECONDS = 0.03
_PROGRESS_EVERY = 50


@dataclass(frozen=True, kw_only=True)
class ReplaySample:
    """The figures at one event. The peaks are since the previous event, and the seconds are running totals."""

    day: float
    broken: int  # The number of broken nodes according to the trace.
    peak_cordoned: int
    peak_disrupted: int
    outage: float
    gpu_seconds: float


class TracePlayer:
    def __init__(self, kube: KubeClient, observer: FleetObserver, responder: FaultResponder, lag: int) -> None:
        self.played: list[PlayedFault] = []
        self.samples: list[ReplaySample] = []
        self.faults_on_busy_nodes = 0
        self._kube = kube
        self._observer = observer
        self._responder = responder
        self._lag = lag
        # Each node's active faults, with their start times.
        self._active: defaultdict[str, dict[TraceFault, float]] = defaultdict(dict)
        # The faults that have ended in the trace, with their deadlines in the lab.
        self._due: dict[TraceFault, float] = {}
        self._out_since: dict[str, float] = {}  # A node stays here until it is back in service.
        self._given_up: set[str] = set()  # These nodes did not come back, and the replay no longer waits for them.

    async def play(self, faults: Sequence[TraceFault]) -> None:
        began, started = time.monotonic(), 0
        for fault, starts in fault_events(faults):
            if starts:
                await self._start(fault)
                started += 1
            else:
                self._due[fault] = time.monotonic() + _WAIT_SECONDS
            self._sample(fault.start if starts else fault.end)
            if starts and not started % _PROGRESS_EVERY:
                self._print_progress(
                    f"day {fault.start:.0f}, fault {started} of {len(faults)}, {time.monotonic() - began:.0f} s"
                )
        await self._catch_up(lambda behind: not behind)
        await self._until(self._observer.all_workloads_ready, _WAIT_SECONDS)
        self._sample(self.samples[-1].day)

    async def _start(self, fault: TraceFault) -> None:
        node = fault.node
        await self._catch_up(lambda behind: node not in behind and len(behind) <= self._lag)
        self.faults_on_busy_nodes += bool(self._observer.pods_on(node))
        self._active[node][fault] = began = time.time()
        self._out_since.setdefault(node, began)
        await self._annotate_faults(node)
        await self._responder.fault_started(fault)

    async def _end(self, fault: TraceFault) -> None:
        del self._due[fault]
        self.played.append(PlayedFault(fault, self._active[fault.node].pop(fault), time.time()))
        await self._annotate_faults(fault.node)
        await self._responder.fault_ended(fault)

    def _may_end(self, fault: TraceFault) -> bool:
        """Return whether the fault has lasted long enough.

        Although time is compressed, a fault must still leave time for what it did in the trace: a drain, and a repair
        too if the fault was long.
        """
        now = self._observer.latest_state(fault.node)
        answered = (
            now.cordoned and not now.busy and (fault.days < _LONG_DAYS or self._responder.is_done_with(fault.node))
        )
        return answered or not fault.days or time.monotonic() > self._due[fault]

    async def _annotate_faults(self, node: str) -> None:
        """Put the node's active faults on its machine. Neither a reset nor a reboot clears them."""
        faults = ",".join(sorted(set(map(lab_fault_for, self._active[node])))) or None
        await self._kube.patch(f"{NODES}/{node}", {"metadata": {"annotations": {lab_marks.FAULTS: faults}}})

    def _mended(self) -> set[str]:
        return {node for node in self._out_since if not self._active[node]}

    def _behind(self) -> set[str]:
        """Return the nodes whose fault has ended in the trace, but which the lab has not finished handling."""
        return {fault.node for fault in self._due} | (self._mended() - self._given_up)

    async def _catch_up(self, is_enough: Callable[[set[str]], bool]) -> None:
        """Wait for the lab to catch up. A timeout is not an error, because the evaluation finds the unhandled fault."""
        if not await self._until(lambda: is_enough(self._behind()), 2 * _WAIT_SECONDS):
            self._print_progress(f"timed out waiting for {join_some(sorted(self._behind()))}")
            self._given_up |= self._behind()

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await self._round()
            if condition():
                return True
            await asyncio.sleep(_ROUND_SECONDS)
        return False

    async def _round(self) -> None:
        self._observer.catch_up()
        self._responder.reap_tasks()
        for node in self._mended():
            was_out = any(
                state.cordoned for state in self._observer.node_states[node] if state.at >= self._out_since[node]
            )
            if was_out and not self._observer.latest_state(node).cordoned:
                del self._out_since[node]
                self._given_up.discard(node)
        for fault in [*filter(self._may_end, self._due)]:
            await self._end(fault)
        self._responder.poll(self._mended())

    def _sample(self, day: float) -> None:
        observer = self._observer
        peak, observer.peak_cordoned = observer.peak_cordoned, len(observer.cordoned)
        self.samples.append(
            ReplaySample(
                day=day,
                broken=sum(bool(faults.keys() - self._due.keys()) for faults in self._active.values()),
                peak_cordoned=peak,
                peak_disrupted=self._responder.pop_peak_disrupted(),
                outage=observer.outage,
                gpu_seconds=observer.gpu_seconds_lost(),
            )
        )

    def _print_progress(self, message: str) -> None:
        print_line(f"{self._responder.name}: {message}", "dim", err)
