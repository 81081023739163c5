"""Tests the metrics that the real Prometheus scrapes from two workers and a server."""

import asyncio
import time
from contextlib import AsyncExitStack

from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from tests.support.alerts import automation, timestamp_in
from tests.support.clients import alert_senders
from tests.support.clients.probes import ANY_PORT, worker_port
from tests.support.clients.web import web_client
from tests.support.machines import add_cloud_group, expect_failure, run_on_node
from tests.support.operations import model_server, start, start_recall
from tests.support.processes.server import serving
from tests.support.servers.prometheus import Scrape, dashboard_queries, job, needs_prometheus, prometheus, promtool


@needs_prometheus
async def test_prometheus_scrapes_two_workers_and_answers_every_query_of_the_dashboard(fleet, tmp_path):
    group = await add_cloud_group(fleet, size=4, **automation() | {"budget": {"maxOutOfService": 1}})
    await fleet.apply(*model_server(), workloads.stateful_set("db"), on="gpu-0")
    first = await fleet.start_worker()
    earlier = await start(fleet, "ProtectNode")
    await earlier.result()
    recall, began = await start_recall(fleet, "gpu-3"), time.monotonic()
    await recall.until_stage("ready-to-repair")
    await first.kill()  # whoever ends the recall has replayed it, and it has continued as new
    ports = [
        worker_port(worker) for worker in await asyncio.gather(*(fleet.start_worker(worker=ANY_PORT) for _ in range(2)))
    ]

    async with AsyncExitStack() as stack:
        web = await stack.enter_async_context(serving(fleet.lab, fleet.task_queue))
        viewer = job("server", web.port, authorization={"credentials": fleet.lab.viewer_token})
        jobs = job("workers", *ports), viewer, job("stranger", web.port)
        server = await stack.enter_async_context(prometheus(tmp_path, *jobs))

        async def until(query, expected):
            await fleet.until(lambda: server.ask(query), lambda found: found == expected)

        await until("sum by (job) (up)", {"workers": 2, "server": 1, "stranger": 0})
        await until("max by (stage) (drover_nodes) > 0", {"production": 3, "ready-to-repair": 1})
        alert = alert_senders.alertmanager_alert(
            "gpu-2", labels={"alertname": "Trouble", "severity": "critical"}, startsAt=timestamp_in()
        )
        assert (await web.post("alertmanager", alert_senders.alertmanager_group(alert))).status == 200
        assert (await web.post("alertmanager", {}, {"Authorization": "Bearer wrong"})).status == 401
        await until("sum by (source) (drover_alerts_received_total) > 0", {"alertmanager": 1})
        await until('count by (alertname, group) (ALERTS{severity="critical"})', {"DroverBreakerOpen gpu": 1})

        await recall.ask("repair")
        open_for = time.monotonic() - began
        await recall.ask("production")
        await run_on_node(fleet, "RebootNode", dry_run=True)
        await expect_failure(fleet, "PauseNode", "UnknownNode", "nowhere")
        reboot = await start(fleet, "RebootNode")
        lost = sum(outage["seconds"] for outage in (await reboot.result())["outages"])
        assert group.done(LedgerAction.REBOOT) == ["gpu-0"]
        cancelled, _ = [await start(fleet, "DrainNode", "gpu-3", require_approval=True) for _ in range(2)]
        await cancelled.until(lambda status: status["to_approve"])
        await cancelled.cancel()
        for closed in (earlier, recall, reboot, cancelled):  # a query replays it to its end
            await closed.handle.query("status")

        ended = {"done RecallNode": 1, "done RebootNode": 1, "refused PauseNode": 1, "cancelled DrainNode": 1}
        await until("max(drover_approvals_waiting)", {"": 1})
        await until("sum by (outcome, type) (drover_operations_total) > 0", ended)
        scraped = await asyncio.gather(*map(Scrape.of, ports))
        assert sum(scrape.sum("operations_total") for scrape in scraped) == len(ended)
        assert sum(scrape.sum("operation_duration_seconds_sum", type="RecallNode") for scrape in scraped) > open_for
        assert sum(scrape.sum("outage_seconds_total") for scrape in scraped) == lost > 0
        await until("sum by (outage) (drover_workloads_moved_total) > 0", {"none": 1, "ended": 1})
        await until('sum(drover_cloud_calls_total{call="reboot", account="aws"})', {"": 1})
        await until("sum by (fate) (drover_alerts_routed_total) > 0", {"breaker-open": 1})

        queries = dashboard_queries()

        async def unanswered():
            return [title for title, query in queries if not await server.ask(query)]

        await fleet.until(unanswered, lambda titles: not titles)
        [rules] = (await server.get("rules"))["groups"]
        assert {rule["health"] for rule in rules["rules"]} == {"ok"}
        async with web_client(web.url, fleet.lab.viewer_token) as caller:
            for text in (scraped[0].text, (await caller.get("/metrics")).text):
                promtool("check", "metrics", stdin=text)


async def test_a_scrape_asks_the_cluster_nothing_and_a_worker_that_is_cut_off_gives_no_stale_gauge(fleet):
    proxy = await fleet.proxy()
    port = worker_port(await fleet.start_worker(proxy, worker=ANY_PORT, cleanup_interval="1h"))
    assert (await Scrape.of(port)).sum("nodes", group="(none)", stage="production", health="unchecked") == 4

    asked = []
    proxy.observe(asked.append)

    async def scrape():
        asked.clear()
        return (await Scrape.of(port)).sum("budget_out_of_service"), list(asked)

    await fleet.cordon("gpu-1")
    await fleet.until(scrape, lambda found: found == (1, []))  # the worker's first clean-up may still be asking

    await proxy.down()
    cut_off = await fleet.until(lambda: Scrape.of(port), lambda found: found.sum("cluster_up") == 0)
    assert (cut_off.values("nodes"), cut_off.values("breaker_open"), cut_off.sum("temporal_up")) == ([], [], 1)
