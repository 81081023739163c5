"""Hibernating groups suspends their jobs and scales them to zero."""

import pytest

from tests.support.runbooks.groups import GROUP
from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import admitted, blocked, for_node

pytestmark = pytest.mark.usefixtures("plan_to_zero")
HIBERNATED = {"message": "", "groups": [GROUP | {"size": 0, "wakes_to": 2}]}
FAKES = {"begin_hibernation": lambda groups: groups, "end_hibernation": HIBERNATED}
ONE_JOB = {"suspends": 1, "interrupted": [{"workload": "Job train", "fate": "suspended"}]}


async def test_sizes_are_remembered_and_jobs_suspended_before_any_node_is_released(runbooks, pool, plan_to_zero):
    runbooks.answer("prepare_round", lambda request: plan_to_zero(request) | ONE_JOB)
    runbooks.answer("suspend_jobs", {"warnings": ["train took no checkpoint"]})

    result = await runbooks.result("HibernateGroups", GROUP)

    preparation = ["find_groups", "plan_hibernation", "begin_hibernation", "take_turn", "prepare_round", "suspend_jobs"]
    assert (runbooks.names()[:6], runbooks.names()[-1]) == (preparation, "end_hibernation")
    assert (sorted(result["groups"][0]["released"]), pool.nodes) == (["gpu-1", "gpu-2"], [])
    assert result["warnings"] == ["train took no checkpoint"]
    assert [drain.allow for drain in runbooks.inputs("admit_drain")] == [["no-room"]] * 2


async def test_a_dry_run_remembers_nothing(runbooks):
    assert (await runbooks.result("HibernateGroups", GROUP | {"dry_run": True}))["plan"]["groups"][0]["going"] == 2
    assert runbooks.names() == ["find_groups", "plan_hibernation"]


async def test_the_node_of_a_job_that_is_left_to_finish_is_released_last(runbooks, pool, plan_to_zero):
    runbooks.answer("prepare_round", *[lambda request: plan_to_zero(request) | ONE_JOB] * 2)
    runbooks.fakes["suspend_jobs"] = {"finishing": ["Job train"], "their_nodes": ["gpu-1"]}
    finishing = runbooks.pause("await_finishing", None)
    hibernation = await runbooks.start("HibernateGroups", GROUP)
    await runbooks.until_called("await_finishing")
    assert pool.nodes == ["gpu-1"]

    finishing.resume()

    assert (await hibernation.result())["groups"][0]["released"] == ["gpu-2", "gpu-1"]


async def test_a_group_is_hibernated_even_if_one_node_is_blocked_and_the_operation_then_fails(runbooks):
    runbooks.fakes["admit_drain"] = for_node("gpu-2", blocked("BarePod"), admitted())

    error = await runbooks.failure("HibernateGroups", GROUP)

    [group] = error["groups"]
    assert (error["code"], group["size"], group["kept"][0]["code"]) == ("ScaleBlocked", 1, "BarePod")
    assert runbooks.input("end_hibernation").failure == ""


@pytest.mark.parametrize(
    "rollback", [HIBERNATED, {"message": ""}, refusal("Forbidden")], ids=["in-part", "not-at-all", "rollback-fails"]
)
async def test_a_failed_hibernation_is_ended_and_keeps_its_own_code(runbooks, rollback):
    runbooks.answer("prepare_round", refusal("CloudRefused"))
    runbooks.answer("end_hibernation", rollback)

    error = await runbooks.failure("HibernateGroups", GROUP)

    assert (error["code"], "h100" in error["cause"]) == ("CloudRefused", rollback is HIBERNATED)
    assert "CloudRefused" in runbooks.input("end_hibernation").failure


async def test_a_hibernation_cancelled_while_jobs_checkpoint_releases_no_node(runbooks, pool, plan_to_zero):
    runbooks.answer("prepare_round", lambda request: plan_to_zero(request) | ONE_JOB)
    runbooks.pause("suspend_jobs")
    hibernation = await runbooks.start("HibernateGroups", GROUP)
    await runbooks.until_called("suspend_jobs")

    await hibernation.cancel()

    assert runbooks.input("end_hibernation").failure
    assert len(pool.nodes) == 2


async def test_a_pool_that_appears_after_the_plan_is_locked_and_its_open_requests_withdrawn(runbooks):
    runbooks.answer("plan_hibernation", {"groups": [GROUP]})
    runbooks.fakes["prepare_round"] = {"groups": [GROUP | {"has_pool": True, "unfilled": 1}]}

    await runbooks.result("HibernateGroups", GROUP)

    assert runbooks.names()[3:7] == ["prepare_round", "take_turn", "prepare_round", "stop_growing"]
