"""Deleting a group releases its nodes and then removes its pool."""

import pytest

from tests.support.runbooks.groups import GROUP
from tests.support.runbooks.harness import from_now, refusal
from tests.support.runbooks.nodes import HALTED, admitted, blocked, blocker, for_node

pytestmark = pytest.mark.usefixtures("plan_to_zero")
FAKES = {"begin_deletion": lambda deletion: deletion.errand, "remove_pools": ["h100-a"], "end_deletion": ""}
PLANNING = ["find_groups", "plan_deletion"]


async def test_the_pool_is_removed_only_after_every_node_is_released(runbooks, pool):
    result = await runbooks.result("DeleteGroup", GROUP | {"policy": "evict"})

    steps = [name for name in runbooks.names("DeleteGroup") if name != "await_replacement"]
    releasing = ["take_turn", "prepare_round", "prepare_round", "note_on_group"]
    assert steps == [*PLANNING, "begin_deletion", *releasing, "remove_pools", "end_deletion"]
    assert (sorted(result["released"]), result["removed_pools"], pool.nodes) == (["gpu-1", "gpu-2"], ["h100-a"], [])
    assert {(drain.policy, drain.down_to) for drain in runbooks.inputs("admit_drain")} == {("evict", None)}
    assert runbooks.input("remove_pools").delete_adopted_pool is False
    assert runbooks.input("end_deletion").failure == ""


async def test_a_dry_run_marks_nothing(runbooks):
    assert (await runbooks.result("DeleteGroup", GROUP | {"dry_run": True}))["plan"]["groups"][0]["going"] == 2
    assert runbooks.names() == PLANNING


@pytest.mark.parametrize(("reason", "code"), [("ReleaseProtected", "ReleaseProtected"), ("BarePod", "DeleteBlocked")])
async def test_one_node_that_cannot_go_refuses_the_deletion_before_anything_changes(runbooks, reason, code):
    runbooks.answer("plan_deletion", {"groups": [GROUP | {"blocked": 1, "blockers": [blocker(reason)]}]})

    assert (await runbooks.failure("DeleteGroup", GROUP))["code"] == code
    assert runbooks.names() == PLANNING


@pytest.mark.parametrize(("kind", "steps"), [("done", []), ("forgets", ["begin_deletion", "end_deletion"])])
async def test_no_machine_is_touched_for_a_group_that_is_deleted_already_or_only_forgotten(runbooks, kind, steps):
    runbooks.answer("plan_deletion", {kind: True})

    assert (await runbooks.result("DeleteGroup", GROUP))["released"] == []
    assert runbooks.names() == [*PLANNING, *steps]


async def test_nothing_is_marked_until_the_maintenance_window_opens(runbooks, pool):
    pool.nodes = []
    runbooks.answer("plan_deletion", {"window_opens": from_now(days=2)})
    deletion = await runbooks.start("DeleteGroup", GROUP)
    await deletion.until_status(lambda status: status["waiting_for"])
    assert runbooks.names() == PLANNING

    await deletion.signal("look-again")

    await deletion.result()
    assert runbooks.names()[:4] == [*PLANNING, "plan_deletion", "begin_deletion"]


async def test_a_halt_holds_both_the_releases_and_the_removal_of_the_pool(runbooks, pool):
    pool.nodes = []
    runbooks.answer("prepare_round", HALTED)
    runbooks.answer("remove_pools", HALTED)
    runbooks.answer("await_unhalt", None, None)

    await runbooks.result("DeleteGroup", GROUP)

    assert len(runbooks.inputs("await_unhalt")) == len(runbooks.inputs("remove_pools")) == 2


async def test_a_node_that_becomes_blocked_keeps_the_group_and_its_pool(runbooks):
    runbooks.fakes["admit_drain"] = for_node("gpu-2", blocked("BarePod"), admitted())

    error = await runbooks.failure("DeleteGroup", GROUP)

    assert (error["code"], error["released"], error["blockers"][0]["code"]) == ("DeleteBlocked", ["gpu-1"], "BarePod")
    assert "remove_pools" not in runbooks.names()
    assert runbooks.input("end_deletion").failure


async def test_a_failed_release_fails_the_deletion_with_its_own_code_even_if_the_rollback_fails(runbooks):
    runbooks.fakes["check_release"] = refusal("CloudRefused")
    runbooks.answer("end_deletion", refusal("Forbidden", "No access."))

    error = await runbooks.failure("DeleteGroup", GROUP)

    assert error["code"] == "CloudRefused"
    assert "No access." in error["cause"]


async def test_a_cancelled_deletion_rolls_back_its_drain_and_then_returns_the_group(runbooks, pool):
    pool.nodes = ["gpu-1"]
    runbooks.pause("move_pods")
    deletion = await runbooks.start("DeleteGroup", GROUP)
    await runbooks.until_called("move_pods")

    await deletion.cancel()

    assert runbooks.names()[-4:] == ["undo_drain", "stop_growing", "note_on_group", "end_deletion"]
    assert runbooks.input("end_deletion").failure


async def test_a_long_deletion_continues_as_new_without_planning_or_asking_again(runbooks, pool):
    pool.nodes = ["gpu-1"]
    releasing = runbooks.pause("release_machine")
    deletion = await runbooks.start("DeleteGroup", GROUP | {"require_approval": True})
    await deletion.until_asks_for_approval()
    await deletion.update("approve", {})
    await runbooks.until_called("release_machine")
    plans = len(runbooks.inputs("plan_deletion"))

    await deletion.lengthen_history()
    releasing.resume()

    assert (await deletion.result())["released"] == ["gpu-1"]
    assert (deletion.runs(), len(runbooks.inputs("plan_deletion"))) == (2, plans)
