"""Applying a manifest that creates a group or changes it in place. tests/workflows/rollout has replacements."""

import pytest

from tests.support.runbooks.groups import GROUP, group_plan, scaled_up, sold_out
from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import HALTED, blocker

pytestmark = pytest.mark.usefixtures("pool")
MANIFEST = GROUP | {"spec": {"minNodes": 2}}
PLANNING = ["find_group", "plan_group"]
FAKES = {
    "plan_group": group_plan("create", nodes=2),
    "record_group": {"name": "h100", "uid": "uid-h100"},
    "create_pool": None,
    "complete_group": None,
    "update_in_place": None,
    "undo_group": "",
}


async def test_a_group_is_recorded_before_its_pool_is_created_and_is_complete_once_its_nodes_are_ready(runbooks):
    runbooks.answer("grow_pool", scaled_up("new-1", "new-2"))

    result = await runbooks.result("ApplyGroup", MANIFEST | {"initial_nodes": 2})

    assert runbooks.names() == [*PLANNING, "record_group", "create_pool", "grow_pool", "complete_group"]
    assert (runbooks.input("plan_group").initial_nodes, runbooks.input("grow_pool").size) == (2, 2)
    assert runbooks.input("create_pool").target.group.uid == "uid-h100"
    assert (result["action"], result["size"], len(result["bought"])) == ("create", 2, 2)


@pytest.mark.parametrize(
    ("plan", "steps"),
    [
        (group_plan("unchanged"), []),
        (group_plan("adopt"), ["record_group"]),
        (group_plan("update"), ["record_group"]),
        (group_plan("update", outdated=True), ["record_group", "update_in_place"]),
        (group_plan("finish"), ["record_group", "create_pool", "complete_group"]),
    ],
    ids=["unchanged", "adopt", "update-record", "update-pool", "finish-empty-group"],
)
async def test_an_apply_does_only_what_its_plan_needs(runbooks, plan, steps):
    runbooks.answer("plan_group", plan)

    assert (await runbooks.result("ApplyGroup", MANIFEST))["action"] == plan["action"]
    assert runbooks.names() == [*PLANNING, *steps]


async def test_a_dry_run_records_nothing(runbooks):
    assert (await runbooks.result("ApplyGroup", MANIFEST | {"dry_run": True}))["plan"]["nodes"] == 2
    assert runbooks.names() == PLANNING


async def test_a_refused_manifest_fails_with_every_reason_and_records_nothing(runbooks):
    runbooks.answer("plan_group", group_plan("create", blockers=[blocker("UnknownZone"), blocker("QuotaTooLow")]))

    error = await runbooks.failure("ApplyGroup", MANIFEST)

    assert (error["code"], len(error["blockers"]), runbooks.names()) == ("GroupRefused", 2, PLANNING)


async def test_the_manifest_that_the_plan_settles_on_is_the_one_recorded(runbooks):
    runbooks.answer("plan_group", group_plan("update", spec={"minNodes": 1}))

    await runbooks.result("ApplyGroup", MANIFEST)

    assert runbooks.input("record_group").spec.min_nodes == 1


async def test_a_deleted_node_group_is_restored_before_the_manifest_is_applied(runbooks):
    restoring = group_plan("adopt", takes_back="its pool", warnings=["check it"])
    runbooks.answer("plan_group", restoring, group_plan("unchanged", warnings=["check it"]))
    runbooks.answer("take_back_group", None)

    result = await runbooks.result("ApplyGroup", MANIFEST)

    assert runbooks.names() == [*PLANNING, "take_back_group", "plan_group"]
    assert (result["action"], result["warnings"]) == ("adopt", ["check it"])


async def test_a_halt_holds_the_creation_of_a_pool(runbooks):
    runbooks.answer("create_pool", HALTED)
    runbooks.answer("await_unhalt", None)

    await runbooks.result("ApplyGroup", MANIFEST)

    assert runbooks.names()[3:6] == ["create_pool", "await_unhalt", "create_pool"]


@pytest.mark.parametrize("rollback", ["The pool stays.", refusal("Forbidden", "The pool stays.")])
async def test_a_group_that_gets_too_few_nodes_is_rolled_back_and_not_marked_complete(runbooks, rollback):
    runbooks.answer("grow_pool", sold_out("new-1"))
    runbooks.answer("undo_group", rollback)

    error = await runbooks.failure("ApplyGroup", MANIFEST)

    assert (error["code"], "The pool stays." in error["cause"]) == ("OutOfStock", True)
    assert runbooks.names()[-2:] == ["grow_pool", "undo_group"]


@pytest.mark.parametrize(("step", "clean_up"), [("create_pool", []), ("grow_pool", ["stop_growing"])])
async def test_a_cancelled_creation_is_rolled_back(runbooks, step, clean_up):
    runbooks.pause(step)
    apply = await runbooks.start("ApplyGroup", MANIFEST)
    await runbooks.until_called(step)

    await apply.cancel()

    assert runbooks.names()[runbooks.names().index(step) + 1 :] == [*clean_up, "undo_group"]


async def test_a_failed_change_in_place_stays_recorded(runbooks):
    runbooks.answer("plan_group", group_plan("update", outdated=True))
    runbooks.answer("update_in_place", refusal("CloudRefused"))

    error = await runbooks.failure("ApplyGroup", MANIFEST)

    assert (error["code"], bool(error["way_out"]), runbooks.names()[-1]) == ("CloudRefused", True, "update_in_place")


async def test_an_apply_that_needs_approval_shows_its_machine_types_and_records_nothing_until_approved(runbooks):
    apply = await runbooks.start("ApplyGroup", MANIFEST | {"require_approval": True})
    assert "p5.48xlarge" in "\n".join((await apply.until_asks_for_approval())["to_approve"])
    assert runbooks.names() == [*PLANNING, "tell"]

    await apply.update("approve", {"by": "bob"})

    await apply.result()
    assert "bob" in runbooks.input("record_group").target.by


async def test_nobody_is_asked_to_approve_a_refused_manifest(runbooks):
    runbooks.answer("plan_group", group_plan("create", blockers=[blocker("UnknownAccelerator")]))

    error = await runbooks.failure("ApplyGroup", MANIFEST | {"require_approval": True})

    assert (error["code"], runbooks.names()) == ("UnknownAccelerator", PLANNING)
