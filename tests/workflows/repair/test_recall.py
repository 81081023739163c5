"""A recall's stages, and the requests with which people move a node through them."""

from datetime import datetime, timedelta

import pytest

from tests.support.runbooks.harness import DEFAULT, Pause, from_now, refusal
from tests.support.runbooks.nodes import DRAIN_STEPS, NODE, PASSED, SURGE, admitted, blocked, move, surge

OPENING = ["find_node", "open_recall", "review_recall"]
REPLICA_COUNT = {"workload_uid": "uid-web", "kind": "Deployment", "available": 1, "bound": 1}


async def test_a_recall_drains_the_node_then_waits_for_repair_and_production_with_a_run_for_each_stage(runbooks, node):
    recall = await node.start_recall(reason="Xid 79", by="ann")
    await node.until_watched("ready-to-repair")
    assert runbooks.names()[:7] == [*OPENING, *DRAIN_STEPS, "finish_drain", "review_recall"]
    assert (runbooks.input("admit_drain").takes_hold, runbooks.input("admit_drain").urgent) == (False, True)
    status = await recall.status()
    assert (status["stage"], status["reason"], len(status["emptied"]["moved"])) == ("ready-to-repair", "Xid 79", 1)

    assert (await recall.update("repair", {"by": "bob"}))["stage"] == "repairing"
    await node.until_watched("repairing")
    status = await recall.status()
    assert (status["reason"], datetime.fromisoformat(status["since"])) == ("Xid 79", node.recall["since"])
    assert (await recall.update("production", {"reason": "GPU replaced"}))["stage"] == "production"

    assert (await recall.result())["stage"] == "production"
    assert runbooks.names()[-2:] == ["pass_gate", "change_stage"]
    assert [change.move for change in runbooks.inputs("change_stage")] == ["repair", "production"]
    assert recall.runs() == 3
    assert await recall.memo() == {"node": "gpu-1", "by": "ann"}


async def test_signals_sent_just_as_a_stage_ends_each_take_effect_once_and_in_order(runbooks, node):
    recall = await node.start_recall()
    await runbooks.until(lambda: node.stage == "ready-to-repair", "the node to be drained")

    await recall.signal("repair", {})
    await recall.signal("production", "fixed")

    assert (await recall.result())["stage"] == "production"
    changes = [(change.move, change.request.reason) for change in runbooks.inputs("change_stage")]
    assert changes == [("repair", ""), ("production", "fixed")]


@pytest.mark.parametrize(("policy", "planning"), [("graceful", ["preview_drain"]), ("wait", [])])
async def test_a_dry_run_opens_no_recall(runbooks, node, policy, planning):
    result = await (await node.start_recall(dry_run=True, policy=policy)).result()

    assert (result["dry_run"], result["revision"]) == (True, "r1")
    assert runbooks.names() == ["find_node", *planning]


async def test_a_recall_that_needs_approval_holds_the_node_only_once_approved(runbooks, node):
    recall = await node.start_recall(require_approval=True, policy="wait")
    await recall.until_asks_for_approval()
    assert node.stage == "production"

    await recall.update("approve", {"by": "bob"})

    assert "bob" in (await runbooks.until_called("open_recall")).target.by
    assert (await recall.refused_update("approve", {}))["code"] == "NotAwaitingApproval"


async def test_the_wait_policy_moves_no_pod_and_goes_on_when_the_pods_have_ended(runbooks, node):
    await node.start_recall(policy="wait")
    assert (await node.until_watched("recalled")).occupied_by == ["default/web-1"]

    node.change(occupied_by=[])

    await node.until_watched("ready-to-repair")
    assert "admit_drain" not in runbooks.names()


async def test_a_request_for_a_stage_that_is_not_next_is_refused_without_interrupting_the_drain(runbooks, node):
    runbooks.pause("move_pods")
    recall = await node.start_recall()
    await runbooks.until_called("move_pods")

    for request in ("repair", "production"):
        assert (await recall.refused_update(request, {}))["code"] == "WrongStage"

    assert (await recall.status())["refused_requests"] == 2
    assert runbooks.names() == [*OPENING, *DRAIN_STEPS]


async def test_malformed_requests_are_refused_and_their_count_survives_into_the_next_run(runbooks, node):
    recall = await node.start_recall("ready-to-repair")
    await node.until_watched("ready-to-repair")

    await recall.signal("repair")
    await recall.signal("production", {"override": True})
    await recall.signal("repiar", {})
    for request in ("repair", "production", "undo", "recall"):
        assert (await recall.refused_update(request, {"count": "two"}))["code"] == "BadInput"
    await recall.update("repair", {})

    await node.until_watched("repairing")
    status = await recall.status()
    assert (status["refused_requests"], status["last_refusal"]["code"]) == (3, "BadInput")
    assert "Did you mean repair?" in status["last_refusal"]["way_out"]


async def test_a_node_that_fails_its_checks_returns_only_with_an_override(runbooks, node):
    runbooks.fakes["pass_gate"] = PASSED | {"findings": ["GPU 3 is missing"]}
    recall = await node.start_recall("repairing")
    await node.until_watched("repairing")

    assert (await recall.refused_update("production", {}))["code"] == "NodeUnhealthy"
    assert (await recall.status())["stage"] == "repairing"
    await recall.update("production", {"override": True, "reason": "seven will do"})

    assert (await recall.result())["stage"] == "production"
    assert [gate.checks_only for gate in runbooks.inputs("pass_gate")] == [False, True]


async def test_an_undo_rolls_back_the_drain_before_it_returns_the_node_without_checks(runbooks, node):
    runbooks.pause("move_pods")
    recall = await node.start_recall()
    await runbooks.until_called("move_pods")

    await recall.signal("undo", {})

    assert (await recall.result())["stage"] == "production"
    assert runbooks.names() == [*OPENING, *DRAIN_STEPS, "undo_drain", "change_stage"]


async def test_a_recall_keeps_its_surge_node_through_a_failed_drain_and_releases_it_at_the_end(runbooks, pool, node):
    runbooks.fakes |= SURGE
    runbooks.answer("admit_drain", admitted(buys_a_node=True), blocked())
    recall = await node.start_recall()
    await node.until_watched("recalled")
    assert "is_surplus" not in runbooks.names()
    node.surge = surge()

    await recall.update("undo", {})

    assert (await (await runbooks.child("ReleaseNode")).result())["node"] == "new-1"


async def test_a_blocked_drain_keeps_the_node_held_and_goes_on_when_its_blockers_clear(runbooks, node):
    runbooks.answer("admit_drain", blocked("DoNotDisrupt"))
    recall = await node.start_recall()
    watch = await node.until_watched("recalled")
    assert ([blocker.code for blocker in watch.blockers], watch.quiet) == (["DoNotDisrupt"], False)
    assert watch.order.attempt == runbooks.input("admit_drain").attempt
    assert [blocker["code"] for blocker in (await recall.status())["blockers"]] == ["DoNotDisrupt"]

    node.change()

    await node.until_watched("ready-to-repair")
    assert (await recall.status())["blockers"] == []


async def test_a_failed_drain_is_retried_after_a_pause_that_doubles(runbooks, node):
    runbooks.answer("move_pods", refusal("DrainTimedOut"), refusal("DrainTimedOut"))
    recall = await node.start_recall()
    first = await runbooks.until_called("keep_vigil")
    node.change()
    second = await runbooks.until_called("keep_vigil", times=2)

    assert [round((watch.until - from_now()) / timedelta(minutes=1)) for watch in (first, second)] == [1, 2]
    assert [blocker.code for blocker in second.blockers] == ["DrainTimedOut"]
    assert [blocker["code"] for blocker in (await recall.status())["blockers"]] == ["DrainTimedOut"]
    node.change()
    await node.until_watched("ready-to-repair")


async def test_a_workload_that_came_back_to_the_node_is_not_evicted_again(runbooks, node):
    runbooks.answer("admit_drain", admitted(pods=[move(headcount=REPLICA_COUNT)]))
    runbooks.answer("move_pods", refusal("PodReturned", workload="Deployment web"))
    await node.start_recall(timeout="1ms")

    assert (await runbooks.until_called("admit_drain", times=2)).returning == ["uid-web"]


async def test_new_options_restart_a_blocked_drain_with_their_permissions(runbooks, node):
    runbooks.answer("admit_drain", blocked("BarePod"))
    recall = await node.start_recall()
    await node.until_watched("recalled")

    await recall.update("recall", NODE | {"allow": ["bare-pods"]})

    await node.until_watched("ready-to-repair")
    assert [drain.allow for drain in runbooks.inputs("admit_drain")] == [[], ["bare-pods"]]


async def test_only_different_options_interrupt_a_drain_under_way(runbooks, node):
    runbooks.pause("move_pods")
    recall = await node.start_recall()
    await runbooks.until_called("move_pods")

    assert (await recall.update("recall", NODE))["stage"] == "recalled"
    await recall.update("recall", NODE | {"require_approval": True})
    gated = await recall.refused_update("recall", NODE | {"require_approval": True, "policy": "evict"})
    assert gated["code"] == "AlreadyRecalled"
    assert (await recall.refused_update("recall", {"node": "gpu-2"}))["code"] == "WrongStage"
    assert "undo_drain" not in runbooks.names()

    await recall.update("recall", NODE | {"policy": "evict"})

    assert (await runbooks.until_called("admit_drain", times=2)).policy == "evict"
    assert "undo_drain" in runbooks.names()


async def test_a_recall_that_someone_ends_on_the_node_ends_its_workflow(runbooks, node):
    recall = await node.start_recall("repairing")
    await node.until_watched("repairing")

    node.change(stage="production")

    assert (await recall.result())["stage"] == "production"
    assert "change_stage" not in runbooks.names()


async def test_a_recall_fails_when_its_node_is_deleted_during_the_drain(runbooks, node):
    runbooks.answer("move_pods", refusal("NodeGone"))

    assert (await (await node.start_recall()).failure())["code"] == "NodeGone"
    assert "keep_vigil" not in runbooks.names()


async def test_a_request_that_finds_the_node_deleted_is_answered_and_fails_the_recall(runbooks, node):
    runbooks.answer("change_stage", refusal("NodeGone"))
    recall = await node.start_recall("ready-to-repair")
    await node.until_watched("ready-to-repair")

    assert (await recall.refused_update("repair", {}))["code"] == "NodeGone"
    assert (await recall.failure())["code"] == "NodeGone"


async def test_a_cancel_rolls_back_the_drain_and_leaves_the_node_recalled(runbooks, node):
    runbooks.pause("move_pods")
    recall = await node.start_recall()
    await runbooks.until_called("move_pods")

    await recall.cancel()

    assert (runbooks.names()[-1], node.stage) == ("undo_drain", "recalled")


async def test_a_workflow_that_may_only_adopt_a_recall_opens_none(runbooks, node):
    assert (await (await node.start_recall(adopt_only=True)).failure())["code"] == "WrongStage"
    assert runbooks.input("open_recall").auto is None


async def test_a_long_history_continues_as_new_with_the_latest_options(runbooks, node):
    runbooks.answer("admit_drain", blocked(), blocked(), Pause(DEFAULT))
    recall = await node.start_recall()
    await node.until_watched("recalled")
    await recall.update("recall", NODE | {"policy": "evict"})
    await runbooks.until_called("keep_vigil", times=2)

    await recall.lengthen_history()

    assert (await runbooks.until_called("admit_drain", times=3)).policy == "evict"
    assert (recall.runs(), len(runbooks.inputs("open_recall"))) == (2, 1)
