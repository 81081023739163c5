"""Tests that the router applies each alert once, to the right node, and that a storm cannot disable the fleet."""

import asyncio

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from drover.lab.manifests import nodes
from drover.model.common import marks
from tests.support.alerts import (
    alert,
    alert_outcomes,
    alerts_seen_on,
    cordoned_nodes,
    critical,
    enable_automation,
    router,
    rules_json,
    send_alerts,
    timestamp_in,
    until_started,
    xid,
)
from tests.support.groups import group_actions, manifest, on_node
from tests.support.operations import model_server, start_drain
from tests.support.servers.webhook_listener import WebhookListener


async def test_by_default_the_router_only_records_what_it_would_have_done(fleet):
    fault = xid("gpu-0", 79) | {"summary": "\x1b[31m[bold]fell off[/bold]"}
    await send_alerts(fleet, fault)
    assert (await alert_outcomes(fleet, "gpu-0"), await cordoned_nodes(fleet)) == ([("repair", "observed")], [])
    written = len(fleet.writes("nodes"))
    await send_alerts(fleet, fault)
    assert len(fleet.writes("nodes")) == written
    shown = (await fleet.drover("history", "gpu-0", status=0)).stdout
    assert "Xid 79: \\x1b[31m[bold]fell off[/bold]. Drover would repair the node: automation is off" in shown

    await enable_automation(fleet)
    await fleet.patch("gpu-1", {"metadata": {"labels": {marks.AUTOMATION: "Off"}}})
    await send_alerts(fleet, critical("gpu-1"), fault)
    assert (await alert_outcomes(fleet, "gpu-1"), await cordoned_nodes(fleet)) == ([("recall", "observed")], ["gpu-0"])


async def test_a_critical_alert_recalls_once_and_neither_its_resolution_nor_its_replay_changes_that(fleet):
    await enable_automation(fleet)
    await fleet.apply(*model_server(), on="gpu-0")
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        fault = critical("gpu-0")
        await send_alerts(fleet, fault, fault)
        assert (await fleet.node("gpu-0")).stage == "recalled"
        recall = await until_started(fleet, "recall-gpu-0")
        told = await listener.until_received("needs-person")
        assert ("Trouble" in told["cause"], "`drover repair gpu-0`" in told["way_out"]) == (True, True)
        await send_alerts(fleet, fault | {"status": "resolved"})
        node = await fleet.node("gpu-0")
        assert (node.stage, node.cordoned, await fleet.outages.seconds("llm")) == ("ready-to-repair", True, 0)

        await recall.ask("undo")
        await recall.result()
        from_another_replica = fault | {"id": "another"}
        await send_alerts(fleet, fault, from_another_replica)
        assert (await alert_outcomes(fleet, "gpu-0"), await cordoned_nodes(fleet)) == (
            [("recall", "done"), ("recall", "stale")],
            [],
        )
        assert (await fleet.node("gpu-0")).actions.count("recalled") == 1
        await send_alerts(fleet, critical("gpu-0"))
        assert await cordoned_nodes(fleet) == ["gpu-0"]


async def test_rules_choose_the_action_and_an_applications_xid_is_only_recorded(fleet):
    await enable_automation(fleet)
    await fleet.apply(*model_server(), on="gpu-2")
    own = rules_json(
        {"match": {"alertname": "Fan.*", "Team": "hw"}, "action": "pause"},
        {"match": {"alertname": "Kernel", "group": "plain"}, "action": "drain"},
        {"match": {"alertname": "Odd"}, "action": "check"},
    )
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks, alert_rules=own)
        broken_query = critical("gpu-0", alertname="DatasourceNoData")
        await send_alerts(
            fleet, *(xid("gpu-0", number, severity="critical") for number in (13, 31, 43, 999)), broken_query
        )
        assert sorted(await alert_outcomes(fleet, "gpu-0")) == [("notify", "done"), *[("record", "done")] * 4]
        assert "Xid 999" in (await listener.until_received("alert"))["cause"]
        await send_alerts(fleet, alert("gpu-1", "FanSlow", team="HW"), alert("gpu-2", "Kernel"), alert("gpu-3", "Odd"))
        await fleet.until_node("gpu-2", lambda node: "drained" in node.actions)
        assert [node.holds for node in await fleet.nodes()] == [[], ["pause"], ["drain"], []]
        assert (await alert_outcomes(fleet, "gpu-3"), await fleet.outages.seconds("llm")) == ([("check", "done")], 0)


async def test_an_alert_that_is_bad_or_names_no_single_node_is_recorded_and_the_rest_are_handled(fleet):
    await enable_automation(fleet)
    await fleet.create(manifest("watched", on_node("gpu-3", kind="monitoring-only")))
    address = {"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.5"}]}}
    await fleet.patch("gpu-1", address, "status")
    await send_alerts(fleet, alert("gpu-0"))
    await router(fleet).handle.signal("alert", RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{node")))
    status = await send_alerts(
        fleet,
        critical("", Hostname="dcgm-exporter-x7k2p", instance="10.0.0.9:9400"),
        {"nod": "gpu-0"},
        17,
        critical("", Hostname="dcgm-exporter-b5n8q", instance="10.0.0.5:9400"),
        critical("gpu-3"),
    )
    assert await cordoned_nodes(fleet) == ["gpu-1"]
    assert status["fates"] == {"done": 2, "unmatched": 1, "unusable": 3, "monitored": 1}
    recorded = " ".join(status["unplaced"])
    for words in ("not JSON", "no node is dcgm-exporter-x7k2p or 10.0.0.9:9400", "Did you mean node?", "monitoring"):
        assert words in recorded


async def test_a_storm_stops_at_the_limit_and_the_breaker_outlives_everything_but_a_reset(fleet):
    names = [f"gpu-{number}" for number in range(20)]
    await fleet.add_nodes(*map(nodes.node, names[4:]))
    await enable_automation(fleet, limit="20%")
    await fleet.cordon("gpu-19")
    async with WebhookListener() as listener:
        workers = [await fleet.start_worker(webhooks=listener.webhooks) for _ in range(2)]
        storm = [critical(name) for name in names[:16]]
        await asyncio.gather(*(send_alerts(fleet, firing) for firing in storm))
        held = [name for name in await cordoned_nodes(fleet) if name != "gpu-19"]
        assert len(held) == 3
        told = await listener.until_received("breaker-open")
        assert ("at most 4 nodes" in told["cause"], "`drover breaker reset plain`" in told["way_out"]) == (True, True)

        for name in held:
            await fleet.until_node(name, lambda node: node.stage == "ready-to-repair")
        await asyncio.gather(*(worker.kill() for worker in workers))
        await router(fleet).handle.terminate()
        await fleet.start_worker(webhooks=listener.webhooks)
        await fleet.kubectl("delete", "configmap", "drover-budget.plain", "--namespace=gpu-drover")
        await fleet.drover("recall", "--undo", *held, status=0)
        await send_alerts(fleet, *storm)
        assert await cordoned_nodes(fleet) == ["gpu-19"]
        assert "plain" in (await fleet.drover("breaker", "show", status=0)).stdout
        assert "breaker open" in (await fleet.drover("groups", status=0)).output
        assert "Did you mean plain?" in (await fleet.drover("breaker", "reset", "plane", status=2)).stderr
        assert (await fleet.drover("breaker", "reset", "Plain", "--json", status=0)).json["was_open"]
        stopped = next(firing for firing in storm if firing["node"] not in held)
        await send_alerts(fleet, stopped)
        assert sorted(await cordoned_nodes(fleet)) == sorted([stopped["node"], "gpu-19"])
        assert (len(listener.about("breaker-open")), await group_actions(fleet, "plain")) == (1, ["breaker-reset"])
    most = 0
    state = {}
    for change in (node_change for node_change in fleet.checker.changes if node_change.resource == "nodes"):
        state[change.item["metadata"]["name"]] = bool(change.item["spec"].get("unschedulable"))
        most = max(most, sum(state.values()))
    assert most == 4


async def test_a_fault_just_after_a_boot_or_during_a_driver_upgrade_counts_only_if_it_lasts(fleet):
    group = await enable_automation(fleet, bootGrace="1h")
    await fleet.patch("gpu-2", {"metadata": {"labels": {marks.DRIVER_UPGRADE: "pod-restart-required"}}})
    passing = critical("gpu-0")
    await send_alerts(fleet, passing, critical("gpu-1"), critical("gpu-2"))
    await send_alerts(fleet, passing | {"status": "resolved"})
    assert (await alert_outcomes(fleet, "gpu-1"), await cordoned_nodes(fleet)) == ([("recall", "deferred")], [])
    await fleet.patch(group, {"spec": {"automation": {"bootGrace": "0s"}}})
    await fleet.until_node("gpu-1", lambda node: node.cordoned)
    assert (await alert_outcomes(fleet, "gpu-0"), await cordoned_nodes(fleet)) == ([("recall", "resolved")], ["gpu-1"])
    await fleet.patch("gpu-2", {"metadata": {"labels": {marks.DRIVER_UPGRADE: "upgrade-done"}}})
    await fleet.until_node("gpu-2", lambda node: node.cordoned)


async def test_no_alert_is_lost_or_repeated_when_the_router_continues_as_new(fleet):
    await send_alerts(fleet, alert("gpu-0"))
    handle = router(fleet).handle
    first = (await handle.describe()).run_id
    stream = [alert(f"nowhere-{number}") for number in range(1600)]
    for number in range(40):
        stream[number * 40] = alert("gpu-1", f"Real{number}") | {"starts_at": timestamp_in(-number)}
    for start in range(0, len(stream), 50):
        await asyncio.gather(*(handle.signal("alert", firing) for firing in stream[start : start + 50]))
    status = await send_alerts(fleet, alert("gpu-0"))
    assert (await handle.describe()).run_id != first
    assert (status["received"], status["fates"]) == (1602, {"done": 42, "unmatched": 1560})
    assert sorted(seen["words"] for seen in alerts_seen_on(await fleet.node("gpu-1"))) == sorted(
        f"Real{n}" for n in range(40)
    )


async def test_a_blocked_drain_and_an_overdue_recall_are_notified_once(fleet):
    await enable_automation(fleet, overdueAfter="2s")
    await fleet.fill("gpu-0", "gpu-1")
    async with WebhookListener() as listener:
        await fleet.start_worker(
            webhooks=listener.webhooks, alert_rules=rules_json({"match": {"a": "b"}, "action": "drain"})
        )
        await send_alerts(fleet, critical("gpu-0"), alert("gpu-1", a="b"))
        await listener.until_received("recall-overdue")
        await fleet.until(lambda: len(listener.about("drain-blocked")) == 2)
        await fleet.until_node("gpu-0", lambda node: '"overdue":true' in node.annotations[marks.RECALL])
        told = {message["node"]: message for message in listener.about("drain-blocked")}
        assert "`drover recall gpu-0 --allow bare-pods`" in told["gpu-0"]["way_out"]
        assert "filler-gpu-1 has no controller" in told["gpu-1"]["cause"]
        assert (len(listener.about("recall-overdue")), await cordoned_nodes(fleet)) == (1, ["gpu-0", "gpu-1"])


async def test_an_alert_and_an_automatic_drain_survive_an_unreachable_cluster(fleet):
    await enable_automation(fleet)
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await proxy.down()
    await router(fleet).handle.signal("alert", critical("gpu-0"))
    automatic = await start_drain(fleet, "gpu-1", automatic=True)
    await (await start_drain(fleet, "gpu-2")).failure("ClusterUnreachable")
    await router(fleet).until_waiting("cannot be reached")
    await proxy.up()
    await automatic.result()
    await fleet.until(lambda: cordoned_nodes(fleet), lambda names: names == ["gpu-0", "gpu-1"])
