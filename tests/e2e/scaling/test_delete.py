"""Tests that `DeleteGroup` drains a group and removes its pool, or refuses and changes nothing."""

import asyncio
from datetime import UTC, datetime, timedelta

from drover.lab import lab_marks
from drover.lab.clouds.faults import ApiFaultKind, any_write
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import volumes, workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.groups import (
    HOSTED,
    apply,
    assert_apply_refused,
    cloud_writes,
    gpus,
    node_groups,
    on_node,
    spec_on,
    speed_up_clouds,
    start_apply,
)
from tests.support.machines import CloudGroup, add_cloud_group, blocker_causes, run_on_node
from tests.support.operations import OperationHandle, model_server


async def start_delete(fleet, group="gpu", **fields):
    return OperationHandle(fleet, await fleet.start("DeleteGroup", {"group": group, **fields}))


async def states(fleet):
    return {row["group"]: row["state"] for row in (await fleet.drover("groups", "--json", status=0)).json["groups"]}


def removes_pool(call):
    return call.action.endswith(("DeleteNodegroup", "AgentPools_Delete", "nodePools.delete"))


async def test_a_group_is_drained_released_and_removed_on_every_cloud_though_the_worker_dies(fleet):
    clouds, worker = speed_up_clouds(fleet), await fleet.start_worker()
    await asyncio.gather(*(apply(fleet, cloud.value, spec_on(cloud, minNodes=2)) for cloud in Cloud))
    groups = [CloudGroup(fleet, cloud, cloud.value) for cloud in Cloud]
    await fleet.apply(*model_server(), on=min(groups[0].machines))
    machines = {group.cloud: sorted(group.machines) for group in groups}
    # Each cloud takes the removal of its pool, or on Lambda a release, and the worker never hears of it.
    traps = [
        cloud_emulator.inject_fault(
            ApiFaultKind.DROP_REPLY, removes_pool if cloud_emulator.cloud in HOSTED else any_write, hold=True
        )
        for cloud_emulator in clouds.values()
    ]
    deletes = [await start_delete(fleet, group.name) for group in groups]
    await fleet.until(lambda: all(trap.hits for trap in traps), timeout=60)
    await worker.kill()
    for emulator in clouds.values():
        emulator.clear_faults()
    await fleet.start_worker()

    for group, delete in zip(groups, deletes, strict=True):
        result, hosted = await delete.result(), group.cloud in HOSTED
        assert sorted(result["released"]) == sorted(group.released()) == machines[group.cloud]
        assert (result["removed_pools"], len(group.model.ledger_entries(LedgerAction.DELETE_POOL))) == (
            [group.name] * hosted,
            hosted,
        )
        assert (group.model.machines, await group.nodes()) == ([], [])
        assert not hosted or group.name not in group.model.pools
    assert (await fleet.pod("llm")).ready
    assert await fleet.outages.seconds("llm") == 0
    assert await states(fleet) == dict.fromkeys(Cloud, "deleted")

    await groups[0].failed_scale("GroupDeleted", 1)
    assert "deleted already" in (await fleet.drover("group", "delete", "aws", status=0)).output
    assert (await apply(fleet, "aws", spec_on(Cloud.AWS)))["action"] == "create"
    for name, minutes in (("azure", 9), ("gcp", 10)):
        then = (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()
        await fleet.patch((await node_groups(fleet))[name], {"status": {"deletion": {"deleted_at": then}}})
    assert sorted(await fleet.until(lambda: node_groups(fleet), lambda left: "gcp" not in left)) == [
        "aws",
        "azure",
        "lambda",
    ]


async def test_a_node_that_may_not_be_released_refuses_the_whole_delete(fleet):
    group = await add_cloud_group(fleet, size=5)
    assert "--forget" in (await fleet.drover("group", "delete", "gpu", status=3)).output
    await run_on_node(fleet, "ProtectNode", "gpu-0")
    await (await start_delete(fleet, delete_adopted_pool=True)).failure("ReleaseProtected")
    await fleet.apply(*volumes.local_disk("scratch", "gpu-1"))
    await fleet.apply(workloads.deployment("worker", labels={"app.kubernetes.io/name": "gpu-drover"}), on="gpu-2")
    await fleet.fill("gpu-0", "gpu-1", "gpu-3")
    await apply(fleet, "fence", on_node("gpu-3", kind="monitoring-only"))
    before = len(fleet.writes())

    forcing = await start_delete(fleet, delete_adopted_pool=True, policy="evict", allow="no-room")
    found = blocker_causes(await forcing.failure("DeleteBlocked"))
    assert found.keys() == {"ReleaseProtected", "LocalData", "WorkerStranded", "KindForbids"}
    assert f"{fleet.namespace}/scratch" in found["LocalData"]
    assert (await fleet.pod("worker")).name in found["WorkerStranded"]
    assert "--forget" in (await (await start_delete(fleet, "fence")).failure("KindForbids"))["way_out"]
    both = await fleet.drover("group", "delete", "gpu", "--forget", "--delete-adopted-pool", status=2)
    assert "choose one" in both.output
    assert "Did you mean gpu?" in (await fleet.drover("group", "delete", "gpus", status=2)).output
    assert (fleet.writes()[before:], group.cloud_writes()) == ([], [])


async def test_forgetting_a_group_or_deleting_its_object_ends_no_machine(fleet):
    groups = [await add_cloud_group(fleet, cloud, 1, cloud.value) for cloud in Cloud]
    kept = await add_cloud_group(fleet, Cloud.AWS, 2, "kept")
    await apply(fleet, "rack", on_node("kept-0", kind="managed"))
    await fleet.kubectl("delete", "nodegroup", *Cloud)
    forgotten = await fleet.drover("group", "delete", "rack", "--forget", status=0)
    assert "Its 1 node will no longer be managed" in forgotten.output
    assert "Pool kept stays" in (await (await start_delete(fleet, "kept", forget=True)).result())["warnings"][0]
    await apply(fleet, "shelf", on_node("kept-0"))
    assert "No node and no machine was touched" in (await (await start_delete(fleet, "shelf")).result())["message"]

    await fleet.start_worker()  # a worker runs the clean-up when it starts
    assert (await apply(fleet, "again", {"account": "gcp", "adopt": "gcp"}))["size"] == 1
    assert [len(await group.nodes()) for group in (*groups, kept)] == [1, 1, 1, 1, 2]
    assert (cloud_writes(fleet), fleet.writes("nodes")) == ([], [])


async def test_a_delete_refuses_updates_and_restores_the_group_if_it_is_stopped(fleet):
    group = await add_cloud_group(fleet, size=3, minNodes=3)
    await add_cloud_group(fleet, Cloud.GCP, 1, "spare")
    await fleet.apply(*model_server(), on="gpu-0")
    await fleet.apply(*model_server("chat"), on="gpu-1")
    await fleet.annotate("spare-0", lab_marks.NEVER_READY)
    spec = (await group.read())["spec"]

    deleting = await start_delete(fleet, delete_adopted_pool=True)
    await fleet.until(group.nodes, lambda nodes: nodes == ["gpu-0", "gpu-1"])
    assert "is being deleted by DeleteGroup" in await assert_apply_refused(
        fleet, "gpu", {**spec, "maxNodes": 9}, "GroupDeleting"
    )
    await group.failed_scale("GroupDeleting", 5)
    await (await start_delete(fleet, forget=True)).failure("GroupDeleting")
    await OperationHandle(fleet, await fleet.start("HibernateGroups", "gpu")).failure("GroupDeleting")
    assert ((await group.read())["spec"], (await states(fleet))["gpu"]) == (spec, "deleting")
    await deleting.cancel()
    assert await fleet.checker.leftovers() == []

    terminated = await start_delete(fleet, delete_adopted_pool=True)
    await fleet.until_node("gpu-0", lambda node: node.claim)
    await terminated.handle.terminate()
    await fleet.until_clean()
    assert ((await states(fleet))["gpu"], group.released()) == ("ready", ["gpu-2"])

    raced = await start_delete(fleet, delete_adopted_pool=True)
    await fleet.until_node("gpu-0", lambda node: node.claim)
    await run_on_node(fleet, "ProtectNode", "gpu-0")
    await fleet.annotate("spare-0", lab_marks.NEVER_READY, None)
    failure = await raced.failure("DeleteBlocked")
    assert (failure["released"], list(blocker_causes(failure))) == (["gpu-1"], ["ReleaseProtected"])
    assert (group.done(LedgerAction.DELETE_POOL), (await fleet.node("gpu-0")).cordoned) == ([], False)
    assert marks.PROTECTION in (await fleet.node("gpu-0")).annotations


async def test_a_worker_finishes_a_delete_whose_pool_the_cloud_is_removing_and_not_one_that_it_refused(fleet):
    group = await add_cloud_group(fleet, Cloud.GCP, size=0)
    group.emulator.inject_fault(ApiFaultKind.DENY, removes_pool)
    await (await start_delete(fleet, delete_adopted_pool=True)).failure("CloudNotAllowed")
    assert "deletion" not in (await group.read())["status"]

    group.conditions.operation_seconds = 3
    deleting = await start_delete(fleet, delete_adopted_pool=True)
    await fleet.until(lambda: group.model.ledger_entries(LedgerAction.DELETE_POOL))
    await deleting.handle.terminate()
    await fleet.until(group.read, lambda found: "deleted_at" in found["status"]["deletion"])
    assert "gpu" not in group.model.pools


async def test_a_delete_stops_a_replacement_and_removes_both_its_pools(fleet):
    model = speed_up_clouds(fleet)[Cloud.AZURE].model
    await apply(fleet, "ml", spec_on(Cloud.AZURE, minNodes=1))
    model.conditions.never_join = 1
    changing = await start_apply(fleet, "ml", spec_on(Cloud.AZURE, minNodes=1, accelerator=gpus("A100-80GB")))
    await changing.until_waiting("booting")
    pools = sorted(model.pools)
    result = await (await start_delete(fleet, "ml")).result()
    await changing.failure("GroupDeleting")
    assert (sorted(result["removed_pools"]), len(pools), len(result["released"]), model.pools) == (pools, 2, 2, {})
