"""A defragmentation plans again after each step, and lifts its fences however it ends."""

import pytest

from drover.model.defrag.plan import MAX_UNMET
from tests.support.runbooks.defrag import DEFRAG, ended, step
from tests.support.runbooks.harness import from_now, refusal
from tests.support.runbooks.nodes import HALTED, admitted, for_node, move, node_ref

FAKES = DEFRAG | {"await_unhalt": None}
RESTARTS = admitted(pods=[move(method="placeholder", why="its replacement fits only once it is gone")])


async def test_the_chosen_pods_move_in_their_waves_and_the_room_is_handed_over(runbooks):
    assert (await runbooks.result("DefragGroup", {"allow": "downtime,local-data"}))["moves_made"] == 1

    steps = ["prepare_defrag_step", "hand_over_room"] * 2
    assert runbooks.names("DefragGroup") == ["find_defrag_scope", *steps, "end_defrag"]
    moving = runbooks.input("move_pods")
    assert (moving.order.only, moving.order.allow, moving.moves[0].wave) == (["uid-web-1"], ["local-data"], 3)


async def test_a_dry_run_only_plans(runbooks):
    await runbooks.result("DefragGroup", {"group": "h100", "dry_run": True})

    assert runbooks.names() == ["find_defrag_scope", "preview_defrag"]


@pytest.mark.parametrize("fields", [{"free": 0}, {"free": 1, "empty": ["gpu-1"]}, {"allow": "restart"}])
async def test_bad_input_is_refused(runbooks, fields):
    assert ((await runbooks.failure("DefragGroup", fields))["code"], runbooks.names()) == ("BadInput", [])


async def test_a_pod_that_now_needs_a_restart_stays_and_the_missed_goal_is_a_failure(runbooks):
    runbooks.answer("admit_drain", RESTARTS)

    error = await runbooks.failure("DefragGroup", {})

    assert (error["code"], "without downtime" in error["cause"]) == ("DefragIncomplete", True)
    assert runbooks.names("DefragNode") == ["find_node", "admit_drain", "undo_drain"]
    assert runbooks.inputs("prepare_defrag_step")[1].progress.stuck_pods == ["uid-web-1"]


async def test_with_permission_that_pod_restarts(runbooks):
    runbooks.answer("admit_drain", RESTARTS)

    assert (await runbooks.result("DefragGroup", {"allow": "downtime"}))["moves_made"] == 1


async def test_an_outage_is_reported_however_many_pods_the_plan_could_not_help(runbooks):
    def with_causes(defrag):
        defrag.progress.warnings = [f"No room for pod {number}." for number in range(MAX_UNMET)]
        return step("gpu-1")(defrag)

    runbooks.answer("prepare_defrag_step", with_causes)
    runbooks.answer("move_pods", {"moved": [move()], "outages": [{"workload": "StatefulSet db", "seconds": 4}]})

    await runbooks.result("DefragGroup", {"allow": "downtime"})

    assert "StatefulSet db was down for 4.0 s." in runbooks.input("end_defrag").progress.warnings


async def test_one_failed_node_does_not_stop_the_others(runbooks):
    runbooks.answer("prepare_defrag_step", step("gpu-1", "gpu-2"))
    runbooks.fakes["move_pods"] = for_node("gpu-1", refusal("ReplacementFailed"), {"moved": [move()]})

    assert (await runbooks.result("DefragGroup", {}))["moves_made"] == 1
    assert ["gpu-1" in line for line in runbooks.input("end_defrag").progress.setbacks] == [True]


@pytest.mark.parametrize("stopped", [[], ["uid-web-1"]])
async def test_a_node_that_a_clouds_notice_takes_over_is_planned_around(runbooks, stopped):
    runbooks.answer("move_pods", refusal("Cancelled", taken_over=True, stopped=stopped))
    runbooks.answer("prepare_defrag_step", step("gpu-1"), step("gpu-2"))

    await runbooks.result("DefragGroup", {})

    progress = runbooks.inputs("prepare_defrag_step")[1].progress
    assert ([move.uid for move in progress.unreported], progress.setbacks) == (stopped, [])


async def test_no_fence_stays_up_while_it_waits_for_a_window(runbooks):
    runbooks.answer("admit_drain", {"window_opens": from_now(days=1)})
    runbooks.answer("prepare_defrag_step", step("gpu-1"), step(window_opens=from_now()), step("gpu-1"))

    assert (await runbooks.result("DefragGroup", {}))["moves_made"] == 1
    assert [(end.pauses, end.progress.setbacks) for end in runbooks.inputs("end_defrag")] == [(True, []), (False, [])]


async def test_a_halt_is_waited_out(runbooks):
    runbooks.answer("prepare_defrag_step", HALTED)

    await runbooks.result("DefragGroup", {})

    assert runbooks.names()[1:4] == ["prepare_defrag_step", "await_unhalt", "prepare_defrag_step"]


async def test_a_cancel_undoes_the_drain_before_it_lifts_the_fences(runbooks):
    runbooks.pause("move_pods")
    running = await runbooks.start("DefragGroup", {})
    await runbooks.until_called("move_pods")

    await running.cancel()

    assert (runbooks.names()[-2:], runbooks.input("end_defrag").stopped_by) == (
        ["undo_drain", "end_defrag"],
        "Cancelled",
    )


async def test_an_emptied_node_is_released_only_if_it_is_still_idle(runbooks):
    runbooks.answer("prepare_defrag_step", step(releases=[{"node": node_ref("gpu-1"), "down_to": 2}]))
    runbooks.answer("end_defrag", lambda end: ended(end, goal_met=True, released=end.progress.released))

    assert (await runbooks.result("DefragGroup", {"empty": ["gpu-1"], "automatic": True}))["released"] == ["gpu-1"]
    release = runbooks.input("admit_drain")
    assert (release.idle_only, release.down_to, release.automatic) == (True, 2, True)
