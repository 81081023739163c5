"""Tests that groups and GPU pools scale up for pending pods and release idle nodes, with a real scheduler."""

import asyncio

import pytest

from drover.kube.budgets.halt import HaltStore
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import nodes, volumes, workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.groups import apply, assert_apply_refused, gpus, members, node_groups, spec_on, speed_up_clouds
from tests.support.machines import add_cloud_group, expect_failure, run_on_node
from tests.support.operations import OperationHandle, methods, model_server
from tests.support.shared_lab import AGENT_GROUP, DROVER_NAMESPACE
from tests.support.sweeps import sample

SOON = {"idleAfter": "1s"}
_OWN_NODE = {"topologyKey": marks.HOSTNAME, "labelSelector": {"matchLabels": {"app": "train"}}}
APART = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_OWN_NODE]}}}
GATED = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
ANY_TAINT = {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}


async def autoscaled(fleet, cloud=Cloud.AWS, size=0, name="gpu", **fields):
    group = await add_cloud_group(fleet, cloud, size, name, **{"autoscaling": True} | fields)
    await fleet.shared_worker()
    return group


async def operations(fleet, *types):
    """Return the operations that Temporal lists as started since the test began."""
    listed = fleet.temporal.list_workflows(f"StartTime >= '{fleet.began.isoformat()}'")
    return [execution async for execution in listed if execution.workflow_type in types]


async def told(fleet, words):
    """Wait until some pod has an Event with this text, and return the names of all such pods."""

    async def read():
        events = await fleet.kube.items(f"/api/v1/namespaces/{fleet.namespace}/events")
        return [
            event["involvedObject"]["name"]
            for event in events
            if event["reason"] == "NoGroupFits" and words in event["message"]
        ]

    return await fleet.until(read)


async def looked_again(fleet, name):
    """Wait until a worker has planned for all the pods that are pending now."""
    await fleet.create(workloads.pod(name, gpus=64))
    await fleet.until(lambda: told(fleet, "asks for 64"), lambda pods: name in pods)


async def settled(fleet, name="gpu"):
    async def read():
        return (await node_groups(fleet))[name]["status"].get("autoscaler", {})

    record = await fleet.until(read, lambda record: not record.get("purchases"))
    await fleet.until(fleet.open_workflows, lambda running: not running)
    return record


@pytest.mark.sweep
async def test_on_every_cloud_a_group_scales_up_from_zero_by_the_fewest_nodes_and_returns_to_its_minimum(fleet):
    await fleet.keep_nodes()
    emulators = speed_up_clouds(fleet)
    clouds = {cloud: emulators[cloud] for cloud in sample(Cloud, Cloud.AWS, Cloud.GCP)}
    await asyncio.gather(
        *(apply(fleet, cloud_name, spec_on(cloud_name, autoscaling=SOON, gpuLimit=16)) for cloud_name in clouds)
    )
    aimed = {
        cloud_name: {"nodeSelector": {marks.GROUP: cloud_name, marks.CAPACITY_TYPE: "OnDemand"}, **ANY_TAINT}
        for cloud_name in clouds
    }
    work = await fleet.apply(
        *(workloads.deployment(cloud_name, 3, gpus=4, pod_spec=aimed[cloud_name]) for cloud_name in clouds)
    )
    await fleet.create(workloads.pod("one-too-many", gpus=8, pod_spec=aimed[Cloud.AWS]))
    assert await told(fleet, "aws: its `gpuLimit` is 16") == ["one-too-many"]
    await fleet.patch((await node_groups(fleet))["gcp"], {"spec": {"minNodes": 1}})
    await fleet.delete(await fleet.pod("one-too-many"))
    await fleet.clear(*work)
    await fleet.until(fleet.nodes, lambda nodes: [node.labels[marks.GROUP] for node in nodes] == ["gcp"])
    await settled(fleet, "gcp")
    for cloud, emulator in clouds.items():
        done = [len(emulator.model.ledger_entries(deed)) for deed in (LedgerAction.BUY, LedgerAction.RELEASE)]
        assert done == [2, 1 if cloud is Cloud.GCP else 2], cloud


async def test_two_workers_and_a_kill_provision_nothing_more_for_pods_that_fit_on_a_booting_node(fleet):
    workers = await asyncio.gather(fleet.start_worker(), fleet.start_worker())
    group = await autoscaled(fleet, name=AGENT_GROUP)
    group.conditions.boot_seconds = 3600
    first = await fleet.create(workloads.deployment("first", 2, gpus=2))
    await fleet.until(lambda: group.done(LedgerAction.BUY))
    await workers[0].kill()
    more = await fleet.create(workloads.deployment("more", 2, gpus=2), workloads.pod("gated", gpus=8, pod_spec=GATED))
    await looked_again(fleet, "witness")
    assert group.size == 1
    last = await fleet.create(workloads.deployment("last", gpus=2))  # it does not wait for the first node
    await fleet.until(lambda: len(group.done(LedgerAction.BUY)) == 2)
    for machine in group.machines.values():
        group.model.finish_booting(machine)
    await fleet.until_ready(*first, more[0], *last)
    await settled(fleet, AGENT_GROUP)
    assert len(group.done(LedgerAction.BUY)) == 2
    for node in await members(fleet, AGENT_GROUP):
        assert ("passed-checks" in node.annotations[marks.HISTORY], node.labels[marks.CAPACITY_TYPE]) == (
            True,
            "OnDemand",
        )


async def test_a_node_without_its_gpus_counts_as_arriving_and_is_named_and_released_at_the_deadline(fleet):
    group = await autoscaled(fleet, autoscaling={"readyWithin": "8s", "retryAfter": "1s"})
    group.conditions.without_gpus = 1
    work = await fleet.create(workloads.deployment("llm"))
    await fleet.until(group.nodes)
    await looked_again(fleet, "witness")
    broken = group.machines["gpu-0"].id
    assert (group.size, len(await fleet.open_workflows())) == (1, 1)
    await fleet.until_ready(*work)
    await settled(fleet)
    assert (group.done(LedgerAction.BUY), group.released()) == (["gpu-0", "gpu-1"], ["gpu-0"])
    [failure] = [entry for entry in (await group.read())["status"]["history"] if entry["action"] == "purchase-failed"]
    assert f"MachinesNotReady in gpu: Not Ready with all GPUs, and still billed: {broken} gpu-0" in failure["detail"]


async def test_a_broken_node_that_was_provisioned_for_the_minimum_is_released_too(fleet):
    group = await autoscaled(fleet, autoscaling={"readyWithin": "8s", "retryAfter": "1s"})
    group.conditions.without_gpus = 1
    await group.change(minNodes=1)
    await fleet.until(group.read, lambda _: len(group.done(LedgerAction.BUY)) == 2)
    await settled(fleet)
    assert (group.done(LedgerAction.BUY), group.released()) == (["gpu-0", "gpu-1"], ["gpu-0"])


async def test_a_terminated_node_request_releases_a_machine_that_never_joins(fleet):
    group = await autoscaled(fleet, size=1, minNodes=1, autoscaling={"readyWithin": "4s"})
    await fleet.fill("gpu-0")
    group.conditions.never_join = 1
    work = await fleet.create(workloads.deployment("llm"))
    await fleet.until(lambda: group.done(LedgerAction.BUY))
    [purchase] = await operations(fleet, "BuyNodes")
    await fleet.delete(*work)
    await fleet.temporal.get_workflow_handle(purchase.id).terminate()
    await fleet.until(group.released, lambda released: released == ["gpu-1"])
    await settled(fleet)


async def test_a_cancelled_node_request_is_not_made_again_at_once(fleet):
    group = await autoscaled(fleet)
    group.conditions.boot_seconds = 3600
    await fleet.create(workloads.deployment("llm"))
    await fleet.until(lambda: group.done(LedgerAction.BUY))
    [purchase] = await fleet.until(lambda: operations(fleet, "BuyNodes"))

    await OperationHandle(fleet, purchase).cancel()

    assert await told(fleet, "gpu: its last node request failed: Cancelled")
    await settled(fleet)
    assert (group.done(LedgerAction.BUY), group.released()) == (["gpu-0"], [])


async def test_where_the_cheapest_group_has_no_stock_the_next_is_taken_on_every_cloud(fleet):
    by_price = [Cloud.LAMBDA, Cloud.AWS, Cloud.AZURE, Cloud.GCP]
    groups = [await autoscaled(fleet, cloud, name=cloud) for cloud in by_price]
    prices = [group.emulator.api.offers[0].price for group in groups]
    assert prices == sorted(prices)
    for group in groups[:-1]:
        group.conditions.stock[""] = 0
    await fleet.apply(workloads.deployment("llm"))
    groups[-1].conditions.stock[""] = 0
    await fleet.create(workloads.pod("large", gpus=8))
    assert await told(fleet, "gcp: its last node request failed: OutOfStock") == ["large"]
    assert [(await settled(fleet, group.name))["back_offs"][0].get("failures", 1) for group in groups] == [1] * 4
    assert [group.size for group in groups] == [0, 0, 0, 1]


@pytest.mark.parametrize(("cloud", "boot_seconds"), [(Cloud.AWS, 0.05), (Cloud.GCP, 3600)])
async def test_a_job_for_which_the_cloud_has_too_few_machines_keeps_none(fleet, cloud, boot_seconds):
    group = await autoscaled(fleet, cloud, 1)
    await fleet.fill("gpu-0")
    group.conditions.stock[""], group.conditions.boot_seconds = 2, boot_seconds
    await fleet.create(
        workloads.job("train", {"completionMode": "Indexed", "parallelism": 3, "completions": 3}, gpus=8)
    )
    await told(fleet, "gets all its nodes or none. No autoscaled group can hold it. gpu: the job needs 3 more nodes")
    await settled(fleet)
    assert sorted(group.released()) == sorted(group.done(LedgerAction.BUY))
    assert (len(group.released()), group.size, await group.nodes()) == (2, 1, ["gpu-0"])


async def test_an_idle_node_with_local_data_is_kept_until_its_claim_is_declared_a_cache(fleet):
    volume, claim = volumes.local_disk("scratch", "gpu-0")
    group = await add_cloud_group(fleet, size=1, autoscaling=SOON)
    await fleet.apply(volume, claim)
    await fleet.shared_worker()
    kept = await fleet.until_node("gpu-0", lambda node: node.history)
    assert [(entry["action"], "scratch" in entry["detail"]) for entry in kept.history] == [("needs-person", True)]
    assert group.cloud_writes() == []
    await fleet.annotate(claim, marks.CACHE)
    await fleet.until(group.released)
    await settled(fleet)


async def test_a_pod_that_binds_to_an_idle_node_at_the_last_moment_keeps_it(fleet):
    group = await add_cloud_group(fleet, size=1, autoscaling=SOON)
    proxy = await fleet.proxy()
    held = proxy.hold(lambda request: request.method == "PATCH" and marks.CLAIM in str(request.body), after=True)
    await fleet.start_worker(proxy)
    await held.reached()
    node = await fleet.node("gpu-0")
    assert (node.cordoned, set(marks.SCALE_DOWN_VETOES) <= node.annotations.keys()) == (True, True)
    await fleet.apply(workloads.pod("late", pod_spec={"nodeName": "gpu-0"}))
    held.release()
    passing = {*marks.SCALE_DOWN_VETOES, marks.IDLE_SINCE, marks.CLAIM}
    await fleet.until_node("gpu-0", lambda node: not node.cordoned and not passing & node.annotations.keys())
    assert (group.cloud_writes(), (await fleet.pod("late")).ready) == ([], True)


async def test_idle_nodes_wait_for_a_halt_across_a_restart_and_some_always_stay(fleet):
    group = await add_cloud_group(fleet, size=5, autoscaling={"idleAfter": "1h"}, budget={"maxOutOfService": "100%"})
    worker = await fleet.start_worker()
    await fleet.apply(
        workloads.deployment("worker", gpus=0, labels={"app.kubernetes.io/name": "gpu-drover"}), on="gpu-0"
    )
    await run_on_node(fleet, "ProtectNode", "gpu-1")
    await fleet.annotate("gpu-2", marks.SCALE_DOWN_VETOES[0])
    await run_on_node(fleet, "PauseNode", "gpu-3")

    async def idle():
        return {
            node.name: node.annotations[marks.IDLE_SINCE]
            for node in await fleet.nodes()
            if marks.IDLE_SINCE in node.annotations
        }

    since = await fleet.until(idle, lambda nodes: list(nodes) == ["gpu-4"])
    [blocker] = (await expect_failure(fleet, "ReleaseNode", "DrainBlocked", idle_only=True))["blockers"]
    assert (blocker["code"], f"{fleet.namespace}/worker-" in blocker["cause"]) == ("WorkerStranded", True)
    await worker.kill()
    await (halt := HaltStore(fleet.kube, DROVER_NAMESPACE)).set("a test", "")
    await group.change(autoscaling=SOON)
    writes = len(fleet.writes("nodes"))
    await fleet.start_worker()
    await looked_again(fleet, "witness")
    await looked_again(fleet, "second-witness")
    assert (await idle(), len(fleet.writes("nodes")), await fleet.open_workflows()) == (since, writes, [])
    await halt.lift()
    await fleet.until(group.nodes, lambda nodes: "gpu-4" not in nodes)
    await settled(fleet)
    assert (group.released(), await operations(fleet, "Autoscale")) == (["gpu-4"], [])


async def test_a_drain_within_an_autoscaled_group_provisions_nothing(fleet):
    group = await autoscaled(fleet, size=2)
    await fleet.apply(*model_server(gpus=2), workloads.stateful_set("db", gpus=2), on="gpu-0")
    await fleet.apply(
        workloads.job(
            "train", {"completionMode": "Indexed", "parallelism": 2, "completions": 2}, gpus=2, pod_spec=APART
        )
    )
    await fleet.add_nodes(nodes.node("spare", gpus=2))
    assert methods((await run_on_node(fleet, "DrainNode"))["moved"]) == {
        "llm": "label",
        "db": "placeholder",
        "train": "job",
    }
    await looked_again(fleet, "witness")
    assert (group.cloud_writes(), await fleet.outages.seconds("llm")) == ([], 0)


@pytest.mark.sweep
async def test_on_every_cloud_a_gpu_pool_provisions_the_cheapest_machine_that_fits_and_ends_with_none(fleet):
    await fleet.keep_nodes()
    emulators = speed_up_clouds(fleet)
    clouds = {cloud: emulators[cloud] for cloud in sample(Cloud, Cloud.AWS, Cloud.AZURE)}
    pool = {"accelerator": None, "gpuPool": {"accelerators": ["H100", "A100"]}, "gpuLimit": 8, "autoscaling": SOON}
    await asyncio.gather(*(apply(fleet, cloud_name, spec_on(cloud_name, **pool)) for cloud_name in clouds))
    assert not fleet.lab.clouds.ledger()
    aimed = {cloud_name: {"nodeSelector": {marks.GPU_POOL: cloud_name}, **ANY_TAINT} for cloud_name in clouds}
    work = await fleet.apply(
        *(workloads.deployment(cloud_name, gpus=2, pod_spec=aimed[cloud_name]) for cloud_name in clouds)
    )
    for cloud, emulator in clouds.items():
        fitting = [
            offer
            for offer in emulator.api.offers
            if offer.gpus >= 2 and ("a100" in offer.gpu.lower() or "h100" in offer.gpu.lower())
        ]
        assert [machine.offer for machine in emulator.model.machines] == [min(fitting, key=lambda it: it.price)], cloud
    assert "aws-p4d-24xlarge" in (await fleet.drover("groups", "aws", status=0)).stdout
    await fleet.clear(*work)
    await fleet.until(
        lambda: [machine for emulator in clouds.values() for machine in emulator.model.machines], lambda it: not it
    )
    await settled(fleet, "aws")


async def test_a_group_delegates_autoscaling_to_gke_or_aks_and_takes_it_back(fleet):
    await fleet.keep_nodes()
    clouds = speed_up_clouds(fleet)

    def bounds(cloud):
        record = clouds[cloud].model.pools[cloud].record
        fields = record.get("properties") or record["autoscaling"]
        names = ("enableAutoScaling", "minCount", "maxCount", "enabled", "totalMinNodeCount", "totalMaxNodeCount")
        return [fields[name] for name in names if fields.get(name)]

    async def hand_over(cloud):
        theirs = spec_on(cloud, autoscaling={"owner": "cloud", **SOON}, minNodes=1, maxNodes=5)
        await apply(fleet, cloud, theirs)
        assert bounds(cloud) == [True, 1, 5]
        await apply(fleet, cloud, theirs | {"gpuLimit": 24})
        assert bounds(cloud) == [True, 1, 3]
        await OperationHandle(fleet, await fleet.start("ScaleGroup", {"group": cloud, "count": 2})).failure(
            "AnotherAutoscaler"
        )
        aim = {"nodeSelector": {marks.GROUP: cloud}, **ANY_TAINT}
        work = await fleet.create(workloads.deployment(cloud, 2, gpus=8, pod_spec=aim))
        await fleet.until_pods(cloud, lambda pods: sorted(bool(pod.node) for pod in pods) == [False, True])
        await looked_again(fleet, f"witness-{cloud}")
        assert len(clouds[cloud].model.ledger_entries(LedgerAction.BUY)) == 1
        await apply(fleet, cloud, theirs | {"autoscaling": True})
        await fleet.until_ready(*work)
        assert (bounds(cloud), len(clouds[cloud].model.machines)) == ([], 2)

    await asyncio.gather(hand_over(Cloud.GCP), hand_over(Cloud.AZURE))
    await assert_apply_refused(fleet, "eks", spec_on(Cloud.AWS, autoscaling={"owner": "cloud"}), "FieldNotAccepted")
    clouds[Cloud.GCP].api.add_external_pool("taken", autoscaled=True)
    await assert_apply_refused(
        fleet, "taken", {"account": "gcp", "adopt": "taken", "autoscaling": True}, "AnotherAutoscaler"
    )
    await apply(fleet, "taken", {"account": "gcp", "adopt": "taken", "autoscaling": {"owner": "cloud"}, "maxNodes": 7})
    assert clouds[Cloud.GCP].model.pools["taken"].record["autoscaling"]["totalMaxNodeCount"] == 7
    await apply(fleet, "empty", spec_on(Cloud.GCP, autoscaling={"owner": "cloud"}, minNodes=0))
    await OperationHandle(fleet, await fleet.start("HibernateGroups", {"groups": ["empty"]})).failure(
        "AnotherAutoscaler"
    )


async def test_the_autoscaler_does_not_interfere_with_a_change_a_hibernation_or_a_delete(fleet):
    await fleet.keep_nodes()
    model = speed_up_clouds(fleet)[Cloud.AWS].model
    spec = spec_on(Cloud.AWS, autoscaling=SOON)
    await apply(fleet, "g", spec)
    work = await fleet.apply(workloads.deployment("llm", gpus=8), workloads.service("llm"))
    await settled(fleet, "g")
    await apply(fleet, "g", spec | {"accelerator": gpus("A100-80GB")})
    assert (len(model.ledger_entries(LedgerAction.BUY)), await fleet.outages.seconds("llm")) == (2, 0)

    await fleet.drover("group", "hibernate", "g", status=0)
    await told(fleet, "g: group g is hibernated")
    assert (len(model.ledger_entries(LedgerAction.BUY)), model.machines) == (2, [])
    await fleet.drover("group", "wake", "g", status=0)
    await fleet.until_ready(*work)
    await fleet.drover("group", "delete", "g", "--policy", "evict", status=0)
    await settled(fleet, "g")
    assert (len(model.ledger_entries(LedgerAction.BUY)), model.pools) == (3, {})
