"""Tests defragmentation against the real scheduler, whose scoring spreads pods and so works against it."""

import asyncio

from drover.lab.manifests import nodes, workloads
from drover.model.common import marks
from tests.support.alerts import enable_automation, notice, send_alerts
from tests.support.defrag import (
    add_pending,
    assert_nothing_left,
    defrag,
    evicted_apps,
    fenced_nodes,
    scatter,
    start_defrag,
)
from tests.support.jobs import start_job_on
from tests.support.machines import add_cloud_group
from tests.support.operations import anti_affinity, hold_new_pods

APART = anti_affinity("train", marks.HOSTNAME)


async def test_the_command_shows_the_plan_and_gives_the_room_to_the_pod_that_it_was_made_for(fleet):
    await scatter(fleet, {"gpu-0": [1], "gpu-1": [-7], "gpu-2": [-8], "gpu-3": [-8]})
    await fleet.apply(workloads.service("gpu-0-app0"))
    await add_pending(fleet, workloads.pod("big", gpus=8))

    planned = (await fleet.drover("defrag", "--dry-run", status=0)).output
    assert "gpu-0 [m.......] [PPPPPPPP] gpu-1 [#######.] [#######m]" in planned
    assert fleet.writes() == []

    let_start = await hold_new_pods(fleet)
    command = await fleet.drover_in_background("defrag")
    await fleet.until_pods("gpu-0-app0", lambda pods: sum(bool(pod.node) for pod in pods) == 2)
    assert "defrag-all.groups" in (await (await start_defrag(fleet)).failure("GroupBusy"))["cause"]
    await add_pending(fleet, workloads.pod("small", gpus=1))
    await let_start()

    said = (await command.finished(0)).output
    assert "NOW gpu-0 [m.......] [PPPPPPPP] gpu-1 [#######.] [#######m]" in said
    assert "moved 1 pod (1 planned), and 1 of 1 Pending pod got a node" in said
    assert {pod.name: pod.node for pod in await fleet.pods() if pod.name in ("big", "small")} == {
        "big": "gpu-0",
        "small": "",
    }
    assert await fleet.outages.seconds("gpu-0-app0") == 0
    await assert_nothing_left(fleet)


async def test_free_nodes_count_and_stay_free_and_no_pod_takes_the_room_of_a_later_one(fleet):
    await fleet.add_nodes(*(nodes.node(f"gpu-{n}") for n in (4, 5, 6)))
    await scatter(fleet, {"gpu-0": [1], "gpu-1": [4, 2], "gpu-2": [-4], "gpu-3": [-6], "gpu-4": [-7], "gpu-6": [-8]})

    refusal = await (await start_defrag(fleet, free=4)).failure("DefragBlocked")
    assert ("3 of the 4 nodes" in refusal["cause"], "--free 3 can be met" in refusal["way_out"]) == (True, True)
    assert "nothing to do" in (await defrag(fleet, free=1))["message"]
    assert fleet.writes() == []

    result = await defrag(fleet, free=3)

    assert (result["moves_planned"], result["moves_made"]) == (3, 3)
    assert result["free_nodes"] == ["gpu-0", "gpu-1", "gpu-5"]
    assert {move["gpus"]: move["destination"] for move in result["moved"]} == {4: "gpu-2", 2: "gpu-3", 1: "gpu-4"}
    assert evicted_apps(fleet) == ["gpu-0-app0", "gpu-1-app0", "gpu-1-app1"]
    assert "gpu-6" not in fenced_nodes(fleet)
    await assert_nothing_left(fleet)


async def test_two_nodes_are_freed_at_once_for_the_ranks_of_a_job(fleet):
    await scatter(fleet, {"gpu-0": [2], "gpu-1": [2], "gpu-2": [-6], "gpu-3": [-6]})
    await add_pending(fleet, workloads.indexed_job("train", 2), pods=2)
    let_start = await hold_new_pods(fleet)

    running = await start_defrag(fleet)
    await asyncio.gather(*(fleet.until_node(name, lambda node: node.claim) for name in ("gpu-0", "gpu-1")))
    await let_start()

    assert sorted(pod["node"] for pod in (await running.result())["placed"]) == ["gpu-0", "gpu-1"]
    await assert_nothing_left(fleet)


async def test_a_pod_that_must_restart_moves_only_by_permission(fleet):
    await fleet.keep_nodes("gpu-0", "gpu-1", "gpu-2")
    await scatter(fleet, {"gpu-1": [-6]})
    await fleet.apply(workloads.stateful_set("db", gpus=2), on="gpu-0")

    refusal = await (await start_defrag(fleet, free=2)).failure("DefragBlocked")
    assert "--allow downtime" in str(refusal["blockers"])
    result = await defrag(fleet, free=2, allow="downtime")

    assert [(move["method"], move["destination"]) for move in result["moved"]] == [("placeholder", "gpu-1")]
    assert result["free_nodes"] == ["gpu-0", "gpu-2"]
    await assert_nothing_left(fleet)


async def test_emptied_nodes_are_released_and_an_automatic_run_does_not_move_a_replacement(fleet):
    group = await add_cloud_group(fleet, size=3)
    await scatter(fleet, {"gpu-0": [1], "gpu-1": [1], "gpu-2": [-8]})

    result = await defrag(fleet, group="gpu", empty=["gpu-0"], automatic=True)

    assert (result["released"], sorted(group.machines)) == (["gpu-0"], ["gpu-1", "gpu-2"])
    await fleet.delete(workloads.pod("gpu-2-fixed"), grace=0)
    await scatter(fleet, {"gpu-2": [-1]})
    await (await start_defrag(fleet, group="gpu", free=1, automatic=True)).failure("DefragBlocked")
    assert (await defrag(fleet, group="gpu", free=1, dry_run=True))["moves_planned"] == 2
    assert not any(marks.HANDOVER in pod.annotations for pod in await fleet.pods())


async def test_a_node_keeps_its_fence_while_it_trades_a_large_pod_for_a_small_one(fleet):
    await fleet.keep_nodes("gpu-0", "gpu-1", "gpu-2")
    await scatter(fleet, {"gpu-0": [4, -1], "gpu-1": [2, -4], "gpu-2": [-8]})
    await fleet.patch("gpu-0", {"metadata": {"labels": {"for": "big"}}})
    await add_pending(fleet, workloads.pod("big", gpus=5, pod_spec={"nodeSelector": {"for": "big"}}))
    let_start = await hold_new_pods(fleet)

    running = await start_defrag(fleet)
    await fleet.until_pods("gpu-1-app0", lambda pods: sorted(pod.node for pod in pods) == ["gpu-0", "gpu-1"])
    await add_pending(fleet, workloads.pod("small", gpus=1))
    await let_start()

    result = await running.result()
    assert [(move["gpus"], move["destination"]) for move in result["moved"]] == [(2, "gpu-0"), (4, "gpu-1")]
    assert [(pod["pod"].rpartition("/")[2], pod["node"]) for pod in result["placed"]] == [("big", "gpu-0")]


async def test_a_job_leaves_two_nodes_in_one_restart(fleet):
    await scatter(fleet, {"gpu-2": [-4], "gpu-3": [-4]})
    await start_job_on(fleet, ["gpu-0", "gpu-1"], workloads.indexed_job("train", 2, gpus=4, pod_spec=APART))

    result = await defrag(fleet, free=2, allow="downtime")

    assert (result["free_nodes"], result["moves_made"], len(fleet.writes("jobs"))) == (["gpu-0", "gpu-1"], 2, 2)
    await assert_nothing_left(fleet)


async def test_a_job_restarts_once_and_the_rank_that_need_not_move_keeps_a_node(fleet):
    await scatter(fleet, {"gpu-2": [-4], "gpu-3": [-4]})
    job = workloads.indexed_job("train", 2, gpus=4, pod_spec=APART)
    await start_job_on(fleet, ["gpu-0", "gpu-1"], job)

    result = await defrag(fleet, free=1, allow="downtime")

    assert ("gpu-0" in result["free_nodes"], len(fleet.writes("jobs"))) == (True, 2)  # a suspension and a resumption
    assert [pod.ready for pod in await fleet.pods("train")] == [True, True]
    await assert_nothing_left(fleet)


async def test_it_plans_again_when_a_clouds_notice_takes_its_node_and_counts_only_its_own_moves(fleet):
    await enable_automation(fleet)
    await scatter(fleet, {"gpu-0": [1], "gpu-1": [4, 4], "gpu-2": [-3], "gpu-3": [-3]})
    let_start = await hold_new_pods(fleet)
    running = await start_defrag(fleet, free=1)
    await fleet.until_pods("gpu-0-app0", lambda pods: sum(bool(pod.node) for pod in pods) == 2)

    await send_alerts(fleet, notice("gpu-0", 120))
    await fleet.until_node("gpu-0", lambda node: node.claim and node.claim.get("notice"))
    await let_start()

    result = await running.result()
    assert ([move["source"] for move in result["moved"]], result["free_nodes"]) == (["gpu-1"] * 2, ["gpu-1"])
    assert any("took over" in warning for warning in result["warnings"])
