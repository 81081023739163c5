"""Tests that Drover cordons a held node, lifts only its own cordon, and acts only on the machine that it looked up."""

import asyncio

import pytest

from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.operations import (
    SOURCE,
    assert_untouched,
    drain,
    evictions,
    hold_new_pods,
    model_server,
    start,
    start_drain,
)


async def run(fleet, workflow, **fields):
    return await (await start(fleet, workflow, **fields)).result()


async def under_way(fleet, **fields):
    """Return a drain whose replacement is starting, the old pod, and a way to make the replacement Ready."""
    await fleet.apply(*model_server(), on=SOURCE)
    old, let_go = await fleet.pod("llm"), await hold_new_pods(fleet)
    draining = await start_drain(fleet, **fields)
    await draining.until_waiting("is starting on")
    return draining, old, let_go


async def test_a_paused_node_keeps_its_work_and_takes_no_more_until_resumed(fleet):
    await fleet.keep_nodes(SOURCE)
    [running] = await fleet.apply(workloads.pod("running"))

    await run(fleet, "PauseNode", reason="cabling")
    await run(fleet, "PauseNode")

    [new] = await fleet.apply(workloads.pod("new"), ready=False)
    await fleet.until(lambda: fleet.get(new), lambda pod: pod.condition("PodScheduled") == "False")
    assert (await fleet.get(running)).ready
    assert (await run(fleet, "ResumeNode"))["cordoned"] is False
    await fleet.until_ready(new)
    assert (await fleet.node(SOURCE)).actions == ["paused", "resumed"]
    assert "no hold to lift" in (await run(fleet, "ResumeNode"))["message"]
    events = (
        await fleet.kubectl(
            "get", "events", "-n", "default", f"--field-selector=involvedObject.uid={(await fleet.node(SOURCE)).uid}"
        )
    ).output
    assert ("Paused" in events, "cabling" in events, "Resumed" in events) == (True, True, True)


async def test_a_drained_node_keeps_its_hold_until_resume_but_takes_daemon_set_pods(fleet):
    await drain(fleet)
    await drain(fleet)
    await fleet.apply(workloads.daemon_set("driver"))

    assert len(await fleet.pods("driver", on=SOURCE)) == 1
    assert (await fleet.node(SOURCE)).holds == ["drain"]
    await run(fleet, "ResumeNode")
    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds, node.condition("Drained")) == (False, [], "False")


async def test_a_node_is_no_longer_drained_once_a_pod_lands_on_it(fleet):
    await drain(fleet)

    await fleet.apply(workloads.pod("debug", pod_spec={"nodeName": SOURCE}))

    assert (await fleet.until_node(SOURCE, lambda node: node.condition("Drained") == "False")).cordoned


@pytest.mark.parametrize("when", ["before", "instead"])
async def test_another_persons_cordon_is_never_lifted(fleet, when):
    if when == "before":
        await fleet.cordon(SOURCE)
    await run(fleet, "PauseNode")
    if when == "instead":
        await fleet.without_shared_worker()
        await fleet.cordon(SOURCE, False)
        await fleet.cordon(SOURCE)
        await fleet.start_worker()

    result = await run(fleet, "ResumeNode")

    assert "a cordon that Drover did not set" in result["message"]
    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds, marks.OUR_CORDON in node.annotations) == (True, [], False)


async def test_a_taint_added_between_our_read_and_our_write_is_kept(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    writing = proxy.hold("PATCH /api/v1/nodes/gpu-0$")
    draining = await start_drain(fleet)
    request = await writing.reached()

    await fleet.kubectl("taint", "node", SOURCE, "theirs=1:NoSchedule")
    writing.release()

    await draining.result()
    await run(fleet, "ResumeNode")
    assert request.status == 409
    await fleet.until_node(SOURCE, lambda node: node.taints == ["theirs"])


async def test_kubectl_uncordon_resumes_a_paused_node(fleet):
    await run(fleet, "PauseNode")

    await fleet.kubectl("uncordon", SOURCE)

    node = await fleet.until_node(SOURCE, lambda node: not node.holds)
    assert (node.cordoned, node.actions) == (False, ["paused", "resumed"])


async def test_uncordoning_a_node_cancels_its_drain(fleet):
    draining, old, _ = await under_way(fleet)

    await fleet.kubectl("uncordon", SOURCE)

    assert "uncordoned" in (await draining.failure("Cancelled"))["cause"]
    await assert_untouched(fleet, old)
    assert (await fleet.node(SOURCE)).condition("Drained") == "False"


async def test_a_failed_drain_leaves_an_earlier_pause_in_place(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    await run(fleet, "PauseNode")
    await hold_new_pods(fleet)

    await (await start_drain(fleet, timeout="1s")).failure("DrainTimedOut")

    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds) == (True, ["pause"])


async def test_resume_is_refused_while_a_drain_runs(fleet):
    draining, _, let_go = await under_way(fleet, id="the drain")

    assert "drover cancel 'the drain'" in (await (await start(fleet, "ResumeNode")).failure("NodeBusy"))["way_out"]

    await let_go()
    await draining.result()


async def test_a_second_drain_of_one_node_waits_and_names_the_first(fleet):
    first, _, let_go = await under_way(fleet, id="first")
    impatient, second = await start_drain(fleet, policy="evict", timeout="1s"), await start_drain(fleet, policy="evict")

    await second.until_waiting("DrainNode first is using gpu-0")
    assert "DrainNode first" in (await impatient.failure("NodeBusy"))["cause"]

    assert (evictions(fleet), (await fleet.node(SOURCE)).claim["operation"]["workflow_id"]) == ([], "first")
    await let_go()
    assert [len(result["moved"]) for result in await asyncio.gather(first.result(), second.result())] == [1, 0]
    assert (await fleet.node(SOURCE)).holds == ["drain"]


async def test_drains_of_one_node_raced_from_two_workers_move_each_pod_once(fleet):
    await asyncio.gather(fleet.start_worker(), fleet.start_worker())
    await fleet.apply(*model_server(), workloads.stateful_set("db"), on=SOURCE)

    results = await asyncio.gather(*(drain(fleet) for _ in range(4)))

    assert sorted(len(result["moved"]) for result in results) == [0, 0, 0, 2]
    assert len(evictions(fleet)) == 2


@pytest.mark.parametrize("how", ["new node object", "deleted"])
async def test_a_machine_that_takes_over_the_name_is_left_untouched(fleet, how):
    draining, _, _ = await under_way(fleet)

    await (fleet.replace_node(SOURCE) if how == "new node object" else fleet.delete(SOURCE))

    await draining.failure("NodeGone")
    assert evictions(fleet) == []
    if newcomer := await fleet.get(SOURCE):
        assert (newcomer.cordoned, newcomer.history, newcomer.condition("Drained")) == (False, [], None)


async def test_a_damaged_annotation_is_named_and_nothing_is_written_over_it(fleet):
    await fleet.annotate(SOURCE, marks.HOLDS, "[{")

    failure = await (await start(fleet, "PauseNode")).failure("RecordUnreadable")

    assert f"kubectl annotate node gpu-0 {marks.HOLDS}-" in failure["way_out"]
    assert fleet.writes() == []
    await fleet.annotate(SOURCE, marks.HOLDS, None)
