"""A release drains a node and then gives its machine back to the cloud."""

import pytest

from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import DRAIN_STEPS, HALTED, NODE, RELEASE, admitted, blocked

FAKES = RELEASE
LOOKUPS = ["find_node", "check_release"]


async def test_a_machine_is_released_only_after_its_drain_and_with_a_timeout_of_its_own(runbooks):
    options = {"down_to": 2, "idle_only": True, "but_for": "Job train"}

    result = await runbooks.result("ReleaseNode", NODE | options)

    assert runbooks.names() == [*LOOKUPS, *DRAIN_STEPS, "release_machine"]
    assert runbooks.input("admit_drain").model_dump(include=set(options)) == options
    release = runbooks.input("release_machine")
    assert release.machine.id == "i-gpu-1"
    assert release.order.deadline > runbooks.input("move_pods").order.deadline
    assert len(result["moved"]) == 1


async def test_a_dry_run_names_the_machine_and_releases_nothing(runbooks):
    assert "i-gpu-1" in (await runbooks.result("ReleaseNode", NODE | {"dry_run": True}))["message"]
    assert runbooks.names() == [*LOOKUPS, "preview_drain"]


async def test_a_dead_node_is_released_without_a_drain(runbooks):
    runbooks.answer("admit_drain", admitted(drains=False, pods=[]))

    await runbooks.result("ReleaseNode", NODE)

    assert runbooks.names() == [*LOOKUPS, "admit_drain", "release_machine"]


@pytest.mark.parametrize(
    ("step", "answer", "code", "activities"),
    [
        ("check_release", refusal("ReleaseProtected"), "ReleaseProtected", []),
        ("admit_drain", blocked(), "DrainBlocked", ["admit_drain", "undo_drain"]),
        ("move_pods", refusal("DrainTimedOut"), "DrainTimedOut", [*DRAIN_STEPS, "undo_drain"]),
        ("release_machine", refusal("CloudRefused"), "CloudRefused", [*DRAIN_STEPS, "release_machine", "undo_drain"]),
    ],
)
async def test_a_release_stops_at_the_first_step_that_fails(runbooks, step, answer, code, activities):
    runbooks.answer(step, answer)

    assert (await runbooks.failure("ReleaseNode", NODE))["code"] == code
    assert runbooks.names() == [*LOOKUPS, *activities]


@pytest.mark.parametrize(("code", "topics"), [("CloudRefused", ["needs-person"]), ("NodeBusy", []), ("NodeGone", [])])
async def test_people_are_notified_of_an_idle_node_only_if_its_release_broke(runbooks, code, topics):
    runbooks.answer("check_release", refusal(code))

    await runbooks.failure("ReleaseNode", NODE | {"idle_only": True, "automatic": True})

    assert [message.topic for message in runbooks.inputs("tell")] == topics


async def test_a_halt_holds_the_release_of_a_drained_node_and_a_cancel_then_rolls_it_back(runbooks):
    runbooks.answer("release_machine", HALTED)
    runbooks.pause("await_unhalt")
    release = await runbooks.start("ReleaseNode", NODE)
    await runbooks.until_called("await_unhalt")

    await release.cancel()

    assert runbooks.names()[-3:] == ["release_machine", "await_unhalt", "undo_drain"]


async def test_a_cancel_is_too_late_once_the_cloud_has_been_asked(runbooks):
    cloud_call = runbooks.pause("release_machine")
    release = await runbooks.start("ReleaseNode", NODE)
    await runbooks.until_called("release_machine")

    await release.handle.cancel()
    await release.status()
    cloud_call.resume()

    assert (await release.result())["node"] == "gpu-1"
    assert "undo_drain" not in runbooks.names()


@pytest.mark.parametrize(("step", "action"), [("move_pods", "drain-undone"), ("release_machine", "release-failed")])
async def test_the_history_blames_the_drain_only_if_the_drain_failed(runbooks, step, action):
    runbooks.answer(step, refusal("CloudRefused"))

    await runbooks.failure("ReleaseNode", NODE)

    assert runbooks.input("undo_drain").undo_action == action
