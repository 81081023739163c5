"""An assisted drain's requests, its passes over them, and its rollback."""

import pytest

from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import ASSIST, DRAIN_STEPS, HALTED, NODE, admitted, move, plan

FAKES = ASSIST
ASKED = NODE | {"by": "kured", "asks": [{"uid": "uid-web-1", "first_at": 1, "last_at": 1}]}
LATER = NODE | {"asks": [{"uid": "uid-web-2", "first_at": 2, "last_at": 2}]}
NOTHING = admitted(pods=[], drains=False)


def steps(runbooks):
    return [name for name in runbooks.names() if name != "renew_assist"]


async def test_it_records_the_evictions_then_moves_the_pods_without_a_hold_or_a_window(runbooks):
    assisting = await runbooks.start("AssistDrain", ASKED)

    assert (await assisting.result())["message"] == "Assisted the drain of gpu-1: 1 pod stopped."
    assert steps(runbooks) == ["find_node", "record_evictions", *DRAIN_STEPS, "finish_assist"]
    drain = runbooks.input("admit_drain")
    assert (drain.mode, drain.takes_hold, drain.urgent, drain.surge) == ("assist", False, True, False)
    assert (drain.target.by, (await assisting.memo())["by"]) == ("kured", "kured")


async def test_requests_that_nobody_waits_for_any_more_change_nothing(runbooks):
    runbooks.answer("record_evictions", [])

    assert (await runbooks.result("AssistDrain", ASKED))["moved"] == []
    assert steps(runbooks) == ["find_node", "record_evictions"]


async def test_a_later_eviction_is_recorded_while_pods_move_and_any_number_of_pods_may_join(runbooks):
    moving = runbooks.pause("move_pods", then={"latecomers": plan(pods=[])})
    runbooks.answer("move_pods", *({"latecomers": plan(pods=[move(f"web-{n}")])} for n in range(2, 14)))
    assisting = await runbooks.start("AssistDrain", ASKED)
    await runbooks.until_called("move_pods")

    await assisting.signal("evictions", LATER)
    assert (await runbooks.until_called("record_evictions", 2)).request.asks[0].uid == "uid-web-2"
    moving.resume()

    assert len((await assisting.result())["moved"]) == 13
    assert len(runbooks.inputs("admit_drain")) == 1


async def test_pods_that_are_asked_for_at_the_last_moment_get_a_second_pass(runbooks):
    runbooks.answer("finish_assist", {"has_more_pods": True})
    runbooks.answer("admit_drain", admitted(), admitted(pods=[move("web-2")]))

    result = await runbooks.result("AssistDrain", ASKED)

    assert [moved["pod"] for moved in result["moved"]] == ["default/web-1", "default/web-2"]


@pytest.mark.parametrize("error", [HALTED, refusal("Cancelled")], ids=["halted", "uncordoned"])
async def test_a_halt_or_an_uncordon_undoes_the_move_at_once(runbooks, error):
    runbooks.answer("move_pods", error)

    assert (await runbooks.failure("AssistDrain", ASKED))["code"] == error.code
    assert steps(runbooks)[-2:] == ["move_pods", "undo_drain"]


@pytest.mark.parametrize("is_new_drain", [True, False])
async def test_only_a_drain_that_begins_during_the_undo_makes_up_for_a_failure(runbooks, is_new_drain):
    runbooks.answer("move_pods", refusal("Cancelled"))
    runbooks.answer("admit_drain", admitted(), admitted() if is_new_drain else NOTHING)
    undoing = runbooks.pause("undo_drain")
    assisting = await runbooks.start("AssistDrain", ASKED)
    await runbooks.until_called("undo_drain")

    await assisting.signal("evictions", LATER)
    await runbooks.until_called("record_evictions", 2)
    undoing.resume()

    if is_new_drain:
        assert len((await assisting.result())["moved"]) == 1
    else:
        assert (await assisting.failure())["code"] == "Cancelled"
        assert runbooks.input("finish_assist").detail == ""


@pytest.mark.parametrize("activity", ["record_evictions", "move_pods"])
async def test_a_cancel_lets_the_evictions_pass(runbooks, activity):
    pause = runbooks.pause(activity)
    assisting = await runbooks.start("AssistDrain", ASKED)
    await runbooks.until_called(activity)

    await assisting.handle.cancel()
    if activity == "record_evictions":  # It is not interrupted, so its write must be undone.
        pause.resume()

    await assisting.until_cancelled()
    assert steps(runbooks)[-1] == "undo_drain"


@pytest.mark.parametrize("signal", [LATER | {"node": "gpu-2"}, LATER | {"dry_run": True}, NODE, {"nod": "gpu-1"}])
async def test_a_bad_signal_is_reported_and_does_not_stop_the_move(runbooks, signal):
    moving = runbooks.pause("move_pods")
    assisting = await runbooks.start("AssistDrain", ASKED)
    await runbooks.until_called("move_pods")

    await assisting.signal("evictions", signal)
    assert (await assisting.until_status(lambda status: status["last_refusal"]))["last_refusal"]["code"] == "BadInput"
    moving.resume()

    assert len((await assisting.result())["moved"]) == len(runbooks.inputs("record_evictions")) == 1


@pytest.mark.parametrize("given", [NODE, "gpu-1", ASKED | {"dry_run": True}, ASKED | {"require_approval": True}])
async def test_a_person_is_sent_to_a_drain_which_takes_the_budget_and_the_windows(runbooks, given):
    error = await runbooks.failure("AssistDrain", given)

    assert (error["code"], "`drover drain gpu-1`" in error["way_out"], runbooks.names()) == ("BadInput", True, [])


@pytest.mark.parametrize(("field", "value"), [("asks", ["web-1"]), ("limit", "soon"), ("allow", "bare-pods")])
async def test_bad_input_is_refused_by_name(runbooks, field, value):
    error = await runbooks.failure("AssistDrain", NODE | {field: value})

    assert (error["code"], field in error["cause"], runbooks.names()) == ("BadInput", True, [])
