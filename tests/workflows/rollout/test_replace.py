"""A rolling replacement provisions, checks and releases in waves. Each test scripts the waves that are planned."""

import pytest

from tests.support.runbooks.groups import GROUP, candidate, group_plan, machine, scaled_up, sold_out
from tests.support.runbooks.harness import Pause, from_now, refusal
from tests.support.runbooks.nodes import admitted, blocked, blocker, for_node

pytestmark = pytest.mark.usefixtures("pool")
MANIFEST = GROUP | {"spec": {}}
ROLL = {"nodes": 2, "at_once": 1, "new_pool": True, "old_pools": ["h100-a"]}
FAKES = {
    "plan_group": group_plan("replace", roll=ROLL),
    "begin_replacement": {"name": "h100", "uid": "uid-h100"},
    "prepare_pool": None,
    "switch_pool": None,
    "plan_next_wave": {"left": 0, "size": 3},
    "note_successors": None,
    "note_vacancies": None,
    "end_replacement": "",
}


def provision(*nodes, **fields):
    return {"left": 2, "buy_for": [f"i-{node}" for node in nodes], "outgoing": list(map(candidate, nodes)), **fields}


def release(*nodes):
    return {"left": 2, "release": list(map(candidate, nodes))}


async def test_a_replacement_node_is_provisioned_and_recorded_before_its_old_node_is_released(runbooks, pool):
    runbooks.answer("plan_next_wave", provision("gpu-1"), release("gpu-1"))

    result = await runbooks.result("ApplyGroup", MANIFEST | {"allow": ["no-room"]})

    assert runbooks.names("ApplyGroup") == [
        *("find_group", "plan_group", "begin_replacement", "prepare_pool", "switch_pool"),
        *("plan_next_wave", "take_turn", "grow_pool", "note_successors", "note_on_group"),
        *("plan_next_wave", "plan_next_wave", "end_replacement"),
    ]
    lock, scale_up, drain = map(runbooks.input, ("take_turn", "grow_pool", "admit_drain"))
    assert (lock.successors, lock.stands_in_for) == (True, ["gpu-1"])
    assert (scale_up.stops_at_failure, scale_up.waits_for_stock) == (True, False)
    assert (drain.surge, drain.down_to, drain.allow) == (False, 0, ["no-room"])
    assert (result["action"], result["released"], result["bought"][0]["node"]) == ("replace", ["gpu-1"], "new-1")
    assert runbooks.input("end_replacement").trouble == ""


async def test_a_return_to_an_existing_pool_creates_none_and_brings_it_up_to_date(runbooks):
    runbooks.answer("plan_group", group_plan("replace", roll=ROLL | {"new_pool": False}, outdated=True))
    runbooks.answer("update_in_place", None)

    await runbooks.result("ApplyGroup", MANIFEST)

    assert runbooks.names()[2:5] == ["begin_replacement", "switch_pool", "update_in_place"]


@pytest.mark.parametrize("wait", [{"window_opens": from_now(days=2)}, {"waiting_for": ["a slot"]}])
async def test_a_wave_that_must_wait_is_planned_again_on_a_wake_up(runbooks, wait):
    runbooks.answer("plan_next_wave", {"left": 2, **wait})
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await runbooks.until_called("plan_next_wave")
    await apply.until_status(lambda status: any("a slot" in line or "UTC" in line for line in status["waiting_for"]))
    assert runbooks.names()[-2:] == ["switch_pool", "plan_next_wave"]

    await apply.signal("look-again")

    assert (await apply.result())["size"] == 3


async def test_a_new_node_that_fails_its_checks_stops_the_change_and_no_old_node_is_released(runbooks):
    new_nodes = [machine("new-1", "checking"), machine("new-2", "booting")]
    runbooks.answer("plan_next_wave", provision("gpu-1", "gpu-2"))
    runbooks.answer("grow_pool", scaled_up(size=5, enough=False, bought=new_nodes, failed=["new-1"]))

    error = await runbooks.failure("ApplyGroup", MANIFEST)

    assert (error["code"], [late["node"] for late in error["late"]]) == ("MachinesNotReady", ["new-1"])
    assert runbooks.input("note_successors").failed == ["i-new-1"]
    assert runbooks.names("ReleaseNode") == []
    assert runbooks.input("end_replacement").trouble


async def test_a_failure_before_any_release_returns_the_group_to_its_old_pool(runbooks):
    runbooks.answer("plan_next_wave", provision("gpu-1"))
    runbooks.answer("grow_pool", refusal("CloudRefused"))
    runbooks.answer("end_replacement", refusal("Forbidden"))

    assert (await runbooks.failure("ApplyGroup", MANIFEST))["code"] == "CloudRefused"
    assert runbooks.input("end_replacement").back_to == "h100-a"


async def test_a_failed_release_stops_the_change_once_the_rest_of_its_wave_has_ended(runbooks, pool):
    runbooks.answer("plan_next_wave", release("gpu-1", "gpu-2"))
    runbooks.fakes["admit_drain"] = for_node("gpu-1", refusal("DrainTimedOut"), admitted())

    error = await runbooks.failure("ApplyGroup", MANIFEST)

    assert error["code"] == "DrainTimedOut"
    assert error["cause"].startswith("The release of gpu-1 did not finish. The fake refuses.")
    assert (pool.nodes, runbooks.input("end_replacement").back_to) == (["gpu-1", "gpu-3"], "")
    assert [drain.alongside for drain in runbooks.inputs("admit_drain")] == [["gpu-1", "gpu-2"]] * 2


async def test_a_blocked_node_is_skipped_then_retried_after_others_have_gone_then_reported(runbooks):
    runbooks.answer("plan_next_wave", release("gpu-1"), release("gpu-2"), {"left": 1}, release("gpu-1"), {"left": 1})
    runbooks.fakes["admit_drain"] = for_node("gpu-1", blocked("BarePod"), admitted())

    error = await runbooks.failure("ApplyGroup", MANIFEST)

    assert (error["code"], [found["code"] for found in error["blockers"]]) == ("ChangeBlocked", ["BarePod"])
    assert [wave.skip for wave in runbooks.inputs("plan_next_wave")] == [[], ["i-gpu-1"], ["i-gpu-1"], [], ["i-gpu-1"]]


async def test_a_change_succeeds_if_only_protected_nodes_are_left(runbooks):
    runbooks.answer("plan_next_wave", {"left": 1, "protected": 1, "kept": [blocker("ReleaseProtected")]})

    assert [kept["code"] for kept in (await runbooks.result("ApplyGroup", MANIFEST))["kept"]] == ["ReleaseProtected"]


async def test_an_old_machine_that_never_joined_is_released_under_the_resize_lock(runbooks):
    runbooks.answer("plan_next_wave", {"left": 1, "release": [candidate("gpu-1", joined=False)]})

    assert (await runbooks.result("ApplyGroup", MANIFEST))["released"] == ["i-gpu-1"]
    assert runbooks.names()[6:9] == ["take_turn", "release_stray", "note_on_group"]


async def test_a_wave_makes_do_with_the_replacements_that_the_cloud_did_sell(runbooks):
    runbooks.answer("plan_next_wave", provision("gpu-1", "gpu-2"), {"left": 2})
    runbooks.answer("grow_pool", sold_out("new-1", size=4))

    assert len((await runbooks.result("ApplyGroup", MANIFEST))["bought"]) == 1
    assert [wave.buys for wave in runbooks.inputs("plan_next_wave")] == [True, False, True]


async def test_with_no_stock_old_nodes_go_first_only_once_approved_and_only_one_wave_of_them(runbooks, pool):
    runbooks.answer("plan_next_wave", provision("gpu-1"), provision("gpu-1"), provision("gpu-1", fills_vacancies=True))
    runbooks.fakes["grow_pool"] = sold_out(size=2, code="OutOfQuota")
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await apply.until_asks_for_approval()
    assert len(pool.nodes) == 3

    await apply.update("approve", {"by": "bob"})

    assert (await apply.failure())["code"] == "OutOfQuota"
    assert (runbooks.input("note_vacancies").machines, pool.nodes) == (["i-gpu-1"], ["gpu-2", "gpu-3"])
    assert "bob" in runbooks.input("admit_drain").target.by
    assert [scale_up.waits_for_stock for scale_up in runbooks.inputs("grow_pool")] == [False, False, True]


async def test_a_denial_of_releasing_first_fails_the_change_with_the_shortage(runbooks, pool):
    runbooks.answer("plan_next_wave", provision("gpu-1"))
    runbooks.answer("grow_pool", sold_out(size=3))
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await apply.until_asks_for_approval()

    await apply.update("deny", {})

    assert ((await apply.failure())["code"], len(pool.nodes)) == ("OutOfStock", 3)


async def test_a_newer_size_during_a_wave_does_not_stop_the_change(runbooks):
    runbooks.answer("plan_next_wave", provision("gpu-1"))
    runbooks.answer("grow_pool", refusal("Superseded"))

    assert (await runbooks.result("ApplyGroup", MANIFEST))["bought"] == []
    assert len(runbooks.inputs("plan_next_wave")) == 2


async def test_a_change_cancelled_while_it_provisions_records_the_machines_that_it_has(runbooks):
    runbooks.answer("plan_next_wave", provision("gpu-1"))
    runbooks.answer("grow_pool", scaled_up("new-1", done=False), Pause())
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await runbooks.until_called("grow_pool", times=2)

    await apply.cancel()

    assert runbooks.names()[-4:] == ["stop_growing", "note_on_group", "note_successors", "end_replacement"]
    assert [new.node for new in runbooks.input("note_successors").machines] == ["new-1"]


async def test_a_change_cancelled_while_it_drains_waits_for_the_rollback(runbooks):
    runbooks.answer("plan_next_wave", release("gpu-1"))
    runbooks.pause("move_pods")
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await runbooks.until_called("move_pods")

    await apply.cancel()

    assert runbooks.names()[-2:] == ["undo_drain", "end_replacement"]


async def test_a_long_change_continues_as_new_from_its_next_wave(runbooks):
    planning = runbooks.pause("plan_next_wave", release("gpu-1"))
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await runbooks.until_called("plan_next_wave")

    await apply.lengthen_history()
    planning.resume()

    assert ((await apply.result())["released"], apply.runs()) == (["gpu-1"], 2)
    assert runbooks.names()[-3:] == ["find_group", "plan_next_wave", "end_replacement"]
