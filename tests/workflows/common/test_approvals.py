"""Any runbook can wait for approval. A drain stands for all of them here."""

import pytest

from tests.support.runbooks.harness import DEFAULT, Pause, refusal
from tests.support.runbooks.nodes import DRAIN, DRAIN_STEPS, NODE, blocker, move, plan

FAKES = DRAIN
GATED = NODE | {"require_approval": True, "by": "ann"}
UNTIL_ASKED = ["find_node", "preview_drain", "tell"]


async def test_an_operation_changes_nothing_until_it_is_approved_and_then_records_the_approver(runbooks):
    drain = await runbooks.start("DrainNode", GATED)
    status = await drain.until_asks_for_approval()
    assert any("default/web-1" in line for line in status["to_approve"])
    assert status["approve_by"] is None
    assert (await drain.memo())["awaits_approval"] is True
    assert runbooks.names() == UNTIL_ASKED
    assert runbooks.input("tell").topic == "approval-waits"

    await drain.update("approve", {"by": "bob", "plan_id": status["plan_id"]})

    await drain.result()
    assert runbooks.names() == [*UNTIL_ASKED, "preview_drain", *DRAIN_STEPS, "finish_drain"]
    assert runbooks.input("admit_drain").target.by == "ann, approved by bob"
    assert (await drain.memo())["awaits_approval"] is False
    assert (await drain.status())["approved"]


@pytest.mark.parametrize("way", ["signal", "update"])
async def test_a_denied_operation_fails_with_who_denied_it_and_why(runbooks, way):
    drain = await runbooks.start("DrainNode", GATED)
    await drain.until_asks_for_approval()

    await getattr(drain, way)("deny", {"by": "bob", "reason": "not today"})

    error = await drain.failure()
    assert (error["code"], error["by"], error["reason"]) == ("Denied", "bob", "not today")
    assert runbooks.names() == UNTIL_ASKED


async def test_an_operation_that_nobody_approves_in_time_expires(runbooks):
    error = await runbooks.failure("DrainNode", GATED | {"approve_within": "200ms"})

    assert error["code"] == "ApprovalExpired"
    assert runbooks.names() == UNTIL_ASKED


async def test_an_approval_after_the_deadline_is_refused_even_before_the_workflow_has_seen_its_timer(runbooks):
    notifying = runbooks.pause("tell")
    drain = await runbooks.start("DrainNode", GATED | {"approve_within": "1ms"})
    await drain.until_asks_for_approval()

    assert (await drain.refused_update("approve", {}))["code"] == "NotAwaitingApproval"

    notifying.resume()
    assert (await drain.failure())["code"] == "ApprovalExpired"


async def test_an_approval_is_void_if_the_plan_has_changed_and_the_new_plan_is_shown(runbooks):
    drain = await runbooks.start("DrainNode", GATED)
    first = await drain.until_asks_for_approval()
    runbooks.fakes["preview_drain"] = plan(pods=[move(), move("late")])

    assert (await drain.refused_update("approve", {}))["code"] == "PlanChanged"

    second = await drain.until_asks_for_approval(times=2)
    assert any("default/late" in line for line in second["to_approve"])
    assert len({message.key for message in runbooks.inputs("tell")}) == 2
    assert (await drain.refused_update("approve", {"plan_id": first["plan_id"]}))["code"] == "PlanChanged"
    assert "admit_drain" not in runbooks.names()
    await drain.signal("approve", {"plan_id": second["plan_id"]})
    await drain.result()


async def test_an_approval_fails_with_the_operation_if_the_plan_has_become_blocked(runbooks):
    runbooks.answer("preview_drain", DEFAULT, plan(blockers=[blocker("BarePod")]))
    drain = await runbooks.start("DrainNode", GATED)
    await drain.until_asks_for_approval()

    assert (await drain.refused_update("approve", {}))["code"] == "DrainBlocked"
    assert (await drain.failure())["code"] == "DrainBlocked"


async def test_nobody_is_asked_to_approve_a_blocked_plan(runbooks):
    runbooks.answer("preview_drain", plan(blockers=[blocker("BarePod")]))

    assert (await runbooks.failure("DrainNode", GATED))["code"] == "DrainBlocked"
    assert "tell" not in runbooks.names()


async def test_a_malformed_decision_is_refused_and_the_operation_keeps_waiting(runbooks):
    drain = await runbooks.start("DrainNode", GATED)
    await drain.until_asks_for_approval()

    for arguments in ([], [7], [{"nonsense": 1}], [{}, {}]):
        await drain.signal("approve", *arguments)
    assert (await drain.refused_update("deny", 7))["code"] == "BadInput"

    status = await drain.until_status(lambda status: status["refused_requests"] == 4)
    assert status["last_refusal"]["code"] == "BadInput"
    assert status["to_approve"]
    await drain.cancel()
    assert runbooks.names() == UNTIL_ASKED


async def test_an_approval_sent_before_the_plan_is_shown_does_not_count(runbooks):
    planning = runbooks.pause("preview_drain")
    drain = await runbooks.start("DrainNode", GATED)
    await runbooks.until_called("preview_drain")
    await drain.signal("approve", {})
    await drain.until_status(lambda status: status["refused_requests"])
    planning.resume()

    status = await drain.until_asks_for_approval()

    assert status["last_refusal"]["code"] == "NotAwaitingApproval"
    assert not status["approved"]


async def test_the_first_decision_stands_and_a_cancel_during_its_check_changes_nothing(runbooks):
    runbooks.answer("preview_drain", DEFAULT, Pause())
    drain = await runbooks.start("DrainNode", GATED)
    await drain.until_asks_for_approval()
    await drain.signal("approve", {})
    await runbooks.until_called("preview_drain", times=2)

    assert (await drain.refused_update("deny", {}))["code"] == "NotAwaitingApproval"

    await drain.cancel()
    assert runbooks.names() == [*UNTIL_ASKED, "preview_drain"]


async def test_a_dry_run_waits_for_no_approval(runbooks):
    result = await runbooks.result("DrainNode", GATED | {"dry_run": True})

    assert result["dry_run"]
    assert runbooks.names() == ["find_node", "preview_drain"]


async def test_a_failed_lookup_asks_nobody_for_approval(runbooks):
    runbooks.answer("find_node", refusal("UnknownNode"))

    assert (await runbooks.failure("DrainNode", GATED))["code"] == "UnknownNode"
    assert runbooks.names() == ["find_node"]
