"""Tests that a drain without free capacity provisions one node first, and that the group ends at the right size."""

import pytest

from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from drover.model.common import marks
from tests.support.machines import add_cloud_group, expect_failure, run_on_node
from tests.support.operations import blockers, model_server, plan, start, start_recall, warnings


async def full_group(fleet, start_seconds=0, **fields):
    """Two nodes with four GPUs free each would not hold the model either."""
    group = await add_cloud_group(fleet, size=3, **fields)
    await fleet.apply(*model_server(gpus=8, annotations={lab_marks.START_SECONDS: str(start_seconds)}), on="gpu-0")
    await fleet.fill("gpu-1", "gpu-2", leave=4)
    return group


async def back_to_size(fleet, group):
    await fleet.until(group.nodes, lambda nodes: nodes == ["gpu-0", "gpu-1", "gpu-2"])
    await fleet.until(fleet.open_workflows, lambda running: not running)
    assert (group.done(LedgerAction.BUY), group.released(), group.size) == (["gpu-3"], ["gpu-3"], 3)
    assert marks.SURGE not in (await fleet.node("gpu-0")).annotations
    assert ((await fleet.pod("llm")).node, await fleet.outages.seconds("llm")) == ("gpu-0", 0)


async def test_a_drain_provisions_one_node_and_resume_releases_it(fleet):
    group = await full_group(fleet)
    assert list(await blockers(fleet)) == ["NoRoom"]
    planned = await plan(fleet, surge=True)
    assert (planned["pods"][0]["destination"], "buys one node first" in warnings(planned)) == ("(a new node)", True)
    assert group.cloud_writes() == []
    await fleet.drover("drain", "gpu-0", "--surge", status=0)
    assert (await fleet.pod("llm")).node == "gpu-3"
    assert (
        "gpu-3, which was bought for its work, is being released" in (await run_on_node(fleet, "ResumeNode"))["message"]
    )
    await back_to_size(fleet, group)


async def test_a_recall_surges_if_its_group_says_so_and_releases_the_extra_node_at_production(fleet):
    group = await full_group(fleet, surge=True)
    assert list(await blockers(fleet, surge=False)) == ["NoRoom"]
    recall = await start_recall(fleet)
    await recall.until_stage("ready-to-repair")
    await recall.ask("repair")
    assert group.size == 4
    await recall.ask("production")
    await back_to_size(fleet, group)


@pytest.mark.parametrize("waiting_for", [": booting", "is starting on gpu-3"])
async def test_the_surge_node_of_a_terminated_drain_is_released(fleet, waiting_for):
    group = await full_group(fleet, start_seconds=4)
    await fleet.annotate("gpu-1", lab_marks.ALLOCATABLE_GPUS, 4)  # any other scale-down would release this node first
    group.conditions.never_join = int("booting" in waiting_for)
    draining = await start(fleet, "DrainNode", surge=True)
    await draining.until_waiting(waiting_for)
    await draining.handle.terminate()
    await fleet.until(group.released)
    await fleet.until_clean()
    await back_to_size(fleet, group)


async def test_a_release_that_surges_leaves_the_group_at_its_size_and_at_its_minimum(fleet):
    group = await full_group(fleet, minNodes=3)
    await expect_failure(fleet, "ReleaseNode", "GroupAtMinimum")
    await run_on_node(fleet, "ReleaseNode", surge=True)
    assert (await group.nodes(), await fleet.outages.seconds("llm")) == (["gpu-1", "gpu-2", "gpu-3"], 0)


async def test_a_size_that_someone_has_set_since_is_kept(fleet):
    group = await full_group(fleet)
    await run_on_node(fleet, "DrainNode", surge=True)
    await group.scale(4)
    assert "released" not in (await run_on_node(fleet, "ResumeNode"))["message"]
    assert (await fleet.open_workflows(), group.size) == ([], 4)


async def test_nothing_is_provisioned_if_the_group_may_not_scale_up_it_would_not_help_or_there_is_no_stock(fleet):
    group = await full_group(fleet, maxNodes=3)
    assert "is at its `maxNodes` of 3" in (await blockers(fleet, surge=True))["NoRoom"]
    await group.change(maxNodes=4)
    group.conditions.stock[""] = 0
    await expect_failure(fleet, "DrainNode", "OutOfStock", surge=True, timeout="3s")
    assert (group.size, (await fleet.node("gpu-0")).cordoned) == (3, False)
    await fleet.apply(*model_server("pinned", gpus=0, pod_spec={"nodeSelector": {marks.HOSTNAME: "gpu-0"}}))
    assert (
        "the drain would still be blocked"
        in (await expect_failure(fleet, "DrainNode", "DrainBlocked", surge=True))["blockers"][0]["cause"]
    )
    assert group.done(LedgerAction.BUY) == []


async def test_a_surge_provisions_one_node_though_another_leaves_while_it_boots(fleet):
    group = await full_group(fleet)
    group.conditions.boot_seconds = 4
    draining = await start(fleet, "DrainNode", surge=True)
    await fleet.until(lambda: group.done(LedgerAction.BUY))
    await run_on_node(fleet, "ReleaseNode", "gpu-2", policy="evict")
    await draining.result()
    assert group.done(LedgerAction.BUY) == ["gpu-3"]
