"""A drain's admission, its rounds of moving pods, and its rollback."""

from datetime import timedelta

import pytest

from tests.support.runbooks.harness import Pause, from_now, refusal
from tests.support.runbooks.nodes import DRAIN, DRAIN_STEPS, HALTED, NODE, admitted, blocked, blocker, move, plan

FAKES = DRAIN
OTHER_OPERATION = {"type": "RebootNode", "workflow_id": "reboot-gpu-1", "run_id": "run-1"}
QUEUED = {"queued": ["a slot"]}


async def test_a_drain_is_admitted_then_moves_the_pods_then_marks_the_node_drained(runbooks):
    options = {"policy": "evict", "allow": "bare-pods", "urgent": True, "reason": "fan", "by": "ann"}

    result = await runbooks.result("DrainNode", NODE | options)

    assert runbooks.names() == ["find_node", *DRAIN_STEPS, "finish_drain"]
    drain = runbooks.input("admit_drain")
    assert (drain.policy, drain.allow, drain.urgent, drain.takes_hold) == ("evict", ["bare-pods"], True, True)
    assert (drain.target.reason, drain.target.by) == ("fan", "ann")
    assert runbooks.input("find_node").asks == ["bare-pods"]
    assert runbooks.input("finish_drain").attempt == drain.attempt
    assert [moved["pod"] for moved in result["moved"]] == ["default/web-1"]
    assert result["cordoned"]


async def test_a_dry_run_returns_the_plan_with_its_blockers_and_changes_nothing(runbooks):
    runbooks.answer("preview_drain", plan(blockers=[blocker("NoRoom")]))

    result = await runbooks.result("DrainNode", NODE | {"dry_run": True})

    assert [found["code"] for found in result["plan"]["blockers"]] == ["NoRoom"]
    assert runbooks.names() == ["find_node", "preview_drain"]


async def test_a_blocked_drain_fails_with_its_blockers_and_moves_no_pod(runbooks):
    runbooks.answer("admit_drain", blocked("BarePod"))

    error = await runbooks.failure("DrainNode", NODE)

    assert (error["code"], error["blockers"][0]["code"]) == ("DrainBlocked", "BarePod")
    assert runbooks.names() == ["find_node", "admit_drain", "undo_drain"]


@pytest.mark.parametrize("option", ["automatic", "notice"])
async def test_an_unattended_drain_notifies_people_when_it_fails(runbooks, option):
    runbooks.answer("admit_drain", admitted(blockers=[blocker("BarePod", "The pod debug has no owner.")]))

    await runbooks.failure("DrainNode", NODE | {option: True})

    message = runbooks.input("tell")
    assert (message.topic, message.node) == ("drain-blocked", "gpu-1")
    assert "The pod debug has no owner." in message.cause
    assert getattr(runbooks.input("admit_drain"), option)
    assert runbooks.input("find_node").patient


async def test_nobody_is_notified_when_the_node_of_an_unattended_drain_has_gone(runbooks):
    runbooks.answer("move_pods", refusal("NodeGone"))

    assert (await runbooks.failure("DrainNode", NODE | {"automatic": True}))["code"] == "NodeGone"
    assert "tell" not in runbooks.names()


async def test_a_drain_waits_for_the_operation_that_is_using_its_node_within_its_own_deadline(runbooks):
    runbooks.answer("admit_drain", {"waiting_for": OTHER_OPERATION})
    runbooks.answer("await_turn", None)

    await runbooks.result("DrainNode", NODE)

    assert runbooks.names() == ["find_node", "admit_drain", "await_turn", *DRAIN_STEPS, "finish_drain"]
    first, second = runbooks.inputs("admit_drain")
    assert first.deadline == second.deadline


async def test_a_drain_fails_if_its_node_is_still_in_use_at_the_deadline(runbooks):
    runbooks.fakes |= {"admit_drain": {"waiting_for": OTHER_OPERATION}, "await_turn": None}

    assert (await runbooks.failure("DrainNode", NODE | {"timeout": "1ms"}))["code"] == "NodeBusy"
    assert runbooks.input("undo_drain").timed_out


async def test_a_queued_drain_checks_the_queue_on_each_wake_up_and_its_timeout_starts_with_its_slot(runbooks):
    runbooks.answer("admit_drain", QUEUED)
    runbooks.answer("check_queue", ["one more drain"], [])
    drain = await runbooks.start("DrainNode", NODE)
    await drain.signal("look-again")
    await drain.until_status(lambda status: status["waiting_for"] == ["one more drain"])
    woken_at = from_now()

    await drain.signal("look-again")

    await drain.result()
    assert runbooks.names()[1:] == ["admit_drain", "check_queue", "check_queue", *DRAIN_STEPS, "finish_drain"]
    assert woken_at <= runbooks.input("move_pods").order.deadline - timedelta(minutes=30) < from_now()
    assert from_now() - woken_at < timedelta(seconds=9), "the timer woke the drain, and not the signal"


async def test_a_drain_starts_by_itself_when_its_maintenance_window_opens(runbooks):
    runbooks.answer("admit_drain", {"window_opens": from_now()})

    await runbooks.result("DrainNode", NODE)

    first, second = runbooks.inputs("admit_drain")
    assert (first.awaited_window, second.awaited_window) == (False, True)
    assert second.deadline > first.deadline
    assert "undo_drain" not in runbooks.names()


async def test_a_queued_drain_gives_up_its_claim_when_its_window_closes(runbooks):
    opens = from_now(days=2)
    runbooks.answer("admit_drain", QUEUED, {"window_opens": opens})
    runbooks.answer("check_queue", [])
    drain = await runbooks.start("DrainNode", NODE)
    await drain.signal("look-again")
    await drain.until_status(lambda status: f"{opens:%Y-%m-%d %H:%M}" in str(status["waiting_for"]))
    assert runbooks.names()[1:] == ["admit_drain", "check_queue", "admit_drain", "undo_drain"]

    await drain.signal("look-again")

    await drain.result()
    first, _, last = runbooks.inputs("admit_drain")
    assert runbooks.input("undo_drain").attempt == first.attempt != last.attempt


async def test_each_round_continues_from_the_last_and_the_result_has_each_warning_once(runbooks):
    progress = {"waiting_for": ["web-2 to be Ready"], "done": 1, "troubled_since": {"web": 5.0}, "cutover_seconds": 2}
    outage = {"workload": "Deployment web", "note": "it was short of a pod"}
    runbooks.answer("admit_drain", admitted(warnings=[{"message": "planned"}]))
    runbooks.answer("move_pods", progress | {"notes": ["slow"]})
    last_round = runbooks.pause("move_pods", {"moved": [move()], "notes": ["slow"], "outages": [outage]})
    drain = await runbooks.start("DrainNode", NODE)

    second = await runbooks.until_called("move_pods", times=2)
    assert second.model_dump(include={*progress, "number"}) == progress | {"number": 1}
    assert (await drain.status())["waiting_for"] == ["web-2 to be Ready"]

    last_round.resume()
    result = await drain.result()
    assert result["warnings"] == ["planned", "slow", "Deployment web: it was short of a pod"]
    assert len(result["outages"]) == 1


async def test_a_late_pod_joins_the_drain_and_its_checkpoint_time_extends_the_deadline(runbooks):
    runbooks.answer("move_pods", {"latecomers": plan(pods=[move("late")], extra_seconds=600)})

    result = await runbooks.result("DrainNode", NODE)

    assert [moved["pod"] for moved in result["moved"]] == ["default/web-1", "default/late"]
    first, second = runbooks.inputs("move_pods")
    assert second.order.deadline - first.order.deadline == timedelta(seconds=600)


async def test_a_late_pod_that_blocks_the_drain_rolls_it_back(runbooks):
    runbooks.answer("move_pods", {"latecomers": plan(blockers=[blocker("BarePod")])})

    assert (await runbooks.failure("DrainNode", NODE))["code"] == "DrainBlocked"
    assert runbooks.names()[-1] == "undo_drain"


async def test_a_drain_gives_up_when_pods_keep_arriving(runbooks):
    runbooks.fakes["move_pods"] = {"latecomers": plan()}

    assert (await runbooks.failure("DrainNode", NODE))["code"] == "PodReturned"
    assert len(runbooks.inputs("move_pods")) == 11


@pytest.mark.parametrize("rollback", [["web-1 stays moved"], refusal("Forbidden", "web-1 stays moved")])
async def test_a_failed_drain_keeps_its_own_code_and_says_what_the_rollback_left(runbooks, rollback):
    runbooks.answer("move_pods", refusal("ReplacementFailed"))
    runbooks.answer("undo_drain", rollback)

    error = await runbooks.failure("DrainNode", NODE)

    assert error["code"] == "ReplacementFailed"
    assert "web-1 stays moved" in error["cause"]
    assert not runbooks.input("undo_drain").timed_out


@pytest.mark.parametrize(
    ("admission", "step"),
    [
        (Pause(), "admit_drain"),
        (QUEUED, "admit_drain"),
        ({"window_opens": from_now(days=2)}, "admit_drain"),
        ({"waiting_for": OTHER_OPERATION}, "await_turn"),
        (HALTED, "await_unhalt"),
        (admitted(), "move_pods"),
    ],
    ids=["planning", "queued", "outside-its-window", "node-in-use", "halted", "moving"],
)
async def test_a_cancelled_drain_is_rolled_back_whatever_it_was_waiting_for(runbooks, admission, step):
    runbooks.fakes |= {"admit_drain": admission, "await_turn": Pause(), "await_unhalt": Pause(), "move_pods": Pause()}
    drain = await runbooks.start("DrainNode", NODE)
    await runbooks.until_called(step)

    await drain.cancel()

    assert runbooks.names()[-2:] == [step, "undo_drain"]


async def test_a_cancel_does_not_interrupt_a_rollback(runbooks):
    runbooks.answer("move_pods", refusal("DrainTimedOut"))
    finished = []
    rollback = runbooks.pause("undo_drain", lambda end: finished.append(end) or [])
    drain = await runbooks.start("DrainNode", NODE)
    await runbooks.until_called("undo_drain")

    await drain.handle.cancel()
    await drain.status()
    rollback.resume()

    await drain.until_cancelled()
    assert len(finished) == 1


async def test_a_halted_drain_waits_and_the_time_halted_counts_against_no_deadline(runbooks):
    runbooks.answer("move_pods", {"troubled_since": {"web": 5.0}, "overtime_until": from_now()}, HALTED)
    halt = runbooks.pause("await_unhalt", None)
    drain = await runbooks.start("DrainNode", NODE)
    await runbooks.until_called("await_unhalt")
    assert "Drover is halted" in (await drain.status())["waiting_for"][0]

    halt.resume()

    await drain.result()
    _, halted, resumed = runbooks.inputs("move_pods")
    assert resumed.order.deadline > halted.order.deadline
    assert (halted.troubled_since, resumed.troubled_since, resumed.overtime_until) == ({"web": 5.0}, {}, None)
    assert "undo_drain" not in runbooks.names()
