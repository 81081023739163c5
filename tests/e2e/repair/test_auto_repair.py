"""Tests that an alert or a failed check ends with the node back in production, or with one notification."""

from datetime import UTC, datetime

from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from drover.model.health.payloads import CheckRequest
from tests.support.alerts import (
    alert,
    alert_outcomes,
    attempted_remedies,
    automation,
    cordoned_nodes,
    enable_auto_repair,
    enable_automation,
    send_alerts,
    until_needs_person,
    until_returned,
    until_started,
    xid,
)
from tests.support.health import fault, sweep
from tests.support.machines import add_cloud_group, make_unreachable, run_on_node
from tests.support.operations import add_backlog, evictions, hold_new_pods, model_server
from tests.support.servers.webhook_listener import WebhookListener
from tests.support.shared_lab import AGENT_GROUP

SICK = f"{AGENT_GROUP}-0"


async def cloud_group(fleet, size=2, fields=(), **more):
    return await add_cloud_group(fleet, size=size, name=AGENT_GROUP, **automation(**more), **dict(fields))


async def test_xid_79_evicts_its_own_pod_moves_the_others_and_ends_as_a_rebooted_node_in_production(fleet):
    group = await cloud_group(fleet)
    await fleet.apply(workloads.deployment("stricken"), on=SICK)
    await fleet.apply(*model_server(), on=SICK)
    stricken = await fleet.pod("stricken")
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        let_go = await hold_new_pods(fleet)
        await fault(fleet, SICK, "xid-79", gpu=0)
        first = xid(SICK, 79, gpu=0)
        await send_alerts(fleet, first)
        await fleet.until_gone(stricken)
        assert [write.name for write in evictions(fleet)] == [stricken.name]
        await let_go()
        node = await until_returned(fleet, SICK)
        assert (group.done(LedgerAction.REBOOT), await fleet.outages.seconds("llm")) == ([SICK], 0)
        assert "After 1 reboot" in (await listener.until_received("repair-ended"))["cause"]
        assert [message["topic"] for message in listener.received] == ["repair-started", "repair-ended"]
        assert (node.holds, node.history[0]["by"]) == ([], "alert from signal")

        # A replay does nothing. The exporter's old value, as a new alert, is only a reason to check.
        await send_alerts(fleet, first, xid(SICK, 79, gpu=0))
        assert (await alert_outcomes(fleet, SICK))[-1] == ("check", "done")
        await fleet.until(fleet.open_workflows, lambda found: not found)
        assert (await cordoned_nodes(fleet), group.done(LedgerAction.REBOOT)) == ([], [SICK])


async def test_a_failed_check_is_cured_by_a_reset_and_one_that_a_reset_does_not_cure_goes_on_to_a_reboot(fleet):
    await enable_auto_repair(fleet)
    await fault(fleet, "gpu-0", "xid-48", gpu=2)
    await fault(fleet, "gpu-1", "nvml-hang")
    await fault(fleet, "gpu-2", "xid-31")
    await sweep(fleet)
    node = await until_returned(fleet, "gpu-0")
    assert (attempted_remedies(node), await cordoned_nodes(fleet)) == (["reset-gpu"], [])
    await send_alerts(fleet, alert("gpu-3", remedy="reset-gpu", gpu="11"))
    node = await until_returned(fleet, "gpu-3")
    assert (attempted_remedies(node), "reset-gpu-failed" in node.actions) == (["reset-gpu", "reboot"], True)


async def test_a_recurring_fault_is_counted_across_runs_and_the_machine_released_after_its_replacement_joins(
    fleet,
):
    group = await cloud_group(fleet, fields={"maxNodes": 3})
    for times in (1, 2):
        await fault(fleet, SICK, "xid-79")
        await send_alerts(fleet, xid(SICK, 79))
        await until_returned(fleet, SICK, times)
    await fault(fleet, SICK, "xid-79")
    since = datetime.now(UTC)
    await send_alerts(fleet, xid(SICK, 79))
    recall = await until_started(fleet, f"recall-{SICK}", since)
    assert (await recall.result())["message"] == f"{SICK} is replaced by {AGENT_GROUP}-2."
    assert [
        entry.deed for entry in group.model.ledger_entries(LedgerAction.REBOOT, LedgerAction.BUY, LedgerAction.RELEASE)
    ][-4:] == [*(LedgerAction.REBOOT, LedgerAction.REBOOT, LedgerAction.BUY, LedgerAction.RELEASE)]
    assert (await group.nodes(), await cordoned_nodes(fleet)) == ([f"{AGENT_GROUP}-1", f"{AGENT_GROUP}-2"], [])
    seen = [change.item for change in fleet.checker.changes if change.resource == "nodes"]
    passed = next(at for at, node in enumerate(seen) if "passed-checks" in str(node["metadata"].get("annotations")))
    assert '"release"' not in str([node["metadata"].get("annotations", {}).get(marks.INTENT) for node in seen[:passed]])
    assert "outlived 2 reboots" in (await fleet.drover("history", SICK, status=0)).stdout


async def test_an_alert_that_no_check_confirms_evicts_no_pod_and_never_replaces_the_machine(fleet):
    group = await cloud_group(fleet, fields={"maxNodes": 3}, maxReboots=1)
    await fleet.apply(*model_server(), on=SICK)
    await send_alerts(fleet, alert(SICK, "Flapping", remedy="reboot", gpu="0", gpu_down="true"))
    await until_returned(fleet, SICK)
    assert await fleet.outages.seconds("llm") == 0
    await send_alerts(fleet, alert(SICK, "Flapping", remedy="replace"))
    assert "No check or validation pod has seen a fault" in await until_needs_person(fleet, SICK)
    assert (group.done(LedgerAction.REBOOT, LedgerAction.RELEASE), group.size) == ([SICK], 2)
    await fleet.drover("production", SICK, status=0)
    assert await cordoned_nodes(fleet) == []


async def test_a_machine_is_kept_for_a_person_if_it_is_protected_or_there_is_no_stock(fleet):
    group = await cloud_group(fleet, timeout="4s")
    other = f"{AGENT_GROUP}-1"
    group.conditions.stock[""] = 0
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        await run_on_node(fleet, "ProtectNode", other)
        for name in (SICK, other):
            await fault(fleet, name, "remap-failed", lasting=True)
        await sweep(fleet)
        assert "it is protected" in await until_needs_person(fleet, other)
        assert "sufficient" in await until_needs_person(fleet, SICK)
        await fleet.until(lambda: len(listener.about("needs-person")) == 2)
        assert (group.done(LedgerAction.REBOOT, LedgerAction.RELEASE), group.size) == ([], 2)
        assert "`drover release" in listener.about("needs-person")[0]["way_out"]

        await fleet.drover("production", other, "--override", "--reason", "we need it this week", status=0)
        await sweep(fleet)
        await send_alerts(fleet)
        assert (await cordoned_nodes(fleet), (await alert_outcomes(fleet, other))[-1]) == ([SICK], ("repair", "stale"))


async def test_a_second_fault_joins_the_running_repair_and_keeps_the_node_until_it_is_remediated_too(fleet):
    await enable_auto_repair(fleet)
    await fault(fleet, "gpu-0", "xid-48", gpu=1)
    await fleet.drover("halt", status=0)
    await send_alerts(fleet, xid("gpu-0", 48, gpu=1))
    recall = await until_started(fleet, "recall-gpu-0")
    await recall.until(lambda status: status["step"] == "Halted")
    await send_alerts(fleet, alert("gpu-0", "LinkDown", remedy="reboot"))
    assert await alert_outcomes(fleet, "gpu-0") == [("repair", "done"), ("repair", "joined")]
    await fleet.drover("unhalt", status=0)
    node = await until_returned(fleet, "gpu-0")
    assert (attempted_remedies(node), node.actions.count("recalled")) == (["reset-gpu", "reboot"], 1)


async def test_a_node_that_cannot_be_seen_is_neither_returned_nor_rebooted_again(fleet):
    group = await cloud_group(fleet, timeout="5s")
    await fault(fleet, SICK, "agent-down", lasting=True)
    fault_alert = xid(SICK, 79)
    await send_alerts(fleet, fault_alert)
    await send_alerts(fleet, fault_alert | {"status": "resolved"})
    assert "The agent of" in await until_needs_person(fleet, SICK)
    assert (group.done(LedgerAction.REBOOT), await cordoned_nodes(fleet)) == ([SICK], [SICK])
    await fault(fleet, SICK, "clear")
    assert "Production" in (await fleet.drover("recall", SICK, "--auto", status=0)).stdout
    assert (group.done(LedgerAction.REBOOT), await cordoned_nodes(fleet)) == ([SICK], [])


async def full_fleet(fleet, **more):
    group = await cloud_group(fleet, fields={"surge": False}, **more)
    group.conditions.stock[""] = 0
    await fleet.fill(f"{AGENT_GROUP}-1")
    await fleet.apply(workloads.stateful_set("stricken", gpus=1), on=SICK)
    await fleet.apply(workloads.stateful_set("trainer", gpus=7), on=SICK)
    await add_backlog(fleet, gpus=2)
    await fault(fleet, SICK, "xid-79", gpu=0)
    return group


async def test_on_a_full_fleet_the_node_stays_held_and_the_notification_gives_the_exact_command(fleet):
    group = await full_fleet(fleet)
    trainer = await fleet.pod("trainer")
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        await send_alerts(fleet, xid(SICK, 79, gpu=0))
        command = (await listener.until_received("drain-blocked"))["way_out"].split("`")[1]
        assert command == f"drover recall {SICK} --auto --allow no-room"
        assert ([eviction.name for eviction in evictions(fleet)], group.cloud_writes()) == (["stricken-0"], [])
        assert ((await fleet.get(trainer)).ready, await cordoned_nodes(fleet)) == (True, [SICK])
        await fleet.drover(*command.split()[1:], status=0)
        assert [(await fleet.pod(app)).node for app in ("stricken", "trainer")] == [SICK, SICK]


async def test_with_the_no_room_permission_the_node_is_repaired_in_place_and_its_pods_return_first(fleet):
    group = await full_fleet(fleet, allow=["no-room"], allowAfter="1h")
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        await send_alerts(fleet, xid(SICK, 79, gpu=0))
        await (await until_started(fleet, f"recall-{SICK}")).until_waiting("its group allows no-room from")
        assert [eviction.name for eviction in evictions(fleet)] == ["stricken-0"]
        await group.change(automation={"allowAfter": "8s"})
        await until_returned(fleet, SICK)
        await listener.until_received("repair-ended")
        assert [(await fleet.pod(app)).node for app in ("stricken", "trainer")] == [SICK, SICK]
        assert ([pod.node for pod in await fleet.pods("waiting")], group.done(LedgerAction.REBOOT)) == (
            [""] * 3,
            [SICK],
        )
        assert [message["topic"] for message in listener.received] == ["repair-started", "repair-ended"]


async def test_a_dead_node_is_rebooted_without_a_drain_though_the_worker_is_killed(fleet):
    group = await cloud_group(fleet, fields={"cloud": Cloud.AZURE})
    await fleet.apply(workloads.stateful_set("db"), on=SICK)
    worker = await fleet.start_worker()
    await make_unreachable(group, SICK, power_off=True)
    await send_alerts(fleet, alert(SICK, "NodeDown", remedy="reboot"))
    await fleet.until_node(SICK, lambda node: node.claim)
    await worker.kill()
    await fleet.start_worker()
    node = await until_returned(fleet, SICK)
    assert (group.done(LedgerAction.REBOOT, LedgerAction.START), attempted_remedies(node)) == ([SICK], ["reboot"])


async def test_a_repair_waits_for_a_driver_upgrade_and_a_person_can_take_it_over(fleet):
    await enable_auto_repair(fleet)
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    await send_alerts(fleet, xid("gpu-0", 79))
    recall = await until_started(fleet, "recall-gpu-0")
    await fleet.until_node("gpu-0", lambda node: node.claim)
    await fleet.patch("gpu-0", {"metadata": {"labels": {marks.DRIVER_UPGRADE: "drain-required"}}})
    await let_go()
    await recall.until_waiting("the GPU Operator is upgrading it")
    assert "Ready to Repair" in (await fleet.drover("recall", "gpu-0", status=0)).stdout
    await fleet.patch("gpu-0", {"metadata": {"labels": {marks.DRIVER_UPGRADE: "upgrade-done"}}})
    await recall.ask("repair")
    returned = await recall.ask("production")
    node = await fleet.node("gpu-0")
    assert (attempted_remedies(node), "taken-over" in node.actions) == ([], True)
    assert returned["warnings"] == ["Drover has not repaired Xid 79"]


async def test_a_managed_group_is_only_rebooted_or_paused(fleet):
    await enable_automation(fleet, AGENT_GROUP, kind="managed", maxReboots=1)
    await fault(fleet, "gpu-0", "xid-79")
    await send_alerts(fleet, xid("gpu-0", 79), alert("gpu-1", severity="critical"))
    await fleet.until_node("gpu-0", lambda node: "rebooted" in node.actions and not node.cordoned)
    await send_alerts(fleet, alert("gpu-0", remedy="reboot"))
    assert [(node.stage, node.holds) for node in await fleet.nodes()][:2] == [("production", ["pause"])] * 2
    assert lab_marks.POWERED_OFF not in (await fleet.node("gpu-0")).annotations


async def test_a_repair_killed_at_each_remediation_takes_every_step_once(fleet):
    group = await cloud_group(fleet, maxReboots=1)
    worker = await fleet.start_worker()
    await fault(fleet, SICK, "xid-48", gpu=0, lasting=True)
    await send_alerts(fleet, xid(SICK, 48, gpu=0))
    for action in ("resetting-gpu", "rebooting", "replacing"):
        await fleet.until_node(SICK, lambda node: action in node.actions, timeout=60)  # noqa: B023
        await worker.kill()
        worker = await fleet.start_worker()
    steps = attempted_remedies(await fleet.node(SICK))
    await (await until_started(fleet, f"recall-{SICK}")).result()
    assert steps == ["reset-gpu", "reboot", "replace"]
    assert (group.done(LedgerAction.REBOOT), group.released(), group.size) == ([SICK], [SICK], 2)


async def test_an_undo_is_not_defeated_by_the_next_sweep_and_a_gpu_that_stays_lost_is_not_waited_for(fleet):
    await enable_auto_repair(fleet, maxReboots=1)
    for name in ("gpu-0", "gpu-1"):
        await fault(fleet, name, "xid-79", gpu=0, lasting=True)
    await send_alerts(fleet, alert("gpu-0", severity="critical"))
    recall = await until_started(fleet, "recall-gpu-0")
    await recall.until_stage("ready-to-repair")
    await recall.ask("undo")
    await sweep(fleet)
    assert "outlived 1 reboot" in await until_needs_person(fleet, "gpu-1")
    assert await cordoned_nodes(fleet) == ["gpu-1"]


async def test_the_check_that_an_agent_report_starts_is_unattended(fleet):
    await enable_auto_repair(fleet)
    await send_alerts(fleet, xid("gpu-0", 79) | {"source": "agent"})
    query = f"WorkflowType = 'CheckNode' AND StartTime >= '{fleet.began.isoformat()}'"

    async def checks():
        return [run async for run in fleet.temporal.list_workflows(query)]

    [check] = await fleet.until(checks)
    history = await fleet.temporal.get_workflow_handle(check.id).fetch_history()
    [request] = history.events[0].workflow_execution_started_event_attributes.input.payloads
    assert CheckRequest.model_validate_json(request.data).is_unattended
