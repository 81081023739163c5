"""Tests that a node enters service only after its validation pod and fresh checks from this boot have passed."""

import asyncio

import yaml

from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import nodes
from drover.model.common import marks
from tests.support.health import VALIDATION_POD, fault, validation_pod, with_agents, worker_with
from tests.support.machines import add_cloud_group, expect_failure, run_on_node
from tests.support.operations import start, start_recall
from tests.support.shared_lab import AGENT_GROUP, DROVER_NAMESPACE


async def under_repair(fleet, node="gpu-0"):
    recall = await start_recall(fleet, node)
    await recall.until_stage("ready-to-repair")
    await recall.ask("repair")
    return recall


async def test_production_needs_passing_checks_and_an_unresponsive_agent_is_not_treated_as_absent(fleet):
    await with_agents(fleet)
    recall = await under_repair(fleet)
    findings = {
        "xid-48": "double bit error",
        "gpu-missing": "7",
        "nvml-hang": "unknown",
        "infiniband-down": "infiniband is degraded",
        "agent-down": "The agent of gpu-0",
    }
    for kind, words in findings.items():
        await fault(fleet, "gpu-0", kind)
        assert words in (await recall.refusal("production", "NodeUnhealthy", {}))["cause"], kind
        await fault(fleet, "gpu-0", "clear")
    assert (await fleet.node("gpu-0")).cordoned
    await fault(fleet, "gpu-0", "disk-full")
    await fleet.until_node("gpu-0", lambda node: node.gpus == 8)
    returned = await recall.ask("production", automatic=True)
    assert (returned["cordoned"], "disk-space is degraded" in returned["warnings"][0]) == (False, True)

    other = await under_repair(fleet, "gpu-1")
    await fault(fleet, "gpu-1", "xid-48")
    await other.ask("production", override=True, reason="the log is from before the swap")
    entry = (await fleet.node("gpu-1")).history[-1]
    assert (entry["action"], "failed" in entry["detail"]) == ("production-override", True)


async def test_a_node_passes_however_it_offers_its_gpus(fleet):
    await with_agents(fleet)
    setups = ["dra", "gke-shared", "mig", "amd"]
    counted = {"dra": {marks.GPU_COUNT: "8"}}
    await fleet.add_nodes(*(nodes.node(setup, devices=setup, labels=counted.get(setup, {})) for setup in setups))

    async def returns(name):
        recall = await under_repair(fleet, name)
        return (await recall.ask("production", automatic=True))["cordoned"] is False

    assert await asyncio.gather(*map(returns, setups)) == [True] * len(setups)


async def test_without_an_agent_a_manual_request_relies_on_kubernetes_and_automation_never_does(fleet):
    recall = await under_repair(fleet)
    assert "only a person" in (await recall.refusal("production", "NodeUnhealthy", {"automatic": True}))["cause"]
    await recall.refusal("production", "BadInput", {"automatic": True, "override": True, "reason": "x"})
    assert "went by what Kubernetes can see" in (await recall.ask("production"))["message"]


async def test_a_validation_pod_that_fails_or_times_out_keeps_the_node_in_repair(fleet):
    await with_agents(fleet)
    await worker_with(fleet, {"validation_pod": VALIDATION_POD, "validation_timeout": "6s"})
    recall = await under_repair(fleet)
    await recall.handle.signal("production", {})
    pod = await validation_pod(fleet)
    assert (pod.node, pod["spec"]["containers"][0]["resources"]["limits"]) == ("gpu-0", {"nvidia.com/gpu": "8"})
    assert (
        pod["spec"]["containers"][0]["command"]
        == yaml.safe_load(VALIDATION_POD.read_text())["spec"]["containers"][0]["command"]
    )
    await fleet.patch(pod, {"status": {"phase": "Failed", "message": "GPU 3 failed under load"}}, "status")
    status = await recall.until(lambda status: status["refused_requests"])
    assert "GPU 3 failed under load" in status["last_refusal"]["cause"]
    assert "did not finish in time" in (await recall.refusal("production", "NodeUnhealthy", {}))["cause"]
    await fleet.until(lambda: fleet.pods(namespace=DROVER_NAMESPACE), lambda pods: not pods)
    await recall.handle.signal("production", {})
    pod = await validation_pod(fleet)
    assert (await fleet.node("gpu-0")).cordoned
    await fleet.annotate(pod, lab_marks.FINISH_SECONDS, 0)
    assert (await recall.result())["stage"] == "production"


async def test_a_node_with_no_cloud_is_rebooted_by_its_agent_and_returns_only_if_that_cured_it(fleet):
    await with_agents(fleet)
    await fault(fleet, "gpu-0", "xid-79")
    await fault(fleet, "gpu-1", "xid-48", lasting=True)
    await fault(fleet, "gpu-2", "agent-down")
    uncured = await start(fleet, "RebootNode", "gpu-1", timeout="6s")
    assert not (await run_on_node(fleet, "RebootNode"))["cordoned"]
    await expect_failure(fleet, "RebootNode", "AgentSilent", "gpu-2")
    assert "has rebooted, but recovery-action of GPU-" in (await uncured.failure("NodeUnhealthy"))["cause"]
    assert (await fleet.node("gpu-1")).holds == ["reboot"]
    seen = [
        change.item
        for change in fleet.checker.changes
        if change.resource == "nodes" and change.item["metadata"]["name"] == "gpu-0"
    ]
    assert len({node["status"]["nodeInfo"]["bootID"] for node in seen}) == 2


async def test_a_new_node_is_held_until_it_passes_and_one_that_does_not_is_named_and_released_first(fleet):
    group = await add_cloud_group(fleet, size=1, name=AGENT_GROUP)
    group.conditions.without_gpus = 2
    scaling = await group.start_scale(3, timeout="8s")
    await fleet.until(group.nodes, lambda nodes: len(nodes) == 3)
    await fault(fleet, "checked-2", "xid-48")
    for name in ("checked-1", "checked-2"):
        await fleet.until_node(name, lambda node: node.holds == ["checks"])
        await fleet.annotate(name, lab_marks.ALLOCATABLE_GPUS, None)
    failure = await scaling.failure("MachinesNotReady")
    assert f"{group.machines['checked-2'].id} checked-2 (recovery-action of GPU-" in failure["cause"]
    assert [(node.name, marks.HOLDS in node.annotations) for node in await fleet.nodes()] == [
        ("checked-0", False),
        ("checked-1", False),
        ("checked-2", True),
    ]
    await group.scale(2)
    assert (len(group.done(LedgerAction.BUY)), group.released()) == (2, ["checked-2"])


async def test_a_slow_check_of_a_new_node_finishes_even_when_there_is_progress_to_report(fleet):
    group = await add_cloud_group(fleet, size=1, name=AGENT_GROUP)
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    slow = proxy.hold("PATCH /api/v1/nodes/checked-1/status")
    scaling = await group.start_scale(3)
    await slow.reached()
    await fleet.until_node("checked-2", lambda node: "passed-checks" in node.annotations.get(marks.HISTORY, ""))
    await asyncio.sleep(2)  # longer than a round
    slow.release()
    await scaling.result()
    assert sum(str(write) == "PATCH /api/v1/nodes/checked-1/status" for write in proxy.writes) == 1
    events = await fleet.kube.items("/api/v1/namespaces/default/events", fieldSelector="reason=PassedChecks")
    assert sorted(event["involvedObject"]["name"] for event in events) == ["checked-1", "checked-2"]


async def test_a_new_node_that_changes_while_it_is_being_held_is_read_again(fleet):
    group = await add_cloud_group(fleet, size=1, name=AGENT_GROUP)
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    holding = proxy.hold("PATCH /api/v1/nodes/checked-1$")
    scaling = await group.start_scale(2)
    stale = await holding.reached()
    await fleet.cordon("checked-1")
    holding.release()
    await scaling.result()
    node = await fleet.node("checked-1")
    assert (stale.status, node.holds, node["spec"].get("unschedulable")) == (409, [], True)
