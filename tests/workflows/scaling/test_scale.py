"""Scaling a group up and down under its resize lock."""

import pytest

from tests.support.runbooks.groups import GROUP, candidate, history, machine, scaled_up, sold_out
from tests.support.runbooks.harness import DEFAULT, Pause, refusal
from tests.support.runbooks.nodes import HALTED, admitted, blocked, blocker, for_node, move

pytestmark = pytest.mark.usefixtures("pool")
UNTIL_LOCKED = ["find_group", "plan_scale", "take_turn", "plan_scale"]
BOOTING = scaled_up("new-1", size=4, done=False, enough=False, ready=3, late=[machine("new-1", "booting")])


def to(count, **options):
    return GROUP | {"count": count, **options}


async def test_a_scale_up_repeats_its_rounds_until_the_nodes_are_ready(runbooks):
    runbooks.answer("grow_pool", BOOTING)

    result = await runbooks.result("ScaleGroup", to(5, region="us-east-1"))

    assert runbooks.names() == [*UNTIL_LOCKED, "grow_pool", "grow_pool", "note_on_group"]
    assert (runbooks.input("take_turn").count, runbooks.input("take_turn").replaces) == (5, True)
    second = runbooks.inputs("grow_pool")[1]
    assert (second.size, second.region, second.number, second.growth.bought_count) == (5, "us-east-1", 1, 1)
    assert (result["size"], [bought["node"] for bought in result["bought"]]) == (5, ["new-1", "new-2"])
    assert history(runbooks) == ["scaled"]


async def test_a_dry_run_takes_no_lock(runbooks):
    result = await runbooks.result("ScaleGroup", to(1, dry_run=True))

    assert [chosen["machine"] for chosen in result["plan"]["release"]] == ["i-gpu-1", "i-gpu-2"]
    assert runbooks.names() == ["find_group", "plan_scale"]


@pytest.mark.parametrize("code", ["OutOfStock", "OutOfQuota"])
async def test_a_shortage_fails_a_scale_up_and_reports_what_was_provisioned(runbooks, code):
    runbooks.answer("grow_pool", sold_out("new-1", size=4, code=code))

    error = await runbooks.failure("ScaleGroup", to(5))

    assert (error["code"], error["size"], len(error["bought"])) == (code, 4, 1)
    assert history(runbooks) == ["scaling-ended"]


async def test_at_its_deadline_a_scale_up_withdraws_its_requests_and_lists_the_late_machines(runbooks):
    runbooks.fakes["grow_pool"] = BOOTING

    error = await runbooks.failure("ScaleGroup", to(5, timeout="1ms"))

    assert (error["code"], error["late"][0]["id"]) == ("MachinesNotReady", "i-new-1")
    assert runbooks.names()[-3:] == ["grow_pool", "stop_growing", "note_on_group"]


async def test_a_request_that_cannot_be_withdrawn_is_left_to_the_periodic_clean_up(runbooks):
    runbooks.answer("grow_pool", refusal("CloudRefused"))
    runbooks.answer("stop_growing", refusal("CloudUnavailable"))

    assert (await runbooks.failure("ScaleGroup", to(5)))["code"] == "CloudRefused"
    assert runbooks.input("note_on_group").left_open


async def test_a_superseded_scale_up_leaves_its_requests_to_the_newer_size(runbooks):
    runbooks.answer("grow_pool", refusal("Superseded"))

    assert (await runbooks.failure("ScaleGroup", to(5)))["code"] == "Superseded"
    assert "stop_growing" not in runbooks.names()


@pytest.mark.parametrize("step", ["take_turn", "grow_pool"])
async def test_a_cancelled_scale_up_withdraws_open_requests_and_frees_the_lock(runbooks, step):
    runbooks.pause(step)
    scale = await runbooks.start("ScaleGroup", to(5))
    await runbooks.until_called(step)

    await scale.cancel()

    assert runbooks.names()[-3:] == [step, "stop_growing", "note_on_group"]
    assert history(runbooks) == ["scaling-ended"]


async def test_a_halt_holds_a_scale_up(runbooks):
    runbooks.answer("grow_pool", HALTED)
    runbooks.answer("await_unhalt", None)

    assert (await runbooks.result("ScaleGroup", to(4)))["size"] == 4
    assert runbooks.input("await_unhalt").group == "h100"


async def test_a_machine_that_the_cloud_sold_twice_is_released_again(runbooks, pool):
    def sell_one_too_many(round):
        return pool.grow(round.model_copy(update={"size": round.size + 1}))

    runbooks.answer("grow_pool", sell_one_too_many)

    result = await runbooks.result("ScaleGroup", to(4))

    assert (result["size"], len(result["released"]), len(pool.nodes)) == (4, 1, 4)


async def test_a_scale_down_releases_its_batch_together_and_passes_its_options_to_each_release(runbooks, pool):
    result = await runbooks.result("ScaleGroup", to(1, allow=["no-room"], urgent=True, by="ann"))

    assert (result["size"], sorted(result["released"]), pool.nodes) == (1, ["gpu-1", "gpu-2"], ["gpu-3"])
    for drain in runbooks.inputs("admit_drain"):
        assert (drain.alongside, drain.down_to, drain.surge) == (["gpu-1", "gpu-2"], 1, False)
        assert (drain.allow, drain.urgent, drain.target.by) == (["no-room"], True, "ann")
    assert sorted(runbooks.inputs("plan_scale")[-1].ending) == ["i-gpu-1", "i-gpu-2"]
    assert history(runbooks) == ["scaled"]


async def test_unfilled_requests_are_withdrawn_before_any_machine_is_released(runbooks, pool):
    runbooks.answer("plan_scale", DEFAULT, lambda scale: pool.plan_scale(scale) | {"unfilled": 2})
    pool.unjoined.add("gpu-1")

    assert (await runbooks.result("ScaleGroup", to(2)))["released"] == ["i-gpu-1"]
    assert runbooks.names().index("stop_growing") < runbooks.names().index("release_stray")


async def test_another_node_is_released_in_the_place_of_one_whose_drain_is_blocked(runbooks):
    runbooks.answer("admit_drain", blocked())

    assert (await runbooks.result("ScaleGroup", to(2)))["released"] == ["gpu-2"]
    assert runbooks.inputs("plan_scale")[-1].skip == ["i-gpu-1"]


async def test_a_scale_down_that_runs_out_of_candidates_fails_with_each_refusal(runbooks):
    runbooks.fakes["admit_drain"] = for_node("gpu-2", blocked("BarePod"), admitted())

    error = await runbooks.failure("ScaleGroup", to(0))

    assert (error["code"], error["size"], sorted(error["released"])) == ("ScaleBlocked", 1, ["gpu-1", "gpu-3"])
    assert [found["code"] for found in error["blockers"]] == ["BarePod"]


@pytest.mark.parametrize("code", ["CloudRefused", "OutOfServiceLimit"])
async def test_a_failure_that_is_not_about_one_node_stops_the_scale_down_after_its_batch(runbooks, pool, code):
    runbooks.fakes["admit_drain"] = for_node("gpu-1", refusal(code), admitted())

    error = await runbooks.failure("ScaleGroup", to(1))

    assert error["code"] == code
    assert error["cause"] == "The release of gpu-1 did not finish. The fake refuses. Released 1 machine: gpu-2."
    assert pool.nodes == ["gpu-1", "gpu-3"]


async def test_a_failure_to_release_one_unjoined_machine_spares_the_next(runbooks, pool):
    pool.unjoined |= {"gpu-1", "gpu-2"}
    runbooks.answer("release_stray", refusal("CloudRefused"))

    assert (await runbooks.failure("ScaleGroup", to(1)))["code"] == "CloudRefused"
    assert len(pool.nodes) == 3


async def test_the_candidates_are_chosen_again_when_the_pool_has_changed(runbooks):
    runbooks.answer("admit_drain", refusal("GroupAtMinimum"))

    assert (await runbooks.result("ScaleGroup", to(2)))["released"] == ["gpu-1"]
    assert runbooks.inputs("plan_scale")[-1].skip == []


async def test_no_other_node_is_released_in_the_place_of_an_approved_one(runbooks, pool):
    runbooks.answer("admit_drain", blocked())
    scale = await runbooks.start("ScaleGroup", to(2, require_approval=True))
    await scale.until_asks_for_approval()

    await scale.update("approve", {})

    assert (await scale.failure())["code"] == "ScaleBlocked"
    assert len(pool.nodes) == 3


async def test_a_scale_down_that_would_strand_the_worker_is_refused_before_the_lock(runbooks):
    plan = {**GROUP, "size": 3, "count": 0, "release": [candidate("gpu-1")], "kept": [blocker("WorkerStranded")]}
    runbooks.answer("plan_scale", plan)

    assert (await runbooks.failure("ScaleGroup", to(0)))["code"] == "ScaleBlocked"
    assert runbooks.names() == ["find_group", "plan_scale"]


@pytest.mark.parametrize("ending", ["cancelled", "superseded"])
async def test_an_interrupted_scale_down_rolls_back_each_drain_before_it_frees_the_lock(runbooks, pool, ending):
    runbooks.fakes["move_pods"] = Pause()
    newer_size = runbooks.pause("await_replacement", blocker("Superseded"))
    scale = await runbooks.start("ScaleGroup", to(1))
    await runbooks.until_called("move_pods", times=2)

    if ending == "cancelled":
        await scale.cancel()
    else:
        newer_size.resume()
        assert (await scale.failure())["code"] == "Superseded"

    assert runbooks.names()[-4:] == ["undo_drain", "undo_drain", "stop_growing", "note_on_group"]
    assert len(pool.nodes) == 3


async def test_a_long_scale_down_continues_as_new_with_its_lock_its_progress_and_its_warnings(runbooks, pool):
    pool.batch_size = 1
    cut = {"moved": [move()], "cutovers": {"uid-web-1": {"pod": "default/web-1", "outcome": "cut"}}}
    first_drain = runbooks.pause("move_pods", cut)
    scale = await runbooks.start("ScaleGroup", to(1))
    await runbooks.until_called("move_pods")

    await scale.lengthen_history()
    first_drain.resume()

    result = await scale.result()
    assert (result["released"], scale.runs(), history(runbooks)) == (["gpu-1", "gpu-2"], 2, ["scaled"])
    [warning] = result["warnings"]
    assert "default/web-1" in warning
