"""Tests that `HibernateGroups` scales groups to zero, and `WakeGroups` restores their sizes and only their own jobs."""

import asyncio
import re
from datetime import timedelta

from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.e2e.budgets.test_slots import window
from tests.support.groups import apply, node_groups, spec_on, speed_up_clouds, start_on_groups
from tests.support.machines import add_cloud_group, blocker_causes, run_on_node
from tests.support.operations import OperationHandle, hold_new_pods, model_server


async def remembered(group):
    return (await group.read())["status"].get("hibernation")


async def test_every_cloud_scales_to_zero_and_back_though_the_worker_dies_in_both_directions(fleet):
    groups = [await add_cloud_group(fleet, cloud, 2, cloud.value, minNodes=1) for cloud in Cloud]
    await fleet.apply(workloads.deployment("chat"), on="aws-0")
    worker = await fleet.start_worker()

    async def through_a_crash(workflow):
        nonlocal worker
        traps = [group.emulator.inject_fault(ApiFaultKind.DROP_REPLY, hold=True) for group in groups]
        operation = await start_on_groups(fleet, workflow, all=True)
        await fleet.until(lambda: all(trap.hits for trap in traps), timeout=60)
        await worker.kill()
        for group in groups:
            group.emulator.clear_faults()
        worker = await fleet.start_worker()
        return await operation.result()

    slept = await through_a_crash("HibernateGroups")
    assert [(row["group"], row["size"], row["wakes_to"]) for row in slept["groups"]] == [
        (cloud, 0, 2) for cloud in Cloud
    ]
    assert "may not be in stock on waking: aws, azure, gcp, lambda." in slept["warnings"][0]
    assert (await fleet.nodes(), [group.size for group in groups]) == ([], [0] * 4)
    assert (await fleet.pod("chat")).phase == "Pending"
    await groups[0].failed_scale("GroupHibernated", 1)
    assert "aws customer hibernated 0 (1-10000)" in (await fleet.drover("groups", status=0)).output

    await through_a_crash("WakeGroups")
    for group in groups:
        assert (len(await group.nodes()), len(group.done(LedgerAction.BUY)), len(group.released())) == (2, 2, 2)
        assert await remembered(group) is None
    await fleet.until_pods("chat", lambda pods: [pod.ready for pod in pods] == [True])


async def test_protected_or_needed_nodes_stay_and_blocked_nodes_can_be_released_later(fleet):
    group = await add_cloud_group(fleet, size=5)
    await run_on_node(fleet, "ProtectNode", "gpu-0")
    await fleet.apply(workloads.stateful_set("temporal", labels={"app.kubernetes.io/name": "temporal"}), on="gpu-1")
    await fleet.apply(workloads.pod("notebook"), on="gpu-2")
    await fleet.apply(*model_server(), on="gpu-3")
    await apply(fleet, "rack", {"nodeSelector": {"rack": "7"}})
    before = len(fleet.writes())
    plan, *refused = await asyncio.gather(
        fleet.drover("group", "hibernate", "--all", "--dry-run", status=3),
        fleet.drover("group", "hibernate", "gpu", "rack", status=3),
        fleet.drover("group", "hibernate", "gpu", "--all", status=2),
        fleet.drover("group", "wake", "gpu", status=3),
    )
    for words in (
        f"Deployment {fleet.namespace}/llm 1 1 it moves",
        "Stays: gpu-0 is protected from release.",
        f"Stays: gpu-1 has {fleet.namespace}/temporal-0, which runs Drover or its Temporal.",
        "Passed over: Group rack has no pool",
        "BarePod: gpu-2:",
        "would release 2 machines, for $112.00 an hour less. 3 nodes would stay.",
    ):
        assert words in plan.output
    assert [re.findall(r"^(\w+): ", outcome.stderr, re.M) for outcome in refused] == [
        ["NoCloud"],
        ["BadInput"],
        ["NotHibernated"],
    ]
    assert (fleet.writes()[before:], group.cloud_writes()) == ([], [])

    failure = await (await start_on_groups(fleet, "HibernateGroups", "gpu")).failure("ScaleBlocked")
    assert (list(blocker_causes(failure)), sorted(group.released())) == (["BarePod"], ["gpu-3", "gpu-4"])
    assert await fleet.outages.seconds("llm") == 0
    again = await fleet.drover("group", "hibernate", "GPU", "--allow", "bare-pods", status=0)
    assert "gpu 2 5 Stays: gpu-0 is protected" in again.output
    assert [(node.name, node.cordoned) for node in await fleet.nodes()] == [("gpu-0", False), ("gpu-1", False)]

    assert "would buy 3 machines, for $168.00" in (await fleet.drover("group", "wake", "gpu", "--dry-run")).output
    await group.change(maxNodes=3)
    assert "Woke gpu, with 3 nodes" in (await fleet.drover("group", "wake", "--all", status=0)).output


async def test_a_stopped_hibernation_is_undone_unless_it_has_released_a_machine(fleet):
    group = await add_cloud_group(fleet, size=1, budget={"windows": [window(timedelta(hours=3))]})
    await add_cloud_group(fleet, Cloud.GCP, 1, "spare")
    early = await start_on_groups(fleet, "HibernateGroups", "gpu")
    await early.until(lambda status: status["step"] == "Waiting for a maintenance window")
    await early.cancel()
    assert fleet.writes() == []
    await group.change(budget=None)
    await fleet.apply(*model_server(), on="gpu-0")
    await hold_new_pods(fleet)
    for end in ("cancel", "terminate"):
        hibernating = await start_on_groups(fleet, "HibernateGroups", "gpu")
        await fleet.until_node("gpu-0", lambda node: node.claim)
        await (await start_on_groups(fleet, "WakeGroups", "gpu")).failure("GroupHibernated")
        await (hibernating.cancel() if end == "cancel" else hibernating.handle.terminate())
        await fleet.until_clean()
        assert (await remembered(group), (await fleet.node("gpu-0")).cordoned) == (None, False)

    await group.scale(2)
    hibernating = await start_on_groups(fleet, "HibernateGroups", "gpu")
    await fleet.until(group.released)
    await hibernating.cancel()
    assert ((await remembered(group))["size"], await group.nodes()) == (2, ["gpu-0"])


async def test_waking_without_stock_leaves_the_group_hibernated_unless_fewer_nodes_are_accepted(fleet):
    group = await add_cloud_group(fleet, size=1)
    group.conditions.stock[""] = 0
    scaling = await group.start_scale(3)
    await scaling.until(lambda status: "2 requested" in status["step"])
    await (await start_on_groups(fleet, "HibernateGroups", "gpu")).result()
    await scaling.failure("Superseded")
    assert group.size == 0
    group.conditions.stock[""] = 1
    waking = await start_on_groups(fleet, "WakeGroups", "gpu")
    await waking.until(lambda status: status["step"] == "1 of 3 nodes ready, 2 requested")
    await waking.cancel()
    failure = await (await start_on_groups(fleet, "WakeGroups", "gpu", timeout="2s")).failure("OutOfStock")
    assert (failure["hibernated"], (await remembered(group))["size"], group.size) == (["gpu"], 3, 1)
    result = await (await start_on_groups(fleet, "WakeGroups", "gpu", timeout="2s", accept_fewer=True)).result()
    assert "has 1 of 3 nodes ready" in result["warnings"][0]
    assert (await remembered(group), group.size) == (None, 1)


async def test_a_gpu_pool_hibernates_wakes_and_is_deleted_with_its_child_groups_without_autoscaling(fleet):
    model = speed_up_clouds(fleet)[Cloud.AWS].model
    await apply(
        fleet, "any", spec_on(Cloud.AWS, accelerator=None, gpuPool={"accelerators": ["H100", "A100"]}, gpuLimit=32)
    )
    aimed = {"nodeSelector": {marks.GPU_POOL: "any"}, "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}
    await fleet.apply(workloads.deployment("chat", pod_spec=aimed))

    slept = await (await start_on_groups(fleet, "HibernateGroups", "any")).result()
    assert [(row["size"], row["wakes_to"]) for row in slept["groups"]] == [(0, 0), (0, 1)]
    model.conditions.boot_seconds = 2  # long enough for an active autoscaler to provision other hardware
    await (await start_on_groups(fleet, "WakeGroups", "any")).result()
    await fleet.until_pods("chat", lambda pods: [pod.ready for pod in pods] == [True])
    assert (len(model.ledger_entries(LedgerAction.BUY)), len(model.pools)) == (2, 1)

    await OperationHandle(fleet, await fleet.start("DeleteGroup", {"group": "any", "allow": "no-room"})).result()
    assert ["deleted_at" in node_group["status"]["deletion"] for node_group in (await node_groups(fleet)).values()] == [
        True
    ] * 2
    assert (len(model.ledger_entries(LedgerAction.BUY)), model.pools) == (2, {})
