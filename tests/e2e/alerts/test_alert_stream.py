"""No acknowledged alert is lost or repeated, whichever process is killed under a stream of them."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial

import aiohttp
import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from drover.lab.manifests import nodes
from drover.lab.waiting import until
from drover.model.alerts.alert import Alert
from drover.model.alerts.state import MAX_ALERTS_KEPT
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.temporal import running_temporal
from tests.support.alerts import alerts_seen_on, enable_automation
from tests.support.fleet import NODES
from tests.support.processes.server import serving
from tests.support.sweeps import WHOLE_SWEEP

ALERTS = 10_000 if WHOLE_SWEEP else 2000
NAMES = [f"gpu-{number}" for number in range(ALERTS // MAX_ALERTS_KEPT)]  # so that the Nodes remember every one
RECALLED = NAMES[5::10]
SENDERS, A_REQUEST = 2, 5  # so that the signals alone make the router continue as new
# The sample has too few signals for the router's own limit on its history, so there Temporal suggests the new run.
SHORT_RUNS = () if WHOLE_SWEEP else (f"limit.historyCount.suggestContinueAsNew={ALERTS // A_REQUEST}",)


def stream():
    """Build a stream of alerts. Most are only recorded, but one recalls every tenth node."""
    for name in NAMES:
        for number in range(MAX_ALERTS_KEPT):
            severity = "critical" if name in RECALLED and number == MAX_ALERTS_KEPT // 2 else "info"
            yield {"node": name, "id": f"{name}/{number}", "labels": {"severity": severity}}


class Senders:
    """Alert senders that retry until they are acknowledged, and never afterwards."""

    def __init__(self, server, alerts):
        self.acknowledged, self.failures = 0, Counter()
        self.allowed = 0  # so that a quick machine does not end the stream before the last kill
        self._server = server
        self._requests = (alerts[first : first + A_REQUEST] for first in range(0, len(alerts), A_REQUEST))

    async def send(self):
        for body in self._requests:
            await until(lambda: self.acknowledged < self.allowed, "the next kill")
            while (status := await self._post(body)) != 200:
                assert status in (503, "no answer")
                self.failures[status] += 1
                await asyncio.sleep(0.1)
            self.acknowledged += len(body)

    async def _post(self, body):
        with suppress(aiohttp.ClientError):
            return (await self._server.post("generic", body)).status
        return "no answer"


async def status_of(router):
    with suppress(RPCError):  # no query is answered while the task that a kill cut short is being retried
        return await router.query("status")


@pytest.mark.sweep
async def test_every_acknowledged_alert_takes_effect_once_though_each_process_is_killed(fleet, tmp_path):
    await fleet.add_nodes(*map(nodes.node, NAMES[len(NODES) :]))
    await enable_automation(fleet)
    alerts = list(stream())
    async with AsyncExitStack() as stack:
        port, ui_port = (stack.enter_context(reserved_port()) for _ in range(2))
        ours = {"TEMPORAL_ADDRESS": f"{LOOPBACK}:{port}"}  # the lab's is shared with other tests
        start_temporal = partial(running_temporal, tmp_path, port, ui_port, dynamic_config=SHORT_RUNS)
        first_temporal = await stack.enter_async_context(AsyncExitStack())
        temporal = await first_temporal.enter_async_context(start_temporal())
        worker = await fleet.start_worker(env=ours)
        server = await stack.enter_async_context(serving(fleet.lab, fleet.task_queue, **ours))
        senders = Senders(server, alerts)

        async def until_acknowledged(percent):
            number, senders.allowed = ALERTS * percent // 100, ALERTS * (percent + 9) // 100
            await fleet.until(lambda: senders.acknowledged, lambda done: done >= number, timeout=120)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(SENDERS):
                tasks.create_task(senders.send())
            await until_acknowledged(20)
            await server.process.kill()
            await server.start()
            await until_acknowledged(40)
            await worker.kill()
            await until_acknowledged(50)
            worker = await fleet.start_worker(env=ours)
            await until_acknowledged(75)
            await temporal.process.kill()
            await first_temporal.aclose()
            senders.allowed = ALERTS
            await stack.enter_async_context(start_temporal())
        assert (senders.acknowledged, senders.failures["no answer"] > 0) == (ALERTS, True)

        client = await Client.connect(ours["TEMPORAL_ADDRESS"])
        router = client.get_workflow_handle(f"{fleet.task_queue}-alerts")
        status = await fleet.until(lambda: status_of(router), lambda it: it and it["step"].endswith(" 0 waiting"))
        repeats = status["fates"].pop("duplicate", 0)
        assert (status["fates"], status["received"]) == ({"done": ALERTS}, ALERTS + repeats)
        for name in RECALLED:
            await fleet.until_node(name, lambda node: node.stage == "ready-to-repair")
        found = await fleet.nodes()
        remembered = sorted((node.name, seen["key"]) for node in found for seen in alerts_seen_on(node))
        assert remembered == sorted((sent["node"], Alert(**sent).key) for sent in alerts)
        assert [node.name for node in found if node.cordoned] == sorted(RECALLED)
        assert {node.actions.count("recalled") for node in found if node.cordoned} == {1}

        async def runs():
            listed = [
                client.get_workflow_handle(execution.id, run_id=execution.run_id)
                async for execution in client.list_workflows()
            ]
            return [await handle.describe() for handle in listed]

        def is_whole(listed):
            ids = Counter(handle.id for handle in listed)
            return len(ids) > len(RECALLED) and ids[router.id] > 1

        described = await fleet.until(runs, is_whole)
        assert len({run.raw_info.first_run_id for run in described}) == len(RECALLED) + 1
        lengths = [run.history_length for run in described if run.id == router.id]
        print(f"{repeats} repeats, failures {dict(senders.failures)}, the router's histories {lengths}")
        assert max(run.history_length for run in described) < ALERTS
        await worker.kill()
