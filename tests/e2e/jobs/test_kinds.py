"""Tests each kind of multi-node job with a small stand-in for its operator."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from tests.support.fakes.job_controllers import (
    LWS,
    QUEUE,
    install_crd,
    leader_stateful_set,
    resource,
    running_controllers,
)
from tests.support.jobs import (
    add_spares,
    assert_job_unaffected,
    ever_bound,
    nodes_of,
    outage_of,
    start_job_on,
    until_job_ready,
)
from tests.support.operations import SOURCE, blockers, drain, evictions, failed_drain, plan, warnings

TWO = (SOURCE, "gpu-1")
RESTARTS = [{"event": "PodFailed", "action": "RestartJob"}]


@pytest.fixture
async def operators(fleet):
    async with AsyncExitStack() as stack:
        yield lambda *kinds, **options: stack.enter_async_context(running_controllers(fleet, *kinds, **options))


@pytest.mark.parametrize(
    ("kinds", "spec", "pods"),
    [
        (["TrainJob", "JobSet"], {}, 2),
        (["PyTorchJob"], {}, 2),
        (["MPIJob"], {}, 3),
        (["RayJob", "RayCluster"], {"shutdownAfterJobFinishes": True}, 3),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
async def test_no_rank_is_stranded_as_the_whole_job_stops_through_its_owner(fleet, operators, kinds, spec, pods):
    await operators(*kinds)
    job = await start_job_on(fleet, TWO, resource(kinds[0], **spec), pods=pods)

    result = await drain(fleet)

    assert outage_of(result)["workload"] == f"{kinds[0]} {fleet.namespace}/train"
    assert [pod.ready and pod.node != SOURCE for pod in await fleet.pods("train")] == [True] * pods
    assert (len(ever_bound(fleet)), evictions(fleet)) == (2 * pods, [])
    await assert_job_unaffected(fleet, job)


@pytest.mark.parametrize("kinds", [["MPIJob"], ["RayJob", "RayCluster"]], ids=lambda kinds: kinds[0])
async def test_the_pods_that_a_finished_job_has_left_on_the_node_are_evicted(fleet, operators, kinds):
    await operators(*kinds)
    job = await start_job_on(fleet, TWO, resource(kinds[0]), pods=3)
    [launcher] = [pod for pod in await fleet.pods("train") if objects.controller(pod)["kind"] == "Job"]
    await fleet.annotate(launcher, lab_marks.FINISH_SECONDS, 0)
    await fleet.until(
        lambda: fleet.get(job), lambda found: {"conditions", "jobDeploymentStatus"} & {*found.get("status", ())}
    )

    result = await drain(fleet)

    assert ([move["why"] for move in result["moved"]], result["outages"]) == (
        [f"{kinds[0]} {fleet.namespace}/train has ended"],
        [],
    )
    assert (len(evictions(fleet)), fleet.writes(f"{kinds[0].lower()}s")) == (1, [])


async def test_a_job_set_on_four_nodes_that_are_all_drained_restarts_once_and_spends_no_restart(fleet, operators):
    await operators("JobSet")
    four = (*TWO, "gpu-2", "gpu-3")
    job = await start_job_on(fleet, four, resource("JobSet", ranks=4, failurePolicy={"maxRestarts": 2}))
    await add_spares(fleet, 4)

    await asyncio.gather(*(drain(fleet, node, alongside=four) for node in four))

    assert await nodes_of(fleet) == ["gpu-4", "gpu-5", "gpu-6", "gpu-7"]
    assert len(ever_bound(fleet)) == 8
    await assert_job_unaffected(fleet, job)
    writes = fleet.writes()
    first_stop = next(write for write in writes if write.resource == "jobsets")
    cordons = [
        write for write in writes if write.resource == "nodes" and write.body.get("spec", {}).get("unschedulable")
    ]
    assert sorted(write.name for write in cordons if write.done_at < first_stop.sent_at) == list(four)


async def test_a_job_that_someone_else_suspends_meanwhile_is_not_resumed(fleet, operators):
    await operators("JobSet")
    job = await start_job_on(fleet, TWO, resource("JobSet"))
    proxy = await fleet.proxy()
    ours = proxy.hold(lambda request: request.is_write and "/jobsets/" in request.path)
    await fleet.start_worker(proxy)
    draining = asyncio.ensure_future(drain(fleet))

    await ours.reached()
    await fleet.patch(job, {"spec": {"suspend": True}})
    ours.release()

    assert "someone else has stopped it" in outage_of(await draining)["note"]
    assert ((await fleet.get(job))["spec"]["suspend"], fleet.writes("jobsets")) == (True, [])


async def test_a_job_whose_operator_is_down_is_resumed_and_the_drain_says_why(fleet, operators):
    controllers = await operators("PyTorchJob")
    job = await start_job_on(fleet, TWO, resource("PyTorchJob"))
    controllers.paused = True
    await fleet.start_worker(give_up_after="2s")

    failure = await failed_drain(fleet, "JobDidNotStop")

    assert "was told to stop" in failure["cause"]
    assert len(ever_bound(fleet)) == 2
    await assert_job_unaffected(fleet, job)


async def test_an_owner_that_cannot_be_used_is_a_named_blocker(fleet, operators):
    await operators("PyTorchJob")
    await install_crd(fleet.kube, "PaddleJob", "kubeflow.org/v9", "paddlejobs")
    await install_crd(
        fleet.kube, "TFJob", "kubeflow.org/v1", "tfjobs", {"type": "object", "properties": {"spec": {"type": "object"}}}
    )
    found = {"XGBoostJob": {"apiVersion": "kubeflow.org/v1", "metadata": {"uid": "none"}}}
    for kind, version in (("PaddleJob", "v9"), ("TFJob", "v1")):
        [found[kind]] = await fleet.create(
            {"apiVersion": f"kubeflow.org/{version}", "kind": kind, "metadata": {"name": "it"}}
        )
    for kind, owner in found.items():
        rank = workloads.pod(kind.lower(), gpus=0, pod_spec={"nodeName": SOURCE})
        reference = {"apiVersion": owner["apiVersion"], "kind": kind, "name": "it", "uid": objects.uid(owner)}
        rank["metadata"]["ownerReferences"] = [reference | {"controller": True}]
        await fleet.apply(rank)
    await start_job_on(fleet, TWO, resource("PyTorchJob"))
    proxy = await fleet.proxy()
    proxy.answer("PATCH .*/pytorchjobs/", 403, 'User "drover" cannot patch resource "pytorchjobs"', times=None)
    await fleet.start_worker(proxy)

    said = {
        blocker["workload"].split()[0]: (blocker["code"], blocker["cause"])
        for blocker in (await plan(fleet))["blockers"]
    }

    assert {kind: code for kind, (code, _) in said.items()} == {
        "XGBoostJob": "JobOwnerUnknown",
        "PaddleJob": "JobOwnerUnknown",
        "TFJob": "JobOwnerUnknown",
        "PyTorchJob": "JobOwnerRefused",
    }
    assert "cannot be found as v1" in said["XGBoostJob"][1]
    assert "is v9" in said["PaddleJob"][1]
    assert "has no `spec.runPolicy.suspend`" in said["TFJob"][1]
    assert "cannot patch" in said["PyTorchJob"][1]
    assert fleet.writes() == []


async def test_a_permission_that_is_lost_after_the_plan_leaves_the_job_running(fleet, operators):
    await operators("PyTorchJob")
    job = await start_job_on(fleet, TWO, resource("PyTorchJob"))
    proxy = await fleet.proxy()
    proxy.answer(
        lambda it: it.is_write and "/pytorchjobs/" in it.path, 403, 'User "drover" cannot patch it', times=None
    )
    await fleet.start_worker(proxy)

    await failed_drain(fleet, "Forbidden")

    assert (len(ever_bound(fleet)), await fleet.checker.leftovers()) == (2, [])
    await assert_job_unaffected(fleet, job)


async def test_a_leader_worker_set_loses_one_group_at_a_time(fleet, operators):
    await operators()
    await fleet.fill("gpu-1", leave=4)
    await start_job_on(fleet, [SOURCE], leader_stateful_set("serve", 2, 2, gpus=2), app="serve", pods=4)
    await fleet.apply(workloads.pdb("serve", minAvailable=2))

    result = await drain(fleet)

    assert [pod.ready and pod.node != SOURCE for pod in await fleet.pods("serve")] == [True] * 4
    assert [outage["workload"].rpartition("/")[2] for outage in result["outages"]] == ["serve group 0", "serve group 1"]
    ready, whole_groups = {}, []
    for change in sorted(fleet.checker.changes, key=lambda change: objects.version(change.item)):
        if change.resource == "pods" and (group := objects.labels(change.item).get(LWS + "group-index")):
            serving = objects.is_ready(change.item) and not (change.deleted or objects.terminating(change.item))
            ready[objects.uid(change.item)] = group if serving else None
            whole_groups.append(sum([*ready.values()].count(index) == 2 for index in "01"))
    assert min(whole_groups[whole_groups.index(2) :]) == 1


async def test_a_volcano_job_is_evicted_whole_and_its_finished_pod_keeps_the_node_from_release(fleet, operators):
    await operators("Volcano")
    job = await start_job_on(fleet, [SOURCE], resource("Volcano", ranks=3, pod={"gpus": 2}), pods=3)
    done, *_ = await fleet.pods("train")
    await fleet.annotate(done, lab_marks.FINISH_SECONDS, 0)
    await fleet.until(lambda: fleet.get(done), lambda pod: pod.phase == "Succeeded")

    result = await drain(fleet)

    assert (len(evictions(fleet)), (await fleet.get(done)).uid, outage_of(result)["ongoing"]) == (2, done.uid, False)
    await assert_job_unaffected(fleet, job)
    refused = await fleet.drover("release", SOURCE, status=3)
    assert "Volcano would run it again" in refused.output


async def test_a_volcano_job_that_an_eviction_restarts_spends_its_retry_only_by_permission(fleet, operators):
    await operators("Volcano")
    job = await start_job_on(
        fleet,
        TWO,
        resource("Volcano", policies=RESTARTS, pod={"gpus": 8, "annotations": {lab_marks.STOP_SECONDS: "1"}}),
    )

    assert "used 0 of its `maxRetry` of 3" in (await blockers(fleet))["JobWouldRetry"]
    await drain(fleet, allow="job-retry")

    assert (await fleet.get(job))["status"]["retryCount"] == 1
    assert SOURCE not in await nodes_of(fleet)


def queued(name, spec=None):
    job = workloads.indexed_job(name, 2, {"suspend": True, **(spec or {})})
    return job | {"metadata": {"name": name, "labels": QUEUE}}


async def test_a_queued_job_is_stopped_through_its_workload_and_admitted_again(fleet, operators):
    await operators("Workload", quota=2)
    job = await start_job_on(fleet, TWO, queued("train"))
    assert "can lose its admission to the next in line" in warnings(await plan(fleet))

    result = await drain(fleet)

    assert (outage_of(result)["ongoing"], fleet.writes("jobs"), len(ever_bound(fleet))) == (False, [], 4)
    await assert_job_unaffected(fleet, job)


async def test_a_job_that_loses_its_admission_is_reported_as_queued_and_its_capacity_is_released(fleet, operators):
    await operators("Workload", quota=2)
    await fleet.keep_nodes(*TWO, "gpu-2")
    job = await start_job_on(fleet, TWO, queued("train"))
    [rival] = await fleet.create(queued("rival"))
    await fleet.start_worker(give_up_after="3s")

    result = await drain(fleet)

    assert outage_of(result)["ongoing"]
    assert "has lost its admission, and is queued in Kueue" in " ".join(result["warnings"])
    await until_job_ready(fleet, 2, "rival")
    await fleet.delete(rival)
    await until_job_ready(fleet, 2)
    await assert_job_unaffected(fleet, job)


async def test_a_queued_job_that_ignores_evictions_keeps_its_admission(fleet, operators):
    await operators("Workload", quota=2)
    ignoring = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    job = await start_job_on(fleet, TWO, queued("train", {"podFailurePolicy": ignoring, "backoffLimitPerIndex": 0}))
    await fleet.create(queued("rival"))

    result = await drain(fleet)

    assert "keeps its Kueue admission" in " ".join(result["warnings"])
    assert (outage_of(result)["ongoing"], fleet.writes("workloads"), await fleet.pods("rival")) == (False, [], [])
    await assert_job_unaffected(fleet, job)
