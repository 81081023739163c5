"""Tests recovery after Temporal loses its database, or someone deletes Drover's records from the cluster."""

import asyncio
import json

from drover.kube.budgets.halt import HaltStore
from drover.kube.drain.placeholders import create_prerequisites
from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from drover.lab.invariants.cluster_state import read_mark
from drover.lab.invariants.group_rules import slots_in
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.clients.web import web_client
from tests.support.fakes.job_controllers import resource, running_controllers
from tests.support.groups import apply, cloud_writes, members, node_groups, spec_on, speed_up_clouds, start_on_groups
from tests.support.jobs import assert_job_unaffected, start_job_on, until_job_ready
from tests.support.machines import add_cloud_group, expect_failure, run_on_node
from tests.support.operations import (
    OperationHandle,
    failed_drain,
    hold_new_pods,
    model_server,
    start,
    start_drain,
    start_recall,
)
from tests.support.processes.server import serving
from tests.support.servers.own_temporal import own_temporal
from tests.support.shared_lab import DROVER_NAMESPACE, HEALTH

CONFIG_MAPS = f"/api/v1/namespaces/{DROVER_NAMESPACE}/configmaps"
ANY_TAINT = {"tolerations": [{"operator": "Exists"}]}


async def symptoms(fleet, status, **options):
    checks = (await fleet.drover("doctor", "--json", status=status, **options)).json["checks"]
    return {check["check"]: f"{check['detail']} {check['way_out']}" for check in checks if check["state"] != "ok"}


async def test_after_the_database_is_lost_each_refusal_says_so_and_recover_settles_every_mark(fleet, tmp_path):
    slow_to_stop = {lab_marks.STOP_SECONDS: "600"}
    [job] = await fleet.apply(workloads.job("tune", {"backoffLimit": 0}, annotations=slow_to_stop), on="gpu-0")
    async with own_temporal(fleet, tmp_path / "temporal") as temporal:
        env, lose = temporal.variables, temporal.lose_database
        health = json.dumps(HEALTH | {"sweep": True})
        aws, worker = speed_up_clouds(fleet)[Cloud.AWS].model, await fleet.start_worker(env=env, health=health)
        slow_dns = {"account": "aws", "manifest": {"labels": {lab_marks.DNS: "slow"}}}
        trial = OperationHandle(fleet, await fleet.start("TryAccount", slow_dns))
        await run_on_node(fleet, "PauseNode", "gpu-2")
        await (await start_recall(fleet, "gpu-3")).until_stage("ready-to-repair")
        await start_drain(fleet)
        await fleet.until(lambda: fleet.get(job), lambda found: found["spec"].get("suspend"))
        trial_group = (await trial.until(lambda status: "DNS" in status["step"]))["group"]

        await lose()
        await fleet.until(lambda: worker.log.read_text().count("worker ready"), lambda starts: starts == 2)
        await fleet.temporal.get_schedule_handle(f"{fleet.task_queue}-health-sweep").describe()
        await fleet.temporal.get_workflow_handle(f"{fleet.task_queue}-alerts").describe()
        for pod in await fleet.pods("tune"):
            await fleet.delete(pod, grace=0)
        found, repair, drain, plan = await asyncio.gather(
            symptoms(fleet, 1, env=env),
            fleet.drover("repair", "gpu-3", env=env, status=1),
            failed_drain(fleet, "NodeBusy"),
            fleet.drover("recover", "--dry-run", "--json", env=env, status=0),
        )
        for words in (found["marks"], repair.output, f"{drain['cause']} {drain['way_out']}"):
            assert ("database or namespace was lost" in words, "`drover recover`" in words) == (True, True)
        shown = {
            (row["object"], row["mark"]): row["treatment"] for row in plan.json["operations"][0]["result"]["marks"]
        }
        assert shown.items() >= {
            (("Node gpu-0", "claim"), "undone"),
            ((f"Job {fleet.namespace}/tune", "suspended-by"), "undone"),
            ((f"ConfigMap {DROVER_NAMESPACE}/drover-budget", "slots"), "undone"),
            (("Node gpu-2", "holds"), "kept"),
            (("Node gpu-3", "recall"), "continued"),
            ((f"NodeGroup {trial_group}", "trial"), "undone"),
        }
        assert (await fleet.get(job))["spec"]["suspend"]

        async with (
            serving(fleet.lab, fleet.task_queue, **env) as server,
            web_client(server.url, fleet.lab.operator_token) as api,
        ):
            page = await api.submit("/recover", step="plan")
            assert ("would be taken over" in page.words, "Undone: claim on Node gpu-0" in page.words) == (True, True)
            assert "were taken over" in (await api.post("/api/recover?wait=true")).json["message"]
        assert (await fleet.checker.leftovers(), aws.machines, aws.pools) == ([], [], {})
        await assert_job_unaffected(fleet, job)
        assert [node.name for node in await fleet.nodes() if node.cordoned] == ["gpu-2", "gpu-3"]
        again, found, _ = await asyncio.gather(
            fleet.drover("recover", env=env, status=0),
            symptoms(fleet, 0, env=env),
            fleet.drover("repair", "gpu-3", env=env, status=0),
        )
        assert ("nothing to recover" in again.output, found) == (True, {})

        # The lab's own Temporal now serves a second Drover, which finds the first one alive.
        await fleet.start_worker()
        refusal = (await fleet.drover("recover", "--json", status=3)).json["operations"][0]["error"]
        assert (refusal["code"], env["TEMPORAL_ADDRESS"] in refusal["cause"]) == ("AnotherDrover", True)
        taken = await fleet.drover(*refusal["way_out"].split("`")[1].split()[1:], status=0)
        assert "Its operations fail from now on" in taken.output
        await fleet.until(lambda: fleet.drover("resume", "gpu-1", env=env), lambda it: "has taken over" in it.output)
        await fleet.drover("production", "gpu-3", status=0)


async def test_after_the_budget_ledger_and_marks_are_deleted_one_drain_runs_and_no_node_returns(fleet):
    await add_cloud_group(fleet, size=6, budget={"maxDisrupted": 1})
    await fleet.apply(*model_server(), on="gpu-0")
    await fleet.apply(*model_server("chat"), on="gpu-1")
    await run_on_node(fleet, "PauseNode", "gpu-3")
    for node in ("gpu-4", "gpu-5"):
        await (await start_recall(fleet, node)).until_stage("ready-to-repair")
    let_go = await hold_new_pods(fleet)
    first = await start_drain(fleet)
    await first.until_waiting("is starting")
    queued = await start_drain(fleet, "gpu-1")
    await queued.until_waiting("a slot")

    await fleet.kubectl("delete", "configmap", "drover-budget.gpu", "drover-room", f"--namespace={DROVER_NAMESPACE}")
    for node, annotation in (("gpu-3", marks.HOLDS), ("gpu-4", marks.HOLDS), ("gpu-5", marks.RECALL)):
        await fleet.annotate(node, annotation, None)
    late = await start_drain(fleet, "gpu-3")

    await late.until_waiting("in use for gpu-0")
    budget = await fleet.until(
        lambda: fleet.kube.get(f"{CONFIG_MAPS}/drover-budget.gpu"), lambda it: len(slots_in(it).get("queue", ())) == 2
    )
    assert [ticket["node"] for ticket in slots_in(budget)["holders"]] == ["gpu-0"]
    for node in ("gpu-4", "gpu-5"):
        restored = await fleet.until_node(node, lambda it: read_mark(it, marks.RECALL) and read_mark(it, marks.HOLDS))
        assert (restored.cordoned, restored.stage) == (True, "ready-to-repair")
    await late.cancel()
    assert (await fleet.node("gpu-3")).cordoned
    await let_go()
    await asyncio.gather(first.result(), queued.result())


async def test_a_job_whose_move_is_deleted_while_it_is_suspended_is_resumed(fleet):
    async with running_controllers(fleet, "JobSet") as controllers:
        job = await start_job_on(fleet, ("gpu-0", "gpu-1"), resource("JobSet"))
        controllers.paused = True
        worker = await fleet.start_worker()
        draining = await start_drain(fleet)
        await fleet.until(lambda: fleet.get(job), lambda found: found["spec"].get("suspend"))
        await worker.kill()
        await draining.handle.terminate()
        await fleet.kube.request("DELETE", CONFIG_MAPS, params={"labelSelector": marks.JOB_MOVE})
        controllers.paused = False

        await fleet.start_worker()

        await fleet.until(lambda: fleet.get(job), lambda found: not found["spec"].get("suspend"))
        await until_job_ready(fleet, 2)
        await assert_job_unaffected(fleet, job)


async def test_a_deleted_namespace_or_priority_class_is_named_and_a_halt_outlasts_them(fleet):
    own, admin = f"{fleet.namespace}-own", {"KUBECONFIG": str(fleet.lab.folder.kubeconfig)}
    await fleet.apply(workloads.stateful_set("db"), on="gpu-0")
    await fleet.shared_worker()
    await fleet.kubectl("delete", "priorityclass", marks.PLACEHOLDER_PRIORITY_CLASS)
    try:
        failure = await failed_drain(fleet, "NotInstalled", dry_run=True)
        assert marks.PLACEHOLDER_PRIORITY_CLASS in failure["cause"]
        recovering = OperationHandle(fleet, await fleet.start("Recover"))
        assert "helm upgrade" in (await recovering.failure("NotInstalled"))["way_out"]
    finally:
        await create_prerequisites(fleet.kube, DROVER_NAMESPACE)

    await fleet.start_worker(env=admin, namespace=own)
    halt = HaltStore(fleet.kube, own)
    await halt.set("sam", "bad rollout")
    await fleet.until(lambda: fleet.kube.items("/apis/coordination.k8s.io/v1/namespaces/default/leases"))
    await fleet.kubectl("delete", "namespace", own)
    found, failure = await asyncio.gather(symptoms(fleet, 1), expect_failure(fleet, "DrainNode", "NotInstalled"))
    assert (list(found), f"namespace {own}" in found["installation"]) == (["installation"], True)
    assert "`drover recover`" in failure["way_out"]

    assert f"namespace {own} was created again" in (await fleet.drover("recover", status=0)).output
    assert (await fleet.until(halt.read)).reason == "bad rollout"


async def test_a_manifest_takes_its_pools_back_with_their_hibernation_and_their_unfinished_change(fleet):
    speed_up_clouds(fleet)
    await fleet.keep_nodes()
    first, changed = spec_on(Cloud.AWS, minNodes=1), spec_on(Cloud.AWS, minNodes=1, disk={"sizeGb": 300})
    other = spec_on(Cloud.GCP, minNodes=1)
    await asyncio.gather(apply(fleet, "east", first), apply(fleet, "west", other))
    [kept] = await members(fleet, "east")
    await run_on_node(fleet, "ProtectNode", kept.name)
    await apply(fleet, "east", changed)
    pools = (await node_groups(fleet))["east"]["status"]
    on_west = ANY_TAINT | {"nodeSelector": {marks.GROUP: "west"}}
    [job] = await fleet.apply(workloads.job("tune", {"backoffLimit": 0}, pod_spec=on_west))
    await (await start_on_groups(fleet, "HibernateGroups", "west")).result()

    await fleet.kubectl("delete", "nodegroup", "east", "west")
    checks = (await fleet.drover("doctor", "--json", status=0)).json["checks"]
    orphans = " ".join(check["detail"] for check in checks if check["check"].startswith("orphaned"))
    for name in ("pool east", pools["pool"]["name"], "pool west", f"Job {fleet.namespace}/tune"):
        assert name in orphans
    sent = len(cloud_writes(fleet))
    plan = await apply(fleet, "west", other, dry_run=True)
    assert ("would take back pool west" in plan["message"], await node_groups(fleet)) == (True, {})

    await fleet.kube.request("DELETE", f"{CONFIG_MAPS}/drover-group.west")  # only cloud and job records remain
    assert "took back pool west" in (await apply(fleet, "west", other))["message"]
    assert len(cloud_writes(fleet)) == sent
    woken = await (await start_on_groups(fleet, "WakeGroups", "west")).result()
    assert woken["resumed"] == [f"Job {fleet.namespace}/tune"]
    await assert_job_unaffected(fleet, job)

    await run_on_node(fleet, "UnprotectNode", kept.name)
    assert (await apply(fleet, "east", changed))["released"] == [kept.name]
    assert list(fleet.lab.clouds.emulators[Cloud.AWS].model.pools) == [pools["pool"]["name"]]


async def test_a_reboot_is_sent_once_without_its_intent_and_leaves_its_node_held_without_its_claim(fleet):
    group = await add_cloud_group(fleet, size=2, budget={"maxDisrupted": 2})
    group.conditions.boot_seconds = 3
    kept, stopped = [await start(fleet, "RebootNode", node) for node in ("gpu-0", "gpu-1")]
    for node, annotation in (("gpu-0", marks.INTENT), ("gpu-1", marks.CLAIM)):
        await fleet.until_node(node, lambda found: (read_mark(found, marks.INTENT) or {}).get("accepted"))
        await fleet.annotate(node, annotation, None)

    await asyncio.gather(kept.result(), stopped.failure("Cancelled"))

    assert sorted(group.done(LedgerAction.REBOOT)) == ["gpu-0", "gpu-1"]
    assert [node.cordoned for node in await fleet.nodes()] == [False, True]
