"""An alert that was accepted outlives its router, and takes effect once."""

import asyncio
import json

from drover.kube.recovery.ended_routers import CONFIG_MAP_NAME
from drover.model.common import marks
from tests.support.alerts import (
    alert,
    alert_outcomes,
    cordoned_nodes,
    critical,
    enable_automation,
    router,
    rules_json,
    send_alerts,
)
from tests.support.servers.webhook_listener import WebhookListener
from tests.support.shared_lab import DROVER_NAMESPACE


async def accepted(fleet, *alerts):
    """Return the router that has accepted the alerts, without waiting for a worker."""
    return await fleet.temporal.start_workflow(
        "AlertRouter",
        id=router(fleet).handle.id,
        task_queue=fleet.task_queue,
        start_signal="alert",
        start_signal_args=[list(alerts)],
    )


async def until_taken_over(fleet, *routers):
    async def finished():
        record = await fleet.kube.find(f"/api/v1/namespaces/{DROVER_NAMESPACE}/configmaps/{CONFIG_MAP_NAME}") or {}
        return {run_id for run_id, text in record.get("data", {}).items() if json.loads(text)["done"]}

    await fleet.until(finished, lambda run_ids: run_ids >= {ended.result_run_id for ended in routers})


async def test_alerts_that_no_worker_had_seen_outlive_each_router_unless_they_are_discarded(fleet):
    await enable_automation(fleet)
    await fleet.without_shared_worker()
    discarded = await accepted(fleet, critical("gpu-3"))
    await discarded.terminate(reason="Discard alerts")
    first = await accepted(fleet, critical("gpu-0"), *(alert(f"nowhere-{number}") for number in range(600)), 7)
    await first.terminate()
    second = await accepted(fleet, critical("gpu-1"))
    await second.terminate()

    await asyncio.gather(fleet.start_worker(), fleet.start_worker())

    await until_taken_over(fleet, first, second)
    status = await send_alerts(fleet, alert("gpu-2"))
    assert status["fates"] == {"done": 3, "unmatched": 600, "unusable": 1}
    for name in ("gpu-0", "gpu-1"):
        node = await fleet.until_node(name, lambda node: node.stage == "ready-to-repair")
        assert node.actions.count("recalled") == 1
    assert await cordoned_nodes(fleet) == ["gpu-0", "gpu-1"]


async def test_an_alert_that_had_held_its_node_when_the_router_ended_gets_its_drain_and_its_message_once(fleet):
    await enable_automation(fleet)
    proxy = await fleet.proxy()
    async with WebhookListener() as listener:
        drains = rules_json({"match": {"alertname": "Fan"}, "action": "drain"})
        await fleet.start_worker(proxy, webhooks=listener.webhooks, alert_rules=drains)
        await send_alerts(fleet, alert("gpu-3"))
        reply = proxy.hold(lambda request: request.is_write and marks.ALERTS in str(request.body), after=True)
        ended = await accepted(fleet, alert("gpu-0", "Fan"))
        await reply.reached()
        await ended.terminate()
        reply.release()

        await until_taken_over(fleet, ended)
        node = await fleet.until_node("gpu-0", lambda node: "drained" in node.actions)
        await listener.until_received("alert")
        assert (node.actions.count("held"), node.actions.count("drained"), len(listener.received)) == (1, 1, 1)
        assert await alert_outcomes(fleet, "gpu-0") == [("drain", "done")]

        await proxy.down()
        cancelled = await accepted(fleet, critical("gpu-1"))
        await router(fleet).until_waiting("cannot be reached")
        await cancelled.cancel()
        await fleet.until(cancelled.describe, lambda run: run.close_time)
        await proxy.up()
        await fleet.until_node("gpu-1", lambda node: node.stage == "ready-to-repair")
