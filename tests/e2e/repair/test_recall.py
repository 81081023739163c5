"""Tests that a recall goes through Recalled, Ready to Repair, Repairing and Production, and only in that order."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.service import RPCError, RPCStatusCode

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.operations import (
    SOURCE,
    OperationHandle,
    assert_untouched,
    drain,
    evictions,
    hold_new_pods,
    model_server,
    start,
    start_recall,
)
from tests.support.sweeps import WHOLE_SWEEP


async def in_repair(fleet, **fields):
    recall = await start_recall(fleet, **fields)
    await recall.until_stage("ready-to-repair")
    await recall.ask("repair")
    return recall


async def test_the_commands_take_a_node_through_every_stage_while_its_server_serves(fleet):
    await fleet.apply(*model_server(), workloads.stateful_set("db"), on=SOURCE)

    [recalled] = (await fleet.drover("recall", SOURCE, "--reason", "Xid 79", "--json", status=0)).json["operations"]

    assert (recalled["result"]["stage"], len(recalled["result"]["moved"])) == ("ready-to-repair", 2)
    node = await fleet.node(SOURCE)
    assert (node.stage, node.cordoned, node.condition("Drained")) == ("ready-to-repair", True, "True")
    [marked] = (await fleet.drover("repair", SOURCE, "--json", status=0)).json["operations"]
    assert "only records that a person is repairing it" in marked["result"]["message"]
    assert f"For an automatic repair, run `drover recall {SOURCE} --auto`" in marked["result"]["message"]
    assert (await fleet.node(SOURCE)).stage == "repairing"
    await fleet.drover("production", SOURCE, "--reason", "GPU 3 replaced", status=0)
    node = await fleet.node(SOURCE)
    assert (node.stage, node.cordoned, node.holds, node.condition("Drained")) == ("production", False, [], "False")
    assert node.actions == ["recalled", "drain-started", "drained", "ready-to-repair", "repairing", "production"]
    assert [node.history[index]["detail"] for index in (0, -1)] == ["Xid 79", "GPU 3 replaced"]
    assert await fleet.outages.seconds("llm") == 0


async def test_any_other_stage_change_is_refused_with_the_allowed_ones_listed(fleet):
    [blocker] = await fleet.apply(workloads.pod("bare"), on=SOURCE)
    assert "drover recall gpu-0" in (await fleet.drover("repair", SOURCE, status=3)).output
    recall = await start_recall(fleet, id="typed in the UI")
    await recall.until_blocked("BarePod")

    for move in ("repair", "production"):
        assert "--undo" in (await recall.refusal(move, "WrongStage", {}))["way_out"]
    assert "typed in the UI" in (await (await start_recall(fleet)).failure("AlreadyRecalled"))["cause"]
    await (await start(fleet, "ResumeNode")).failure("NodeRecalled")
    await fleet.delete(blocker)
    await recall.until_stage("ready-to-repair")
    assert "drover repair gpu-0" in (await recall.refusal("production", "WrongStage", {}))["way_out"]
    await fleet.drover("repair", SOURCE, status=0)
    for move in ("repair", "undo"):
        assert "drover production gpu-0" in (await recall.refusal(move, "WrongStage", {}))["way_out"]
    assert (await fleet.node(SOURCE)).stage == "repairing"


async def test_a_blocked_recall_holds_the_node_and_goes_on_when_capacity_appears(fleet):
    await fleet.apply(*model_server(gpus=8), on=SOURCE)
    fillers = await fleet.fill("gpu-1", "gpu-2", "gpu-3")

    assert "NoRoom" in (await fleet.drover("recall", SOURCE, status=3)).output

    node = await fleet.node(SOURCE)
    assert (node.stage, node.cordoned, node.claim) == ("recalled", True, None)
    await fleet.until_node(SOURCE, lambda node: node.actions == ["recalled", "drain-blocked"])
    await fleet.delete(fillers[0])
    await fleet.until_node(SOURCE, lambda node: node.stage == "ready-to-repair")
    assert await fleet.outages.seconds("llm") == 0


async def test_the_command_run_again_gives_a_blocked_recall_its_permission(fleet):
    await fleet.apply(workloads.pod("bare"), on=SOURCE)
    await (await start_recall(fleet)).until_blocked("BarePod")

    await fleet.drover("recall", SOURCE, "--allow", "bare-pods", status=0)

    assert (await fleet.node(SOURCE)).actions.count("recalled") == 1
    assert await fleet.pods() == []


async def test_a_recall_past_its_deadline_keeps_the_capacity_of_a_pod_that_is_still_stopping(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.stateful_set("db", gpus=8), on=SOURCE)
    await fleet.annotate(await fleet.pod("db"), lab_marks.STOP_SECONDS, 10)  # well past the deadline, and a brief undo
    recall = await start_recall(fleet, timeout="4s")
    await fleet.until_pods("db", lambda pods: pods[0].terminating)

    await fleet.apply(workloads.pod("rival", gpus=8), ready=False)

    await recall.until_stage("ready-to-repair")
    assert (await fleet.pod("db")).node == "gpu-1"


async def test_a_recall_does_not_evict_a_returning_pod_again_and_again(fleet):
    await fleet.keep_nodes(SOURCE)
    await fleet.apply(workloads.deployment("sticky", pod_spec={"tolerations": [{"operator": "Exists"}]}))
    recall = await start_recall(fleet, policy="evict", timeout="4s")

    await recall.until(lambda status: "blockers clear" in status["step"])

    assert [blocker["code"] for blocker in (await recall.status())["blockers"]] == ["PodReturned"]
    assert len(evictions(fleet)) == 1


@pytest.mark.parametrize("emptied_by", ["time", "a drain"])
async def test_policy_wait_stops_nothing(fleet, emptied_by):
    await fleet.apply(workloads.job("train"), on=SOURCE)
    recall = await start_recall(fleet, policy="wait")
    await recall.until_waiting("is still there")
    assert (fleet.writes("pods"), fleet.writes("jobs"), (await fleet.node(SOURCE)).cordoned) == ([], [], True)

    await (
        drain(fleet)
        if emptied_by == "a drain"
        else fleet.annotate(await fleet.pod("train"), lab_marks.FINISH_SECONDS, 0)
    )

    await recall.until_stage("ready-to-repair")
    await recall.ask("repair")
    result = await recall.ask("production")
    assert result["holds"] == ["drain"] * (emptied_by == "a drain")
    assert ("drover resume" in result["message"]) == (emptied_by == "a drain")


async def test_undo_calls_off_a_recall_in_the_middle_of_its_drain(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    await hold_new_pods(fleet)
    recall = await start_recall(fleet)
    await recall.until_waiting("is starting on")

    await fleet.drover("recall", "--undo", SOURCE, status=0)

    assert (await recall.result())["stage"] == "production"
    await assert_untouched(fleet, old)
    assert (await fleet.node(SOURCE)).actions[-2:] == ["drain-undone", "recall-undone"]


async def test_repair_is_refused_if_a_pod_has_landed_since(fleet):
    recall = await start_recall(fleet)
    await recall.until_stage("ready-to-repair")

    await fleet.apply(workloads.pod("squatter", pod_spec={"nodeName": SOURCE}))

    assert "squatter" in (await recall.refusal("repair", "NodeNotEmpty", {}))["cause"]


async def test_production_needs_a_ready_node_with_all_its_gpus_or_a_recorded_override(fleet):
    recall = await in_repair(fleet)
    await fleet.annotate(SOURCE, lab_marks.ALLOCATABLE_GPUS, 7)
    await fleet.annotate(SOURCE, lab_marks.NOT_READY)
    await fleet.until_node(SOURCE, lambda node: node.gpus == 7 and not node.ready)

    cause = (await recall.refusal("production", "NodeUnhealthy", {}))["cause"]

    assert "it is not Ready and only 7 of its 8 nvidia.com/gpu are allocatable" in cause
    assert "`reason`" in (await recall.refusal("production", "BadInput", {"override": True}))["cause"]
    assert (await fleet.node(SOURCE)).stage == "repairing"
    await fleet.drover("production", SOURCE, "--override", "--reason", "GPU 3 is on order", status=0)
    last = (await fleet.node(SOURCE)).history[-1]
    assert (last["action"], "7 of its 8" in last["detail"], "on order" in last["detail"]) == (
        "production-override",
        True,
        True,
    )


@pytest.mark.sweep
@pytest.mark.timeout(900)
async def test_a_flood_of_requests_makes_the_run_continue_as_new_and_none_is_lost(fleet):
    # A signal that meets the roll-over makes the worker replay the run, which is slow while other labs have the cores.
    recall = OperationHandle(
        fleet, await fleet.start("RecallNode", {"node": SOURCE}, task_timeout=timedelta(minutes=2))
    )
    await recall.until_stage("ready-to-repair")
    # The server suggests a new run at 4,096 events, or at 4 MiB. Fewer and larger signals take less time.
    sent, request = (4200, {}) if WHOLE_SWEEP else (600, {"reason": "x" * 8000})

    async def flood(signals):
        while signals:
            try:
                await recall.handle.signal("production", request)
                signals -= 1
            except RPCError as error:  # the server rejects signals while the run continues as new
                if error.status is not RPCStatusCode.RESOURCE_EXHAUSTED:
                    raise

    await asyncio.gather(*(flood(sent // 6) for _ in range(6)))

    await fleet.until(recall.handle.describe, lambda run: run.history_length < min(sent, 4096))
    await recall.until(lambda status: status["refused_requests"] == sent)
    assert (await recall.ask("repair"))["stage"] == "repairing"


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_ending_its_run_lifts_no_recall_and_the_next_command_restarts_it(fleet, ending):
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    await hold_new_pods(fleet)
    recall = await start_recall(fleet, reason="Xid 79")
    await recall.until_waiting("is starting on")

    await (recall.cancel() if ending == "cancel" else recall.handle.terminate())
    await fleet.until_clean()

    node = await fleet.node(SOURCE)
    assert (node.stage, node.cordoned, (await fleet.get(old)).detached) == ("recalled", True, False)
    await fleet.delete(workloads.deployment("llm"))
    await fleet.until_gone(old)
    await fleet.drover("repair", SOURCE, status=0)
    await fleet.temporal.get_workflow_handle("recall-gpu-0").terminate()
    await fleet.drover("production", SOURCE, status=0)
    assert not (await fleet.node(SOURCE)).cordoned


async def test_a_recalled_node_that_someone_uncordons_is_cordoned_again(fleet):
    await in_repair(fleet)

    await fleet.cordon(SOURCE, False)

    assert (await fleet.until_node(SOURCE, lambda node: node.cordoned)).stage == "repairing"


async def test_a_recall_can_be_ended_with_kubectl_alone(fleet):
    recall = await in_repair(fleet)

    await fleet.kubectl("annotate", "node", SOURCE, f"{marks.RECALL}-", f"{marks.HOLDS}-", f"{marks.OUR_CORDON}-")
    await fleet.kubectl("label", "node", SOURCE, f"{marks.STAGE}-")
    await fleet.kubectl("uncordon", SOURCE)

    assert "by hand" in (await recall.result())["message"]
    assert not (await fleet.node(SOURCE)).cordoned


async def test_a_recall_ends_as_node_gone_when_another_machine_takes_the_name(fleet):
    recall = await in_repair(fleet)

    await fleet.replace_node(SOURCE)

    await recall.failure("NodeGone")
    node = await fleet.node(SOURCE)
    assert (node.stage, node.cordoned, node.history) == ("production", False, [])
