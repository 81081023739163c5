"""Tests `apply` on an existing group: in-place changes, and the rolling replacement of its nodes."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.groups import (
    HOSTED,
    apply,
    assert_apply_refused,
    cloud_writes,
    gpus,
    manifests,
    members,
    node_groups,
    spec_on,
    speed_up_clouds,
    start_apply,
)
from tests.support.health import VALIDATION_POD, validation_pod, worker_with
from tests.support.jobs import assert_job_unaffected, ever_bound
from tests.support.machines import CloudGroup, add_cloud_group, run_on_node
from tests.support.operations import OperationHandle, model_server
from tests.support.shared_lab import AGENT_GROUP
from tests.support.sweeps import sample

A100 = gpus("A100-80GB")
A100_ON = {**dict.fromkeys(Cloud, A100), Cloud.GCP: gpus("A100-40GB")}


@pytest.fixture
async def clouds(fleet):
    await fleet.keep_nodes()
    return speed_up_clouds(fleet)


async def hardware(fleet, group="ml"):
    return sorted(node.labels.get(marks.ACCELERATOR) for node in await members(fleet, group))


def deeds(emulator, since=0):
    """Return the cloud's ledger as a string, with + for each machine provisioned and - for each one released."""
    return "".join(
        {LedgerAction.BUY: "+", LedgerAction.RELEASE: "-"}.get(entry.deed, "")
        for entry in emulator.model.ledger[since:]
    )


async def assert_nothing_left_over(fleet, cloud, size, group="ml"):
    status, model = (await node_groups(fleet))[group]["status"], fleet.lab.clouds.emulators[cloud].model
    assert (status.get("other_pools"), status.get("replacement")) == (None, None)
    pools = {name: len(pool.machines) for name, pool in model.pools.items() if cloud in HOSTED or pool.machines}
    assert pools == {status["pool"]["name"]: size}
    nodes = await members(fleet, group)
    assert [(node.cordoned, marks.OUTGOING_TAINT in str(node["spec"])) for node in nodes] == [(False, False)] * size
    if cloud is Cloud.AWS:
        assert len(fleet.lab.clouds.emulators[cloud].api.ec2.templates) == 1


async def state_of(fleet, group="ml"):
    return (await fleet.drover("groups", group, "--json", status=0)).json["groups"][0]


async def test_ten_nodes_change_their_gpu_with_no_outage_though_the_worker_is_killed_twice(fleet, clouds):
    aws, worker = clouds[Cloud.AWS], await fleet.start_worker()
    spec = spec_on(Cloud.AWS, minNodes=10, maxNodes=10, budget={"maxDisrupted": 4})
    await apply(fleet, "ml", spec)
    servers = [f"llm-{number}" for number in range(10)]  # each fills a node
    await fleet.apply(*(manifest for name in servers for manifest in model_server(name, gpus=8)))
    made = len(aws.model.ledger)

    change = await start_apply(fleet, "ml", {**spec, "accelerator": A100})
    await fleet.until(lambda: deeds(aws, made), lambda done: done.count("+") > 1)
    await worker.kill()
    worker = await fleet.start_worker()
    await fleet.until(fleet.pods, lambda pods: "-" in deeds(aws, made) and len(pods) > len(servers))
    await worker.kill()
    await fleet.start_worker()
    result = await change.result()

    assert (result["action"], len(result["bought"]), len(result["released"])) == ("replace", 10, 10)
    assert deeds(aws, made) == "++++----" * 2 + "++--"
    assert await hardware(fleet) == ["A100"] * 10
    assert [await fleet.outages.seconds(name) for name in servers] == [0] * 10
    await assert_nothing_left_over(fleet, Cloud.AWS, 10)


@pytest.mark.sweep
async def test_on_each_cloud_labels_and_taints_change_in_place_and_hardware_changes_in_a_new_pool(fleet, clouds):
    before = {"labels": {"team": "ml", "old": "yes"}, "taints": ["old:NoSchedule"], "tags": {"owner": "a", "old": "b"}}
    after = {"labels": {"team": "serving"}, "taints": ["new=yes:NoSchedule"], "tags": {"owner": "b"}, "maxNodes": 5}
    after["budget"] = {"maxDisrupted": 1}

    async def change(cloud):
        name, emulator = cloud.value, clouds[cloud]
        await apply(fleet, name, spec_on(cloud, minNodes=1, **before))
        [first], made = await members(fleet, name), len(emulator.model.ledger)
        await fleet.patch(first.name, {"metadata": {"labels": {"by-hand": "yes"}}})

        result = await apply(fleet, name, spec := spec_on(cloud, minNodes=1, **after))
        assert (result["action"], {reported["way"] for reported in result["changes"]}) == ("update", {"in-place"})
        assert any("only new machines get" in warning for warning in result["warnings"]) is (cloud is Cloud.LAMBDA)
        assert (emulator.model.ledger[made:], (await apply(fleet, name, spec))["action"]) == ([], "unchanged")
        await CloudGroup(fleet, cloud, name).scale(2)
        for node in await members(fleet, name):
            taints = [taint["key"] for taint in node["spec"]["taints"] if "/" not in taint["key"]]
            assert (node.labels["team"], "old" in node.labels, taints) == ("serving", False, ["new"])
        assert (await fleet.get(first)).labels["by-hand"] == "yes"
        if cloud in (Cloud.AWS, Cloud.GCP):  # the second was born from a template with the first tags
            tags = lambda: [(machine.tags["owner"], "old" in machine.tags) for machine in emulator.model.machines]  # noqa: E731
            await fleet.until(tags, lambda found: found == [("b", False)] * 2)

        made = len(emulator.model.ledger)
        await apply(fleet, name, {**spec, "accelerator": A100_ON[cloud]})
        assert (deeds(emulator, made), await hardware(fleet, name)) == ("+-+-", ["A100"] * 2)
        await assert_nothing_left_over(fleet, cloud, 2, name)

    await asyncio.gather(*map(change, sample(Cloud, Cloud.AWS, Cloud.LAMBDA)))


async def test_the_diff_marks_each_change_and_bad_input_changes_nothing(fleet, clouds):
    spec = spec_on(Cloud.GCP, minNodes=2, labels={"team": "ml"}, budget={"maxDisrupted": 1})
    await apply(fleet, "ml", spec)
    await fleet.apply(workloads.deployment("llm", gpus=8))
    kept = (await members(fleet, "ml"))[0].name
    await run_on_node(fleet, "ProtectNode", kept)
    before = await node_groups(fleet), cloud_writes(fleet)

    changed = {**spec, "accelerator": gpus("L4", 1), "labels": {"team": "web"}, "disk": {"sizeGb": 200}, "maxNodes": 4}
    shown = (await fleet.drover("apply", "-f", "-", "--dry-run", stdin=manifests(ml=changed), status=0)).output
    for row in ("accelerator.gpu.model H100 L4 replaces nodes", "disk.sizeGb - 200 replaces nodes"):
        assert row in shown
    for row in ("labels.team ml web in place", "maxNodes - 4 in place", f"Not replaced: {kept} is protected"):
        assert row in shown
    assert "1 node would be replaced, up to 1 at a time" in shown
    assert f"too few GPUs for {fleet.namespace}/llm" in shown

    async def way(**fields):
        planned = await apply(fleet, "ml", {**spec, **fields}, dry_run=True)
        return planned["action"], planned["plan"]["blockers"]

    same = {"machineTypes": "A3-HighGPU-8G", "accelerator": gpus("nvidia-h100"), "kubernetesVersion": "1.34"}
    assert await way(**same) == ("update", [])
    for fields in ({"kubernetesVersion": "1.33"}, {"image": "ubuntu_containerd"}, {"driver": {"version": "latest"}}):
        assert await way(**fields) == ("replace", [])

    for version in ("1.35", "1.31", "1.34.999"):
        words = await assert_apply_refused(fleet, "ml", {**spec, "kubernetesVersion": version}, "VersionNotAllowed")
        assert "a new pool can have 1.32, 1.33, 1.34." in words
    evicting = {**spec, "taints": ["out:NoExecute"]}
    assert "would evict 1 pod at once" in await assert_apply_refused(fleet, "ml", evicting, "ChangeNotSupported")
    assert "not a valid Google Cloud label" in await assert_apply_refused(
        fleet, "ml", {**spec, "tags": {"A": "B"}}, "FieldNotAccepted"
    )
    assert "account" in await assert_apply_refused(fleet, "ml", {**spec, "account": "aws"}, "ChangeNotSupported")
    upside_down = await fleet.drover("apply", "-f", "-", stdin=manifests(ml={**spec, "maxNodes": 1}), status=2)
    assert "minNodes (2) is above maxNodes (1)" in upside_down.output
    assert (await node_groups(fleet), cloud_writes(fleet)) == before


async def test_a_change_stops_at_the_first_new_node_that_fails_and_the_next_apply_releases_that_node(fleet, clouds):
    aws, spec = clouds[Cloud.AWS], spec_on(Cloud.AWS, minNodes=2, budget={"maxDisrupted": 2})
    await apply(fleet, AGENT_GROUP, spec)
    await worker_with(fleet, {"validation_pod": VALIDATION_POD})
    made, changed = len(aws.model.ledger), {**spec, "image": "AL2023", "driver": {"owner": "self"}}

    change = await start_apply(fleet, AGENT_GROUP, changed)
    pod = await validation_pod(fleet)
    await fleet.patch(pod, {"status": {"phase": "Failed", "message": "no driver"}}, "status")
    cause = (await change.failure("MachinesNotReady"))["cause"]
    assert (pod.node in cause, "no driver" in cause, deeds(aws, made)) == (True, True, "+")
    assert ((await fleet.node(pod.node)).cordoned, (await state_of(fleet, AGENT_GROUP))["state"]) == (
        True,
        "partly-replaced",
    )

    again = await start_apply(fleet, AGENT_GROUP, changed)
    assert (await validation_pod(fleet)).node != pod.node
    await again.cancel()
    assert deeds(aws, made) == "+-+"
    await apply(fleet, AGENT_GROUP, spec)
    assert deeds(aws, made) == "+-+-"
    await assert_nothing_left_over(fleet, Cloud.AWS, 2, AGENT_GROUP)


async def test_with_no_stock_nothing_is_released_first_unless_someone_approves(fleet, clouds):
    aws, spec = clouds[Cloud.AWS], spec_on(Cloud.AWS, minNodes=2, maxNodes=2, budget={"maxDisrupted": 1})
    await apply(fleet, "ml", spec)
    made, changed = len(aws.model.ledger), {**spec, "accelerator": A100}

    aws.model.conditions.stock["p4de.24xlarge"] = 0
    denied = await start_apply(fleet, "ml", changed)
    assert "do not have sufficient" in (await denied.until(lambda status: status.get("to_approve")))["to_approve"][0]
    await denied.ask("deny")
    assert "Releasing first was not approved" in (await denied.failure("OutOfStock"))["cause"]
    assert (deeds(aws, made), (await apply(fleet, "ml", spec))["action"]) == ("", "unchanged")
    await assert_nothing_left_over(fleet, Cloud.AWS, 2)

    aws.model.conditions.stock.clear()
    aws.model.conditions.limits["L-417A185B"] = 2 * 192  # what the old nodes use; a new one takes half as much
    approved = await start_apply(fleet, "ml", changed)
    await approved.until(lambda status: status.get("to_approve"))
    assert deeds(aws, made) == ""
    await approved.ask("approve", by="ada")
    await approved.result()
    assert (deeds(aws, made), await hardware(fleet)) == ("-++-", ["A100"] * 2)
    await assert_nothing_left_over(fleet, Cloud.AWS, 2)


async def test_a_cancelled_change_leaves_a_group_that_works_and_the_old_manifest_rolls_it_back(fleet, clouds):
    azure, spec = clouds[Cloud.AZURE], spec_on(Cloud.AZURE, minNodes=2, maxNodes=3, budget={"maxDisrupted": 1})
    await apply(fleet, "ml", spec)
    group = CloudGroup(fleet, Cloud.AZURE, "ml")
    await group.scale(3)
    empty, *busy = await group.nodes()
    for name in busy:
        await fleet.apply(*model_server(f"on-{name[-1]}"), on=name)
    pods, made = await fleet.pods(), len(azure.model.ledger)
    for pod in pods:  # their replacements will not count as available
        slow = {"spec": {"minReadySeconds": 500}}
        await fleet.patch(workloads.deployment(pod.labels["app"]), slow)

    change = await start_apply(fleet, "ml", {**spec, "accelerator": A100})
    await fleet.until(fleet.pods, lambda found: len(found) > len(pods))
    assert "being replaced by ApplyGroup" in await assert_apply_refused(fleet, "ml", spec, "GroupBusy")
    new = next(node.name for node in await members(fleet, "ml") if marks.CLOUD_POOL in node.labels)
    await change.cancel()
    assert deeds(azure, made) == "+-+"
    assert [(await fleet.get(pod)).ready for pod in pods] == [True] * 2
    view = await state_of(fleet)
    assert (view["state"], view["outgoing"], view["hourly_cost"]) == ("partly-replaced", busy, 2 * 80 + 2 * 30)

    await fleet.until(fleet.pods, lambda found: len(found) == len(pods))
    await run_on_node(fleet, "RebootNode", new)
    assert (await group.scale(3))["bought"] == []  # a node and its replacement count as one
    await apply(fleet, "ml", spec)
    assert (deeds(azure, made), await hardware(fleet)) == ("+-+-+-", ["H100"] * 3)
    assert [(await fleet.get(pod)).uid for pod in pods] == [pod.uid for pod in pods]
    assert empty not in await group.nodes()
    await assert_nothing_left_over(fleet, Cloud.AZURE, 3)


async def test_protected_nodes_stay_and_are_listed_and_their_pool_goes_with_the_last(fleet, clouds):
    spec = spec_on(Cloud.GCP, minNodes=3)
    await apply(fleet, "ml", spec)
    protected, pinned, _ = (node.name for node in await members(fleet, "ml"))
    await run_on_node(fleet, "ProtectNode", protected)
    await fleet.apply(workloads.pod("notebook"), on=pinned)
    changed = {**spec, "minNodes": 2, "accelerator": A100_ON[Cloud.GCP]}

    failure = await (await start_apply(fleet, "ml", changed)).failure("ChangeBlocked")
    assert [blocker["code"] for blocker in failure["blockers"]] == ["BarePod", "ReleaseProtected"]
    result = await apply(fleet, "ml", changed, allow="bare-pods")
    assert [blocker["cause"] for blocker in result["kept"]] == [f"{protected} is protected from release."]
    assert await hardware(fleet) == ["A100", "A100", "H100"]

    await run_on_node(fleet, "RebootNode", protected)
    await run_on_node(fleet, "UnprotectNode", protected)
    await run_on_node(fleet, "ReleaseNode", protected)
    await fleet.until(lambda: node_groups(fleet), lambda groups: "replacement" not in groups["ml"]["status"])
    await assert_nothing_left_over(fleet, Cloud.GCP, 2)


async def test_nothing_is_provisioned_outside_the_window_and_a_machine_that_never_joins_goes_with_the_roll_back(
    fleet, clouds
):
    aws, later = clouds[Cloud.AWS], datetime.now(UTC) + timedelta(hours=3)
    closed = {"windows": [{"start": f"{later:%H}:00", "end": f"{later:%H}:30"}]}
    spec = spec_on(Cloud.AWS, minNodes=2)
    await apply(fleet, "ml", spec)
    made, changed = len(aws.model.ledger), {**spec, "accelerator": A100, "budget": closed}

    command = await fleet.drover_in_background("apply", "-f", "-", stdin=manifests(ml=changed))
    await fleet.until(lambda: len(aws.model.pools), lambda pools: pools == 2)
    waiting = OperationHandle(fleet, fleet.temporal.get_workflow_handle("apply-ml"))
    await waiting.until_waiting("--urgent does not wait")
    await command.until_printed("H100 -> A100-80GB (replaces nodes)")
    await waiting.handle.terminate()
    assert deeds(aws, made) == ""

    aws.model.conditions.never_join = 1
    buying = await start_apply(fleet, "ml", changed, urgent=True)
    await fleet.until(lambda: deeds(aws, made) == "+")
    await buying.handle.terminate()
    await fleet.until(lambda: deeds(aws, made) == "+-")
    await fleet.until(fleet.open_workflows, lambda running: not running)
    made = len(aws.model.ledger)

    aws.model.conditions.never_join = 1
    stopped = await start_apply(fleet, "ml", changed, urgent=True, timeout="4s")
    assert "never joined" in (await stopped.failure("MachinesNotReady"))["cause"]
    await apply(fleet, "ml", spec)
    assert deeds(aws, made) == "+-"
    await assert_nothing_left_over(fleet, Cloud.AWS, 2)


async def test_a_training_job_restarts_once_in_a_group_that_gke_autoscales_before_and_after(fleet, clouds):
    gcp, spec = clouds[Cloud.GCP], spec_on(Cloud.GCP, minNodes=2, maxNodes=4, autoscaling={"owner": "cloud"})
    await apply(fleet, "ml", spec)
    [job] = await fleet.apply(workloads.indexed_job("train", 2))

    await apply(fleet, "ml", {**spec, "accelerator": A100_ON[Cloud.GCP]})
    assert len(ever_bound(fleet)) == 4
    await assert_job_unaffected(fleet, job)
    await assert_nothing_left_over(fleet, Cloud.GCP, 2)
    assert [pool.record["autoscaling"]["totalMaxNodeCount"] for pool in gcp.model.pools.values()] == [4]


async def test_an_adopted_system_group_is_resized_under_the_worker_which_moves_last(fleet, clouds):
    group = await add_cloud_group(fleet, Cloud.AWS, 2, "system")
    drover = {"labels": {"app.kubernetes.io/name": "gpu-drover"}, "gpus": 0, "requests": {"cpu": "1"}}
    await fleet.apply(*model_server("worker", **drover), on="system-0")
    await fleet.apply(*model_server("dns", gpus=0), *model_server("web", gpus=0), on="system-1")
    adopted = {"account": "aws", "adopt": "system", "maxNodes": 10_000}
    resized = {"account": "aws", "machineTypes": "m7i.large", "minNodes": 2, "budget": {"maxDisrupted": 1}}
    assert "Leave `adopt` out" in await assert_apply_refused(fleet, "system", adopted | resized, "ChangeNotSupported")

    assert "--delete-adopted-pool" in await assert_apply_refused(fleet, "system", resized, "PoolAdopted")
    assert group.cloud_writes() == []

    assert (await apply(fleet, "system", resized, delete_adopted_pool=True))["released"] == ["system-1", "system-0"]
    assert [(node.gpus, node.labels[marks.INSTANCE_TYPE]) for node in await fleet.nodes()] == [(0, "m7i.large")] * 2
    assert [await fleet.outages.seconds(name) for name in ("worker", "dns", "web")] == [0] * 3
    assert group.done(LedgerAction.DELETE_POOL) == [""]
    await assert_nothing_left_over(fleet, Cloud.AWS, 2, "system")
