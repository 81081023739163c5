"""Recovery takes over the marks of a lost Temporal namespace, and waits for their clean-up."""

import pytest

LOST = {"id": "ns-old", "marks": 2, "taken": True}
FAKES = {"plan_recovery": {"message": "", "namespaces": [LOST]}, "take_over": None, "await_clean_up": []}


async def test_the_marks_that_a_dry_run_showed_are_taken_over_and_awaited_until_none_is_left(runbooks):
    revision = (await runbooks.result("Recover", {"dry_run": True}))["revision"]
    assert runbooks.names() == ["plan_recovery"]
    runbooks.answer("await_clean_up", ["a claim on gpu-1"])

    await runbooks.result("Recover", {"revision": revision})

    assert runbooks.input("take_over") == ["ns-old"]
    assert [wait.known for wait in runbooks.inputs("await_clean_up")] == [[], ["a claim on gpu-1"]]


async def test_a_cluster_with_no_lost_marks_needs_no_takeover(runbooks):
    runbooks.answer("plan_recovery", {"message": ""})

    await runbooks.result("Recover")

    assert runbooks.names() == ["plan_recovery"]


@pytest.mark.parametrize(
    ("namespace", "options", "code"),
    [(LOST | {"taken": False, "alive_at": "prod"}, {}, "AnotherDrover"), (LOST, {"revision": "r0"}, "PlanChanged")],
)
async def test_the_marks_of_a_running_drover_or_of_another_plan_are_left_alone(runbooks, namespace, options, code):
    runbooks.answer("plan_recovery", {"message": "", "namespaces": [namespace]})

    assert (await runbooks.failure("Recover", options))["code"] == code
    assert runbooks.names() == ["plan_recovery"]


async def test_marks_that_outlast_the_timeout_are_reported(runbooks):
    runbooks.fakes["await_clean_up"] = ["a claim on gpu-1"]

    error = await runbooks.failure("Recover", {"timeout": "1ms"})

    assert (error["code"], "a claim on gpu-1" in error["cause"]) == ("RecoveryUnfinished", True)
