"""Tests that a drain for a cloud's notice moves as many pods as it can, and stops each in time for its grace period."""

import time

from drover.lab.manifests import workloads
from tests.support.alerts import (
    alert_outcomes,
    cordoned_nodes,
    critical,
    enable_automation,
    notice,
    send_alerts,
    until_started,
)
from tests.support.operations import OperationHandle, evictions, failed_drain, hold_new_pods, model_server, start_drain
from tests.support.servers.webhook_listener import WebhookListener


def with_grace(seconds):
    return {"pod_spec": {"terminationGracePeriodSeconds": seconds}}


def stopped_at(fleet):
    return {write.name: write.done_at for write in fleet.writes("pods") if write.removes}


async def test_thirty_seconds_are_enough_to_move_the_pods_that_fit_and_to_stop_the_rest_in_time(fleet):
    group = await enable_automation(fleet, limit=1)
    closed = {"start": time.strftime("%H:%M", time.gmtime(time.time() + 7200))}
    closed["end"] = time.strftime("%H:%M", time.gmtime(time.time() + 9000))
    await fleet.patch(group, {"spec": {"budget": {"maxDisrupted": 1, "windows": [closed]}}})
    await fleet.apply(*model_server(**with_grace(5)), workloads.stateful_set("db", **with_grace(5)), on="gpu-0")
    await fleet.apply(workloads.deployment("huge", gpus=5, **with_grace(20)), on="gpu-0")
    await fleet.apply(workloads.pod("notebook", **with_grace(18)), on="gpu-0")
    await fleet.fill("gpu-1", "gpu-2", leave=1)
    await fleet.fill("gpu-3")
    huge = await fleet.pod("huge")
    await send_alerts(fleet, critical("gpu-3"))
    await send_alerts(fleet, critical("gpu-2"))
    assert await alert_outcomes(fleet, "gpu-2") == [("recall", "breaker-open")]

    deadline = time.time() + 30
    await send_alerts(fleet, notice("gpu-0", 30))
    assert (await fleet.node("gpu-0")).holds[0] == "notice"
    await (await until_started(fleet, "notice-gpu-0")).result()
    stopped = stopped_at(fleet)
    assert deadline - 23 < stopped[huge.name] < deadline - 20
    assert deadline - 21 < stopped["notebook"] < deadline - 18
    assert (await fleet.outages.seconds("llm"), await fleet.pods(on="gpu-0")) == (0, [])
    assert (await fleet.pod("db")).node in ("gpu-1", "gpu-2")
    assert (await fleet.pod("huge")).node == ""


async def test_a_pdb_is_overridden_only_where_the_group_allows_and_else_the_pod_is_reported(fleet):
    group = await enable_automation(fleet)
    for name, node in (("kept", "gpu-0"), ("lost", "gpu-1")):
        pinned = {"terminationGracePeriodSeconds": 2, "nodeSelector": {"kubernetes.io/hostname": node}}
        await fleet.apply(workloads.stateful_set(name, pod_spec=pinned), workloads.pdb(name, minAvailable=1))
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        await send_alerts(fleet, notice("gpu-0", 4))
        assert "kept-0 cannot be stopped" in (await listener.until_received("drain-blocked"))["title"]
        await fleet.patch(group, {"spec": {"automation": {"noticeOverridesBudgets": True}}})
        deadline = time.time() + 11
        await send_alerts(fleet, notice("gpu-1", 11))
        await fleet.until_node("gpu-1", lambda node: "drained" in node.actions)
        assert list(stopped_at(fleet)) == ["lost-0"]
        assert deadline - 5 < stopped_at(fleet)["lost-0"] < deadline - 2
        assert "budget-override" in (await fleet.node("gpu-1")).actions

        drain = await until_started(fleet, "notice-gpu-0")
        await fleet.delete("gpu-0")
        await drain.failure("NodeGone")
        assert len(listener.about("drain-blocked")) == 1


async def test_a_notice_takes_over_a_running_drain_but_waits_for_unhalt(fleet):
    await enable_automation(fleet)
    await failed_drain(fleet, "BadInput", notice=True)
    await fleet.apply(*model_server(**with_grace(1)), on="gpu-0")
    await fleet.apply(workloads.pod("notebook"), on="gpu-1")
    let_go = await hold_new_pods(fleet)
    earlier = await start_drain(fleet)
    await earlier.until_waiting("is starting")
    await send_alerts(fleet, notice("gpu-0", 600, "maintenance"))
    await earlier.failure("Cancelled")
    await let_go()
    await fleet.until_node("gpu-0", lambda node: "drained" in node.actions)
    assert (await fleet.outages.seconds("llm"), len(await fleet.pods("llm", on="gpu-0"))) == (0, 0)

    await fleet.drover("halt", status=0)
    before = len(evictions(fleet))
    await fleet.patch("gpu-1", {"spec": {"taints": [_SPOT_TAINT]}})
    await (await until_started(fleet, "notice-gpu-1")).until(lambda status: status["step"] == "Halted")
    assert (await cordoned_nodes(fleet), len(evictions(fleet))) == (["gpu-0", "gpu-1"], before)
    await fleet.drover("unhalt", status=0)
    await fleet.until_node("gpu-1", lambda node: "drained" in node.actions)


async def test_a_drain_stops_no_pod_while_a_notice_is_on_its_way_to_take_the_node_over(fleet):
    await enable_automation(fleet)
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    earlier = await start_drain(fleet)
    await earlier.until_waiting("is starting")
    taking_over = proxy.hold(lambda request: request.is_write and '"notice":true' in str(request.body))
    await send_alerts(fleet, notice("gpu-0", 600, "maintenance"))
    await taking_over.reached()
    last_looks = proxy.hold("GET .*/drover-halt", nth=3)  # one comes before each try to stop the pod
    await let_go()
    await fleet.until(lambda: last_looks.was_reached or evictions(fleet))
    assert evictions(fleet) == []
    last_looks.release()
    taking_over.release()
    await earlier.failure("Cancelled")
    await fleet.until_node("gpu-0", lambda node: "drained" in node.actions)


async def test_a_drain_for_a_notice_that_was_lifted_says_so_and_one_for_no_notice_is_bad_input(fleet):
    await enable_automation(fleet)
    await send_alerts(fleet, notice("gpu-0", 600, "maintenance"))
    await (await until_started(fleet, "notice-gpu-0")).result()
    await fleet.drover("resume", "gpu-0", status=0)
    for node, code in (("gpu-0", "Superseded"), ("gpu-1", "BadInput")):
        await OperationHandle(fleet, await fleet.start("DrainNode", {"node": node, "notice": True})).failure(code)
        assert (await fleet.node(node)).holds == []


async def test_maintenance_weeks_away_takes_no_more_of_a_group_than_its_limit_until_it_is_near(fleet):
    group = await enable_automation(fleet, limit=1)
    await send_alerts(fleet, *(notice(f"gpu-{number}", 14 * 86400, "maintenance") for number in range(3)))
    assert (await cordoned_nodes(fleet), await alert_outcomes(fleet, "gpu-2")) == (["gpu-0"], [("drain", "deferred")])
    await fleet.until_node("gpu-0", lambda node: "drained" in node.actions)
    await fleet.drover("resume", "gpu-0", status=0)
    await fleet.until(lambda: cordoned_nodes(fleet), lambda names: names in (["gpu-1"], ["gpu-2"]))
    await fleet.patch(group, {"spec": {"automation": {"noticeLead": "15d"}}})
    for name in ("gpu-1", "gpu-2"):
        await fleet.until_node(name, lambda node: "drained" in node.actions)
    assert (await fleet.drover("breaker", "show", "--json", status=0)).json == {"open": []}


_SPOT_TAINT = {"key": "aws-node-termination-handler/spot-itn", "value": "event-1", "effect": "NoSchedule"}
