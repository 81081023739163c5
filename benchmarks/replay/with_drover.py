"""Responds to faults by sending alerts to `drover serve`. An operator does only what Drover asks a person to do."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

import aiohttp

from benchmarks.harness import DROVER, require, run_timed
from benchmarks.replay.observer import FleetObserver
from benchmarks.replay.responder import FaultResponder
from benchmarks.replay.scenario import GPU_FAULT, GROUP, ReplayScenario, lab_fault_for
from benchmarks.replay.trace import TraceFault
from drover.kube.client import Json
from drover.lab.access import Lab
from drover.lab.invariants.cluster_state import read_mark
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Stage
from drover.model.health.results import Remedy

# These durations stand for real time in the fleet, so they must be compressed along with the trace.
_SETTINGS = {
    "DROVER_AUTOMATION": {"enabled": True, "boot_grace": "0s", "max_reboots": 1, "reboots_within": "3s"},
    "DROVER_HEALTH": {"host": {"infiniband_ports": 4, "infiniband_down_for": "1s"}},
    "DROVER_MOVES": {"join_window": "0s", "routing_delay": "0s", "cutover_wait": "0s"},
}
_RETRY_SECONDS = 1
_TRIES = 10


class DroverResponder(FaultResponder):
    name = "Drover"
    needs_server = True

    def __init__(self, lab: Lab, scenario: ReplayScenario, observer: FleetObserver) -> None:
        super().__init__(lab, scenario, observer)
        self._alerts: dict[TraceFault, Json] = {}  # The alerts that are firing.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            worker = await self._lab.start_worker({name: json.dumps(value) for name, value in _SETTINGS.items()})
            stack.push_async_callback(worker.kill)
            self._session = await stack.enter_async_context(aiohttp.ClientSession(self._lab.server_url))
            await stack.enter_async_context(super().running())
            yield

    async def fault_started(self, fault: TraceFault) -> None:
        labels = {"alertname": fault.type.class_ or "NodeFault", "severity": "critical", "node": fault.node}
        labels |= (
            {"remedy": Remedy.RESET_GPU, "gpu": "0"} if lab_fault_for(fault) == GPU_FAULT else {"remedy": Remedy.REBOOT}
        )
        self._alerts[fault] = {
            "status": "firing",
            "labels": labels,
            "annotations": {"summary": fault.type.desc},
            "fingerprint": f"{fault.start_turn:016x}",
            "startsAt": datetime.now(UTC).isoformat(),
        }
        await self._send(self._alerts[fault])

    async def fault_ended(self, fault: TraceFault) -> None:
        await self._send(self._alerts.pop(fault) | {"status": "resolved"})

    def is_done_with(self, node: str) -> bool:
        """Return whether the recall has asked for a person, or a person has taken the repair over."""
        recall = read_mark(self._observer.nodes[node], marks.RECALL)
        return bool(recall and (recall.get("needs_person") or not recall.get("auto")))

    def poll(self, mended: set[str]) -> None:
        for node in mended:
            if not self._has_task(node) and self.is_done_with(node):
                self._enqueue(node, self._return_to_service(node))
        has_headroom = len(self._observer.cordoned) < self._scenario.max_out_of_service
        if self._observer.slots.get("breaker") and has_headroom and not self._has_task(GROUP):
            self._enqueue(GROUP, self._reset_breaker())

    def pop_peak_disrupted(self) -> int:
        observer = self._observer
        peak, observer.peak_slots = observer.peak_slots, len(observer.slots.get("holders", ()))
        return peak

    async def _return_to_service(self, node: str) -> None:
        is_repairing = objects.labels(self._observer.nodes[node]).get(marks.STAGE) == Stage.REPAIRING
        command = "production" if is_repairing else "repair"
        headers = {"Authorization": f"Bearer {self._lab.operator_token}"}
        url, body = f"/api/nodes/{node}/{command}?wait=true", {"reason": "Its fault has ended"}
        async with self._session.post(url, json=body, headers=headers) as response:
            self.manual_commands[
                command if response.ok else f"{command}, refused: {(await response.json())['error']['code']}"
            ] += 1
        await asyncio.sleep(_RETRY_SECONDS)  # By then the watch has shown the command's effect.

    async def _reset_breaker(self) -> None:
        """Reset the breaker and resend the alerts, as Alertmanager repeats those that are still firing."""
        await run_timed(DROVER, "breaker", "reset", GROUP, "--reason=The faults are real", env=self._lab.environment())
        self.manual_commands["breaker reset"] += 1
        if self._alerts:
            await self._send(*self._alerts.values())

    async def _send(self, *alerts: Json) -> None:
        """Send the alerts, and retry as Alertmanager does if the server answers 503."""
        headers = {"Authorization": f"Bearer {self._lab.alert_token}"}
        for _ in range(_TRIES):
            async with self._session.post("/alerts/alertmanager", json={"alerts": alerts}, headers=headers) as response:
                status, text = response.status, await response.text()
            if status != 503:
                break
            await asyncio.sleep(_RETRY_SECONDS)
        require(status == 200, f"The server answered an alert with {status}: {text}")
