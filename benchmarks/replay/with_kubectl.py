"""Responds to faults as an ideal script would: `kubectl drain` at each fault, and `kubectl uncordon` at its end."""

from benchmarks.harness import run_timed
from benchmarks.replay.observer import FleetObserver
from benchmarks.replay.responder import FaultResponder
from benchmarks.replay.scenario import ReplayScenario
from benchmarks.replay.trace import TraceFault
from drover.lab.access import Lab


class KubectlResponder(FaultResponder):
    name = "kubectl"

    def __init__(self, lab: Lab, scenario: ReplayScenario, observer: FleetObserver) -> None:
        super().__init__(lab, scenario, observer)
        self._out: set[str] = set()
        self._draining = self._peak = 0

    async def fault_started(self, fault: TraceFault) -> None:
        if fault.node not in self._out:
            self._out.add(fault.node)
            self._enqueue(fault.node, self._drain(fault.node))

    async def fault_ended(self, fault: TraceFault) -> None:
        """Do nothing, because the next poll uncordons the node."""

    def is_done_with(self, node: str) -> bool:
        return not self._has_task(node)

    def poll(self, mended: set[str]) -> None:
        for node in mended & self._out:
            if not self._has_task(node):
                self._out.remove(node)
                self._enqueue(node, self._kubectl("uncordon", node))

    def pop_peak_disrupted(self) -> int:
        peak, self._peak = self._peak, self._draining
        return peak

    async def _drain(self, node: str) -> None:
        self._draining += 1
        self._peak = max(self._peak, self._draining)
        try:
            await self._kubectl("drain", node, "--ignore-daemonsets")
        finally:
            self._draining -= 1

    async def _kubectl(self, *args: str) -> None:
        await run_timed(self._lab.kubectl, *args, env=self._lab.environment())
