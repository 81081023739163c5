"""Tests a worker's first start, its probes, and its shutdown."""

import asyncio
import json
import os
import signal

from drover.lab.access import until_worker_ready
from drover.model.common.marks import PLACEHOLDER_PRIORITY_CLASS
from drover.servers.ports import reserved_port
from tests.support.clients.probes import probe
from tests.support.operations import SOURCE, model_server, start_drain
from tests.support.servers.relay import relaying


async def test_a_worker_is_ready_only_while_it_can_work_and_no_outage_restarts_it(fleet):
    async def until(ready):
        await fleet.until(lambda: probe(port, "/readyz"), lambda answer: answer == ready)
        assert await probe(port, "/healthz") == "ok"

    proxy = await fleet.proxy()
    listing = proxy.hold("GET /api/v1/nodes")
    async with relaying(fleet.lab.temporal_address) as relay:
        with reserved_port() as port:
            own = {"env": {"TEMPORAL_ADDRESS": relay.address}, "worker": json.dumps({"port": port})}
            worker = await fleet.start_worker(proxy, wait=False, **own)
            await until("NotServing")
            listing.release()
            await until_worker_ready(worker)
            await until("ok")

            second = await fleet.start_worker(wait=False, **own)
            assert await second.wait() == 2
            assert f"cannot listen on 127.0.0.1:{port}" in second.log.read_text()

            await proxy.down()
            await until("ClusterUnreachable")
            await proxy.up()
            await until("ok")
            relay.down()
            await until("TemporalUnreachable")

            os.kill(worker.pid, signal.SIGTERM)  # with nobody to hand its work to
            async with asyncio.timeout(30):
                assert await worker.wait() == 0


async def test_on_sigterm_an_activity_moves_to_the_other_worker_without_waiting_for_a_timeout(fleet):
    proxy = await fleet.proxy()
    leaving = await fleet.start_worker(proxy)
    await fleet.apply(*model_server(), on=SOURCE)
    planning = proxy.hold(lambda request: "dryRun" in request.query)
    draining = await start_drain(fleet)
    await planning.reached()
    staying = await fleet.start_worker()

    os.kill(leaving.pid, signal.SIGTERM)

    await draining.result()
    assert await leaving.wait() == 0
    events = [event.activity_task_started_event_attributes async for event in draining.handle.fetch_history_events()]
    [retried] = [started for started in events if started.attempt > 1]
    assert retried.identity.startswith(f"{staying.pid}@")
    assert retried.last_failure.HasField("application_failure_info"), retried.last_failure
    assert await fleet.outages.seconds("llm") == 0


async def test_without_the_chart_a_permitted_worker_creates_its_namespace_and_priority_class(fleet):
    priority_class = f"/apis/scheduling.k8s.io/v1/priorityclasses/{PLACEHOLDER_PRIORITY_CLASS}"
    await fleet.without_shared_worker()
    await fleet.kube.request("DELETE", priority_class)
    await fleet.start_worker(env={"KUBECONFIG": str(fleet.lab.folder.kubeconfig)}, namespace=f"{fleet.namespace}-own")
    assert await fleet.kube.find(priority_class)
    assert await fleet.kube.find(f"/api/v1/namespaces/{fleet.namespace}-own")
