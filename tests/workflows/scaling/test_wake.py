"""Waking groups scales them back up, and then resumes their jobs."""

import pytest

from tests.support.runbooks.groups import GROUP, scaled_up, sold_out
from tests.support.runbooks.harness import refusal

pytestmark = pytest.mark.usefixtures("pool")


def waking(*groups):
    return {"message": "", "groups": [{"size": 0, "wakes_to": 2, "buys": True} | group for group in groups]}


FAKES = {
    "plan_waking": waking(GROUP),
    "begin_waking": None,
    "finish_waking": ["Job train"],
    "end_hibernation": {"message": ""},
}


def woken(runbooks):
    return [request.target.group.name for request in runbooks.inputs("finish_waking")]


async def test_jobs_are_resumed_only_after_the_nodes_are_ready(runbooks):
    runbooks.answer("grow_pool", scaled_up("new-1", "new-2"))

    result = await runbooks.result("WakeGroups", GROUP)

    scaling = ["take_turn", "grow_pool", "note_on_group"]
    assert runbooks.names() == ["find_groups", "plan_waking", "begin_waking", *scaling, "finish_waking"]
    assert (runbooks.input("take_turn").count, result["groups"][0]["size"], result["resumed"]) == (2, 2, ["Job train"])


async def test_a_dry_run_gives_the_cost_and_marks_nothing(runbooks):
    runbooks.answer("plan_waking", waking(GROUP | {"hourly_cost": 196.64}))

    assert "196.64" in (await runbooks.result("WakeGroups", GROUP | {"dry_run": True}))["message"]
    assert runbooks.names() == ["find_groups", "plan_waking"]


async def test_a_group_that_gets_too_few_nodes_stays_hibernated_while_the_others_wake(runbooks):
    runbooks.answer("plan_waking", waking(GROUP, {"group": "l4", "buys": False}))
    runbooks.answer("grow_pool", sold_out("new-1"))

    error = await runbooks.failure("WakeGroups", {"groups": ["h100", "l4"]})

    assert (error["code"], error["awake"], error["hibernated"]) == ("OutOfStock", ["l4"], ["h100"])
    assert (woken(runbooks), runbooks.names()[-1]) == (["l4"], "end_hibernation")


async def test_accept_fewer_forgives_a_shortage_and_no_other_failure(runbooks):
    runbooks.answer("grow_pool", sold_out("new-1"), refusal("CloudRefused"))

    result = await runbooks.result("WakeGroups", GROUP | {"accept_fewer": True})

    assert (result["groups"][0]["size"], len(result["warnings"]), result["resumed"]) == (1, 1, ["Job train"])
    assert (await runbooks.failure("WakeGroups", GROUP | {"accept_fewer": True}))["code"] == "CloudRefused"


async def test_a_gpu_pool_wakes_after_its_child_groups_and_only_if_they_do(runbooks):
    runbooks.fakes["plan_waking"] = waking({"group": "gpus", "buys": False}, GROUP | {"part_of": "gpus"})
    runbooks.answer("grow_pool", sold_out(), scaled_up("new-1", "new-2"))
    both = {"groups": ["gpus", "h100"]}

    assert (await runbooks.failure("WakeGroups", both))["hibernated"] == ["gpus", "h100"]
    await runbooks.result("WakeGroups", both)

    assert woken(runbooks) == ["h100", "gpus"]


async def test_a_cancelled_wake_withdraws_its_requests_and_resumes_no_job(runbooks):
    runbooks.pause("grow_pool")
    wake = await runbooks.start("WakeGroups", GROUP)
    await runbooks.until_called("grow_pool")

    await wake.cancel()

    assert runbooks.names()[-4:] == ["grow_pool", "stop_growing", "note_on_group", "end_hibernation"]
