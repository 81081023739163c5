"""Tests that `CheckNode` and `HealthSweep` find faults, and never report as healthy what they could not check."""

import asyncio
import json
from datetime import timedelta

import pytest
import yaml
from temporalio.service import RPCError

from drover.health.checks import CHECKS
from drover.kube.client import PatchType
from drover.kube.decode.nodes import decode_node
from drover.kube.health.agents import AgentClient
from drover.lab.manifests import nodes, workloads
from drover.model.health.results import Dimension
from drover.model.health.rules import CheckConfig
from drover.settings import Settings
from tests.support.alerts import alert_outcomes, send_alerts
from tests.support.health import fault, health_of, sweep, unhealthy_checks, with_agents, worker_with
from tests.support.machines import expect_failure, run_on_node
from tests.support.operations import OperationHandle

ALL_WELL = dict.fromkeys(Dimension, "Healthy")


async def test_each_fault_is_found_with_its_gpu_and_remedy_and_an_application_fault_is_only_recorded(fleet):
    await with_agents(fleet)
    well = await run_on_node(fleet, "CheckNode")
    assert (well["state"], unhealthy_checks(well), await health_of(fleet, "gpu-0")) == ("healthy", {}, ALL_WELL)
    assert {check.name for check in CHECKS} < {check_result["check"] for check_result in well["results"]}
    expected = {
        "xid-79": ("xid", "failed", "reboot"),
        "xid-48": ("xid", "failed", "reset-gpu"),
        "gpu-missing": ("presence", "failed", "reboot"),
        "overheat": ("temperature", "degraded", "none"),
        "disk-full": ("disk-space", "degraded", "none"),
        "nvml-hang": ("presence", "unknown", "none"),
        "power-off": ("agent", "unknown", "none"),
    }
    for kind, (check, *verdict) in expected.items():
        await fault(fleet, "gpu-0", kind)
        result = await run_on_node(fleet, "CheckNode")
        assert unhealthy_checks(result)[check] == tuple(verdict), kind
        assert check not in ("xid", "temperature") or any(
            check_result["gpu"].startswith("GPU-") and check_result["state"] == verdict[0]
            for check_result in result["results"]
        )
        await fault(fleet, "gpu-0", "clear")
    await fault(fleet, "gpu-1", "xid-31")
    [xid] = (await run_on_node(fleet, "CheckNode", "gpu-1", only="xid"))["results"]
    assert (xid["state"], "31" in xid["summary"] + json.dumps(xid["readings"])) == ("healthy", True)
    assert await health_of(fleet, "gpu-1") == {Dimension.GPU: "Healthy"}
    await fault(fleet, "gpu-1", "xid-79")
    assert "failed for other checks" in (await run_on_node(fleet, "CheckNode", "gpu-1", only="temperature"))["message"]
    for kind, state in (("clear", "Healthy"), ("xid-79", "Failed")):
        await fault(fleet, "gpu-1", kind)
        await run_on_node(fleet, "CheckNode", "gpu-1", only="xid")
        assert await health_of(fleet, "gpu-1") == {Dimension.GPU: state}
    assert (await expect_failure(fleet, "CheckNode", "BadInput", only="temprature"))[
        "way_out"
    ] == "Did you mean temperature?"


async def test_the_commands_show_each_check_with_its_age_and_what_is_stale(fleet):
    await with_agents(fleet)
    await fault(fleet, "gpu-0", "xid-79")
    assert "fallen off the bus" in (await fleet.drover("check", "gpu-0", "--only", "GPU", status=1)).output
    assert "gpu-0: failed" in (await fleet.drover("sweep", status=0)).output
    await asyncio.sleep(4)
    for interval, stale in (("5m", False), ("2s", True)):
        env = {"DROVER_HEALTH": json.dumps({"sweep_interval": interval})}
        [node] = (await fleet.drover("nodes", "gpu-0", "--json", env=env, status=0)).json["nodes"]
        hot = next(
            check_result
            for check_result in node["checks"]
            if check_result["check"] == "temperature" and check_result["state"] == "healthy"
        )
        assert (node["health"], hot["stale"], bool(hot["readings"])) == ("failed", stale, True)


async def test_a_group_without_agents_is_seen_only_through_kubernetes_and_an_amd_node_skips_nvidias_checks(fleet):
    unseen = await run_on_node(fleet, "CheckNode")
    assert "only as far as Kubernetes can see" in unseen["message"]
    assert ((await sweep(fleet))["nodes"], fleet.writes()) == ({}, [])
    await with_agents(fleet, "monitoring-only")
    await fleet.add_nodes(nodes.node("amd-0", gpus=0, capacity={"amd.com/gpu": "8"}))
    [ecc] = (await run_on_node(fleet, "CheckNode", "amd-0", only="ecc"))["results"]
    assert (ecc["state"], "AMD" in ecc["summary"]) == ("skipped", True)
    await run_on_node(fleet, "CheckNode")
    assert await health_of(fleet, "gpu-0") == ALL_WELL


async def test_a_sweep_writes_only_what_has_changed_and_heeds_other_agents_conditions(fleet):
    await with_agents(fleet)
    first = await sweep(fleet)
    assert (first["nodes"], first["changed"], len(fleet.writes())) == ({"healthy": 4}, 4, 4)
    await fault(fleet, "gpu-0", "overheat")
    conditions = {
        "gpu-1": ("KernelDeadlock", "True"),
        "gpu-2": ("AcceleratedHardwareReady", "False"),
        "gpu-3": ("KernelReady", "True"),
    }
    for node, (kind, status) in conditions.items():
        await fleet.patch(
            node, {"status": {"conditions": [{"type": kind, "status": status}]}}, "status", PatchType.STRATEGIC
        )
    second = await sweep(fleet, "checked")
    assert (second["nodes"], second["changed"]) == ({"failed": 2, "degraded": 1, "healthy": 1}, 3)
    assert await health_of(fleet, "gpu-1") == ALL_WELL | {"others": "Failed"}
    await send_alerts(fleet)
    assert (await alert_outcomes(fleet, "gpu-1"), len(fleet.writes())) == ([("repair", "observed")], 9)
    assert (await sweep(fleet, {}))["changed"] == 0
    await send_alerts(fleet)
    assert len(fleet.writes()) == 9
    await OperationHandle(fleet, await fleet.start("HealthSweep", "chekced")).failure("UnknownGroup")


async def test_the_schedule_sweeps_by_itself_and_a_node_that_hangs_is_unknown_and_delays_no_other(fleet):
    await with_agents(fleet)
    await fault(fleet, "gpu-0", "agent-hang")
    await fault(fleet, "gpu-1", "agent-down")
    worker = await worker_with(fleet, sweep=True, sweep_interval="6s")
    schedule = fleet.temporal.get_schedule_handle(f"{fleet.task_queue}-health-sweep")
    await fleet.until(lambda: health_of(fleet, "gpu-0"), lambda found: set(found.values()) == {"Unknown"})
    written = list(dict.fromkeys(write.name for write in fleet.writes("nodes")))
    assert (sorted(written[:3]), written[3], await health_of(fleet, "gpu-3")) == (
        ["gpu-1", "gpu-2", "gpu-3"],
        "gpu-0",
        ALL_WELL,
    )
    await schedule.pause()
    await worker.kill()
    worker = await worker_with(fleet, sweep=True, sweep_interval="1h")
    described = (await schedule.describe()).schedule
    assert (described.spec.intervals[0].every, described.state.paused) == (timedelta(hours=1), True)
    assert described.action.execution_timeout < timedelta(hours=1)
    await worker.kill()
    await worker_with(fleet)
    with pytest.raises(RPCError, match=r"not found|already completed"):
        await schedule.describe()


async def test_an_agent_names_the_pods_on_each_gpu_and_a_reset_fixes_only_its_own_gpu(fleet):
    await with_agents(fleet)
    pods = {}
    for name, gpus in {"first": 2, "second": 1, "third": 3}.items():
        if name == "third":
            await fleet.delete(pods["first"], grace=0)
        [pods[name]] = await fleet.apply(workloads.pod(name, gpus=gpus), on="gpu-0")
    for kind, gpu, lasting in (("xid-48", 2, False), ("xid-48", 3, False), ("xid-48", 4, True), ("xid-79", 0, False)):
        await fault(fleet, "gpu-0", kind, gpu=gpu, lasting=lasting)
    settings = Settings(**yaml.safe_load(fleet.lab.folder.settings.read_text()))
    node = decode_node(await fleet.node("gpu-0"))
    async with AgentClient(fleet.kube, settings) as agents:
        cards = await agents.list_gpus(node)
        names = [[pod.removeprefix(f"{fleet.namespace}/") for pod in card.pods] for card in cards]
        assert names == [["third"], ["third"], ["second"], ["third"], [], [], [], []]
        for index in (0, 2, 4):
            await agents.reset_gpu(node, cards[index].uuid)
        report = await agents.run_checks(node, CheckConfig(only=["xid"]), faults_only=True)
    assert [check_result.gpu for check_result in report.results] == [cards[index].uuid for index in (0, 3, 4)]
