"""The autoscaler's node requests: each holds the resize lock only until the cloud has filled it."""

import pytest

from drover.model.autoscaling.payloads import CONSOLIDATE_FIRST
from tests.support.runbooks.groups import group_plan, machine, scaled_up, sold_out
from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import blocker, node_ref

pytestmark = pytest.mark.usefixtures("pool")
ITEM = {"owner": "h100", "group": "h100", "nodes": 1, "size": 4, "zone": "us-east-1a"}
REQUEST = {"lots": [ITEM], "why": "web-1 is pending"}
ONE_MACHINE = {"machines": ["new-1"]}
FAKES = {
    "size_purchase": {"size": 4, "nodes": 1, "earlier": ["old"]},
    "note_purchase": ONE_MACHINE,
    "end_purchase": None,
}


def failures(runbooks):
    return [update.failure.code for update in runbooks.inputs("note_purchase") if update.failure]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_the_autoscaler_starts_a_workflow_for_each_node_request_and_does_not_wait_for_it(runbooks, cancelled):
    if cancelled:
        runbooks.cancel_parent_at_start_of("BuyNodes")
    requests = [REQUEST | {"id": f"{runbooks.task_queue}-buy-{number}"} for number in range(2)]
    runbooks.answer("decide_purchases", requests)
    for _ in requests:
        runbooks.pause("take_turn")

    await runbooks.result("Autoscale")

    await runbooks.until_called("take_turn", times=2)
    assert {call.info.workflow_id for call in runbooks.calls[1:]} == {request["id"] for request in requests}


async def test_a_defragmentation_starts_before_the_purchases_are_decided(runbooks):
    start = {"id": f"{runbooks.task_queue}-consolidate", "request": {"group": "h100"}, "summary": "Moving 1 pod"}
    runbooks.answer("decide_consolidation", [start])
    runbooks.answer("decide_purchases", [])
    runbooks.answer("find_defrag_scope", refusal("GroupBusy"))

    await runbooks.result("Autoscale", CONSOLIDATE_FIRST)

    await runbooks.until_called("find_defrag_scope")
    assert runbooks.names()[0] == "decide_consolidation"
    assert "decide_purchases" in runbooks.names()
    assert start["id"] in {call.info.workflow_id for call in runbooks.calls}


async def test_nodes_are_bought_although_the_decision_on_consolidation_fails(runbooks):
    runbooks.answer("decide_consolidation", refusal("ClusterUnreachable"))
    runbooks.answer("decide_purchases", [])

    await runbooks.result("Autoscale", CONSOLIDATE_FIRST)

    assert runbooks.names() == ["decide_consolidation", "decide_purchases"]


async def test_the_lock_is_freed_once_the_machines_exist_and_they_are_then_watched_until_ready(runbooks):
    runbooks.answer("grow_pool", scaled_up("new-1", size=4), scaled_up(size=1, done=False), scaled_up("new-1"))

    result = await runbooks.result("BuyNodes", REQUEST)

    locked = ["take_turn", "size_purchase", "grow_pool", "note_purchase", "note_on_group"]
    assert runbooks.names() == [*locked, "grow_pool", "grow_pool", "end_purchase"]
    buying, watching, _ = runbooks.inputs("grow_pool")
    assert (buying.until_filled, buying.zone, buying.growth.earlier) == (True, "us-east-1a", ["old"])
    assert (watching.watched, result["bought"][0]["node"]) == (["new-1"], "new-1")


@pytest.mark.parametrize(
    ("code", "in_a_row", "messages"), [("OutOfStock", 1, 0), ("OutOfQuota", 1, 1), ("OutOfQuota", 2, 0)]
)
async def test_people_are_notified_of_the_first_failure_in_a_row_but_never_of_stock(runbooks, code, in_a_row, messages):
    runbooks.answer("grow_pool", sold_out(size=3, code=code))
    runbooks.answer("note_purchase", {"failures": in_a_row})

    assert (await runbooks.failure("BuyNodes", REQUEST))["code"] == code
    assert (failures(runbooks), len(runbooks.inputs("tell"))) == ([code], messages)
    assert runbooks.names()[-1] == "end_purchase"


async def test_a_request_that_cannot_get_the_lock_is_recorded_as_failed(runbooks):
    runbooks.answer("take_turn", refusal("GroupBusy"))
    runbooks.answer("note_purchase", {})

    assert (await runbooks.failure("BuyNodes", REQUEST))["code"] == "GroupBusy"
    assert failures(runbooks) == ["GroupBusy"]


@pytest.mark.parametrize("code", ["Superseded", "GroupHibernated"])
async def test_a_request_that_another_operation_calls_off_is_no_failure(runbooks, code):
    runbooks.answer("grow_pool", refusal(code))

    assert (await runbooks.result("BuyNodes", REQUEST))["bought"] == []
    assert (failures(runbooks), runbooks.names()[-1]) == ([], "end_purchase")


async def test_a_failure_while_the_machines_boot_is_recorded(runbooks):
    runbooks.answer("grow_pool", scaled_up("new-1", size=4), refusal("CloudRefused"))

    assert (await runbooks.failure("BuyNodes", REQUEST))["code"] == "CloudRefused"
    assert failures(runbooks) == ["CloudRefused"]


async def test_a_job_that_cannot_get_all_its_nodes_gives_back_those_that_it_got(runbooks, pool):
    pool.nodes.append("new-1")
    runbooks.answer("grow_pool", sold_out("new-1", size=4))
    runbooks.fakes["note_purchase"] = lambda _: {"nodes": [node_ref(name) for name in pool.nodes[3:]]}

    assert (await runbooks.failure("BuyNodes", REQUEST | {"job": "Job train"}))["code"] == "OutOfStock"

    assert pool.nodes == ["gpu-1", "gpu-2", "gpu-3"]
    assert {update.unwanted for update in runbooks.inputs("note_purchase")} == {"all"}
    drain = runbooks.input("admit_drain")
    assert (drain.policy, drain.idle_only, drain.but_for) == ("evict", True, "Job train")


async def test_a_job_gives_back_its_nodes_although_a_cancel_came_just_before(runbooks, pool):
    pool.nodes.append("new-1")
    runbooks.answer("grow_pool", sold_out("new-1", size=4))
    runbooks.fakes["note_purchase"] = lambda _: {"nodes": [node_ref(name) for name in pool.nodes[3:]]}
    recording = runbooks.pause("note_purchase")
    request = await runbooks.start("BuyNodes", REQUEST | {"job": "Job train"})
    await runbooks.until_called("note_purchase")

    await request.handle.cancel()
    await request.status()
    recording.resume()

    await runbooks.until_called("end_purchase")
    assert pool.nodes == ["gpu-1", "gpu-2", "gpu-3"]


@pytest.mark.parametrize("cloud_refuses", [False, True])
async def test_a_machine_that_never_joins_is_given_back_or_else_reported_as_billed(runbooks, pool, cloud_refuses):
    pool.nodes.append("new-1")
    pool.unjoined.add("new-1")
    late = scaled_up(size=1, ready=0, enough=False, late=[machine("new-1", "booting")])
    runbooks.answer("grow_pool", scaled_up("new-1", size=4), late)
    runbooks.answer("release_stray", *[refusal("CloudRefused")] * cloud_refuses)
    runbooks.fakes["note_purchase"] = lambda _: ONE_MACHINE | {"size": 3, "strays": ["i-new-1"] * len(pool.nodes[3:])}

    error = await runbooks.failure("BuyNodes", REQUEST)

    assert (error["code"], runbooks.input("tell").topic) == ("MachinesNotReady", "needs-person")
    assert (runbooks.input("release_stray").machine, "new-1" in pool.nodes) == ("i-new-1", cloud_refuses)
    assert error["cause"].count("i-new-1") == 1 + cloud_refuses


async def test_a_cancelled_request_is_recorded_as_failed_so_that_it_is_not_repeated_at_once(runbooks):
    runbooks.pause("grow_pool")
    request = await runbooks.start("BuyNodes", REQUEST)
    await runbooks.until_called("grow_pool")

    await request.cancel()

    assert runbooks.names()[-4:] == ["stop_growing", "note_on_group", "note_purchase", "end_purchase"]
    assert failures(runbooks) == ["Cancelled"]


async def test_a_request_for_a_missing_child_group_creates_the_group_and_buys_nothing(runbooks):
    refused = group_plan("create", blockers=[blocker("QuotaTooLow", "The quota is 0.")])
    runbooks.answer("plan_group", refused, group_plan("create"))
    runbooks.fakes |= {"record_group": {"name": "h100"}, "create_pool": None, "complete_group": None}
    request = {"lots": [ITEM | {"owner": "gpus", "spec": {}}]}

    assert (await runbooks.failure("BuyNodes", request))["cause"] == "The quota is 0."
    await runbooks.result("BuyNodes", request)

    assert runbooks.names("BuyNodes") == ["note_purchase", "end_purchase", "end_purchase"]
    assert runbooks.names("ApplyGroup")[-1] == "complete_group"
