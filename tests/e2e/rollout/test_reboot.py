"""Tests rolling maintenance (drain, run a pod, reboot, check), which starts with one node and stops at a failure."""

from pathlib import Path

import yaml

from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from tests.support.machines import add_cloud_group, run_on_node
from tests.support.operations import OperationHandle, model_server
from tests.support.shared_lab import DROVER_NAMESPACE

EXAMPLE = Path(__file__).parents[3] / "examples" / "more" / "maintenance-pod.yaml"
POD = yaml.safe_load(EXAMPLE.read_text())


async def maintenance_pods(fleet, count, *seen):
    def running(pods):
        return len(pods) == count and all(pod.ready and pod.node not in seen for pod in pods)

    return await fleet.until(lambda: fleet.pods(namespace=DROVER_NAMESPACE), running)


async def test_one_node_goes_first_then_as_many_as_the_node_budget_allows_and_a_failure_stops_the_rollout(fleet):
    worker = await fleet.start_worker()
    group = await add_cloud_group(fleet, size=4, budget={"maxDisrupted": 2})
    await fleet.apply(*model_server(), on="gpu-0")
    await run_on_node(fleet, "ProtectNode", "gpu-1")
    command = await fleet.drover_in_background("group", "reboot", "gpu", "--run", EXAMPLE)

    [first] = await maintenance_pods(fleet, 1)
    assert (first["spec"]["hostPID"], first["spec"]["containers"][0]["image"]) == (True, "ubuntu:24.04")
    assert [node.name for node in await fleet.nodes() if node.cordoned] == [first.node] == ["gpu-1"]
    await worker.kill()
    await fleet.annotate(first, lab_marks.FINISH_SECONDS, 0)
    await fleet.start_worker()
    good, bad = await maintenance_pods(fleet, 2, first.node)
    assert group.done(LedgerAction.REBOOT) == [first.node]
    await fleet.patch(bad, {"status": {"phase": "Failed", "message": "dkms build failed"}}, "status")
    await fleet.annotate(good, lab_marks.FINISH_SECONDS, 0)
    said = (await command.finished(1)).output
    assert all(
        words in said for words in ("MaintenanceFailed", f"stopped at {bad.node}", "dkms build failed", "2 of 4")
    )
    assert group.done(LedgerAction.REBOOT) == [first.node, good.node]
    assert [(node.name, node.holds) for node in await fleet.nodes() if node.cordoned] == [(bad.node, ["reboot"])]
    assert len([write for write in fleet.writes("pods") if write.verb == "create" and not write.evicts]) == 3

    quick = {**POD, "metadata": {"annotations": {lab_marks.FINISH_SECONDS: "0"}}}
    rest = OperationHandle(fleet, await fleet.start("RebootGroup", {"group": "gpu", "run": quick, "skip_recent": "1h"}))
    assert (await rest.result())["rebooted"] == [bad.node, "gpu-0"]
    assert sorted(group.done(LedgerAction.REBOOT)) == await group.nodes()
    assert ([node for node in await fleet.nodes() if node.cordoned], await fleet.outages.seconds("llm")) == ([], 0)


async def test_a_pod_that_kubernetes_or_the_settings_refuse_is_named_before_any_node_is_touched(fleet, tmp_path):
    await add_cloud_group(fleet, size=2, budget={"maxDisrupted": 1})
    container = POD["spec"]["containers"][0]
    files = {
        "not 'Deployment'": {**POD, "kind": "Deployment"},
        "`run.spec.containers` is missing": {"spec": {}},
        'unknown field "spec.containers[0].comand"': {"spec": {"containers": [{**container, "comand": ["x"]}]}},
    }
    for words, pod in files.items():
        (tmp_path / "pod.yaml").write_text(yaml.safe_dump(pod))
        assert words in (await fleet.drover("group", "reboot", "gpu", "--run", tmp_path / "pod.yaml", status=2)).output
    planned = await fleet.drover("group", "reboot", "gpu", "--run", EXAMPLE, "--dry-run", status=0)
    assert "2 nodes would be rebooted: one first, then up to 1 at a time" in planned.output
    await fleet.start_worker(forbid="run")
    for runbook, subject in (("RebootGroup", {"group": "gpu"}), ("RebootNode", {"node": "gpu-0"})):
        await OperationHandle(fleet, await fleet.start(runbook, {**subject, "run": POD})).failure("ForbiddenBySettings")
    assert fleet.writes() == []


async def test_a_running_or_automatic_operation_survives_an_outage_that_fails_a_new_manual_request(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    group = await add_cloud_group(fleet, size=1)
    outage = proxy.answer("GET /api/v1/nodes/gpu-0", 503, times=None)
    reboot = OperationHandle(fleet, await fleet.start("RebootGroup", "gpu"))
    check = OperationHandle(fleet, await fleet.start("CheckNode", {"node": "gpu-0", "automatic": True}))
    await fleet.until(lambda: len(outage.caught) >= 4)
    await OperationHandle(fleet, await fleet.start("PauseNode", "gpu-0")).failure("KubernetesError")
    outage.release()
    await check.result()
    await reboot.result()
    assert group.done(LedgerAction.REBOOT) == ["gpu-0"]


async def test_an_unattended_reboot_of_a_group_lists_its_nodes_after_an_outage(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    group = await add_cloud_group(fleet, size=1, budget={"maxOutOfService": "100%"})
    outage = proxy.answer("GET .*/nodegroups/gpu$", 503, nth=2, times=7)  # tries that span more than five seconds
    await OperationHandle(fleet, await fleet.start("RebootGroup", {"group": "gpu", "automatic": True})).result()
    assert (len(outage.caught), group.done(LedgerAction.REBOOT)) == (7, ["gpu-0"])
