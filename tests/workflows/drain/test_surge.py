"""A drain that lacks free capacity provisions one node, and releases it if the drain fails."""

import pytest

from tests.support.runbooks.groups import history, scaled_up, sold_out
from tests.support.runbooks.harness import Pause, refusal
from tests.support.runbooks.nodes import DRAIN_STEPS, NODE, SURGE, admitted

FAKES = SURGE
BOOTING = scaled_up("new-1", size=4, done=False, enough=False)


@pytest.fixture(autouse=True)
def no_free_capacity(runbooks, pool):
    runbooks.answer("admit_drain", admitted(buys_a_node=True))


async def test_the_surge_node_is_provisioned_and_recorded_under_the_resize_lock_before_any_pod_moves(runbooks):
    await runbooks.result("DrainNode", NODE | {"surge": True})

    provisioning = ["take_turn", "grow_pool", "note_surge", "note_on_group"]
    assert runbooks.names() == ["find_node", "admit_drain", *provisioning, *DRAIN_STEPS, "finish_drain"]
    lock = runbooks.input("take_turn")
    assert (lock.count, lock.more, lock.replaces, lock.stands_in_for) == (None, 1, False, ["gpu-1"])
    assert runbooks.input("note_surge").bought == "new-1"


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_a_failed_drain_releases_its_surge_node(runbooks, pool, ending):
    moving = runbooks.pause("move_pods", refusal("ReplacementFailed"))
    drain = await runbooks.start("DrainNode", NODE)
    await runbooks.until_called("move_pods")

    if ending == "cancelled":
        await drain.cancel()
    else:
        moving.resume()
        assert (await drain.failure())["code"] == "ReplacementFailed"

    assert runbooks.names("DrainNode")[-3:] == ["undo_drain", "is_surplus", "forget_surge"]
    await (await runbooks.child("ReleaseNode")).result()
    assert pool.nodes == ["gpu-1", "gpu-2", "gpu-3"]
    assert runbooks.input("check_release").surge is False


@pytest.mark.parametrize(("surplus", "last_activity"), [(False, "forget_surge"), (None, "is_surplus")])
async def test_a_cancelled_drain_keeps_a_surge_node_that_the_group_needs(runbooks, surplus, last_activity):
    runbooks.pause("move_pods")
    runbooks.answer("is_surplus", surplus)
    drain = await runbooks.start("DrainNode", NODE)
    await runbooks.until_called("move_pods")

    await drain.cancel()

    assert runbooks.names("DrainNode")[-1] == last_activity
    assert await drain.children_started() == 0


async def test_a_drain_fails_without_moving_a_pod_if_the_cloud_has_no_surge_node(runbooks):
    runbooks.answer("grow_pool", sold_out(size=3))

    assert (await runbooks.failure("DrainNode", NODE))["code"] == "OutOfStock"
    assert "move_pods" not in runbooks.names()
    assert history(runbooks) == ["scaling-ended"]


async def test_a_drain_cancelled_while_its_surge_node_boots_releases_that_machine_and_no_other(runbooks, pool):
    pool.nodes.append("new-1")
    pool.unjoined.add("new-1")
    runbooks.answer("take_turn", 4)
    runbooks.answer("grow_pool", BOOTING, Pause())
    drain = await runbooks.start("DrainNode", NODE)
    await runbooks.until_called("grow_pool", times=2)

    await drain.cancel()

    assert (await (await runbooks.child("ScaleGroup")).result())["released"] == ["i-new-1"]
    assert pool.nodes == ["gpu-1", "gpu-2", "gpu-3"]


async def test_a_surge_node_is_left_to_the_newer_size_that_superseded_its_provisioning(runbooks):
    runbooks.answer("grow_pool", BOOTING, refusal("Superseded"))
    drain = await runbooks.start("DrainNode", NODE)

    assert (await drain.failure())["code"] == "Superseded"
    assert await drain.children_started() == 0
