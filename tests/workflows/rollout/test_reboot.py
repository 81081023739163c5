"""A rolling reboot takes one node first, then the rest in waves, and stops at a failure."""

from drover.model.common.text import fingerprint
from tests.support.runbooks.groups import GROUP, GROUP_LOOKUP, history
from tests.support.runbooks.harness import DEFAULT, refusal
from tests.support.runbooks.nodes import REBOOT, for_node, node_ref

NODES = {fingerprint(f"uid-{name}"): name for name in ("gpu-1", "gpu-2", "gpu-3", "gpu-4")}


def next_wave(wave):
    return {"nodes": [node_ref(NODES[key]) for key in wave.waiting[: 1 if wave.first else 2]]}


def roster(count):
    plan = {"count": count, "nodes": list(NODES.values())[:count], "at_once": 2}
    return {"plan": plan, "waiting": list(NODES)[:count]}


FAKES = GROUP_LOOKUP | REBOOT | {"list_nodes_to_reboot": roster(2), "choose_nodes_to_reboot": next_wave}


async def test_one_node_is_rebooted_first_and_then_the_others_together(runbooks):
    runbooks.answer("list_nodes_to_reboot", roster(3))
    cut = {"uid-web-1": {"pod": "default/web-1", "outcome": "cut"}}
    runbooks.answer("move_pods", lambda round: {"moved": round.moves, "cutovers": cut})

    result = await runbooks.result("RebootGroup", GROUP | {"allow": ["no-room"], "surge": False})

    assert sorted(result["rebooted"]) == ["gpu-1", "gpu-2", "gpu-3"]
    drains = runbooks.inputs("admit_drain")
    assert [drain.alongside for drain in drains] == [["gpu-1"], ["gpu-2", "gpu-3"], ["gpu-2", "gpu-3"]]
    assert [(drain.allow, drain.surge) for drain in drains] == [(["no-room"], False)] * 3
    assert history(runbooks) == ["rebooted"]
    assert ["default/web-1" in warning for warning in result["warnings"]] == [True]


async def test_a_dry_run_lists_the_nodes_and_reboots_none(runbooks):
    assert (await runbooks.result("RebootGroup", GROUP | {"dry_run": True}))["plan"]["nodes"] == ["gpu-1", "gpu-2"]
    assert runbooks.names() == ["find_group", "list_nodes_to_reboot"]


async def test_a_failure_lets_its_wave_finish_and_starts_no_other(runbooks):
    runbooks.answer("list_nodes_to_reboot", roster(4))
    runbooks.fakes["reboot_machine"] = for_node("gpu-2", refusal("MachineTimedOut"), [])

    error = await runbooks.failure("RebootGroup", GROUP)

    assert (error["code"], error["rebooted"]) == ("MachineTimedOut", ["gpu-1", "gpu-3"])
    assert (len(runbooks.inputs("find_node")), history(runbooks)) == (3, ["reboot-stopped"])


async def test_a_node_that_was_released_before_its_wave_is_passed_over(runbooks):
    runbooks.answer("find_node", refusal("UnknownNode"))
    runbooks.answer("choose_nodes_to_reboot", DEFAULT, DEFAULT, {"nodes": [], "left_out": ["gpu-9 is recalled"]})

    result = await runbooks.result("RebootGroup", GROUP)

    assert (result["rebooted"], result["warnings"]) == (["gpu-2"], ["gpu-9 is recalled"])


async def test_a_cancel_rolls_back_the_reboot_under_way_and_starts_no_other(runbooks):
    runbooks.pause("move_pods")
    reboot = await runbooks.start("RebootGroup", GROUP)
    await runbooks.until_called("move_pods")

    await reboot.cancel()

    assert (runbooks.names()[-2:], history(runbooks)) == (["undo_drain", "note_on_group"], ["reboot-stopped"])


async def test_a_long_rolling_reboot_continues_as_new_with_its_approval_and_reboots_no_node_twice(runbooks):
    first_reboot = runbooks.pause("reboot_machine")
    reboot = await runbooks.start("RebootGroup", GROUP | {"require_approval": True})
    await reboot.until_asks_for_approval()
    await reboot.update("approve", {"by": "bob"})
    await runbooks.until_called("reboot_machine")

    await reboot.lengthen_history()
    first_reboot.resume()

    assert ((await reboot.result())["rebooted"], reboot.runs()) == (["gpu-1", "gpu-2"], 2)
    assert ["bob" in drain.target.by for drain in runbooks.inputs("admit_drain")] == [True, True]
