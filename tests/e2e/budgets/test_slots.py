"""Tests that all runbooks and workers share one node budget for each group, and the controls that stop them all."""

import asyncio
import json
import shlex
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from drover.kube.budgets.halt import HaltStore
from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from drover.lab.invariants.cluster_state import is_detached
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.machines import add_cloud_group, expect_failure, run_on_node
from tests.support.operations import evictions, hold_new_pods, model_server, start, start_drain, start_recall
from tests.support.shared_lab import DROVER_NAMESPACE
from tests.support.sweeps import WHOLE_SWEEP

ONE_AT_A_TIME = {"maxDisrupted": 1}


async def queued(operation):
    return (await operation.until(lambda status: status["step"] == "Queued"))["waiting_for"]


async def slow_drain(fleet):
    """Start a drain that holds its slot until the returned function is awaited."""
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet, id="first")
    await draining.until_waiting("is starting")
    return draining, let_go


async def replacement(fleet):
    return next((pod for pod in await fleet.pods("llm") if pod.node and pod.node != "gpu-0"), None)


def window(opens_in, zone="Asia/Kolkata"):
    start = (datetime.now(UTC) + opens_in).astimezone(ZoneInfo(zone))
    return {"start": f"{start:%H:%M}", "end": f"{start + timedelta(hours=1):%H:%M}", "timeZone": zone}


async def test_a_drain_counts_a_replacement_on_a_node_whose_own_drain_is_queued_behind_it(fleet):
    await add_cloud_group(fleet, size=4, budget=ONE_AT_A_TIME)
    first, let_go = await slow_drain(fleet)
    # A pod's creation time has whole seconds, so only a replacement from a later second is known to be new.
    next_second = int(time.time()) + 1
    await fleet.until(lambda: time.time() > next_second)
    await fleet.delete(await fleet.until(lambda: replacement(fleet)), grace=0)
    target = (await fleet.until(lambda: replacement(fleet))).node
    second = await start_drain(fleet, target)
    await queued(second)

    await let_go()
    await asyncio.gather(first.result(), second.result())

    assert not await fleet.pods(on="gpu-0") + await fleet.pods(on=target)
    assert await fleet.outages.seconds("llm") == 0


async def test_every_runbook_queues_in_order_with_faults_first_and_says_what_it_waits_for(fleet):
    group = await add_cloud_group(fleet, size=6, budget=ONE_AT_A_TIME)
    await fleet.apply(workloads.deployment("on-a-sick-node"), on="gpu-3")
    for name in ("gpu-1", "gpu-2", "gpu-3"):
        await fleet.cordon(name)
    first, let_go = await slow_drain(fleet)
    reboot = await start(fleet, "RebootNode", "gpu-1")
    assert await queued(reboot) == [
        "a slot in the node budget of group gpu, which lets 1 node be disrupted at once",
        "in use for gpu-0 (first)",
    ]
    release = await start(fleet, "ReleaseNode", "gpu-2")
    assert "1 operation ahead of it in the queue" in await queued(release)
    recall = await start_recall(fleet, "gpu-3")
    assert len(await queued(recall)) == 2
    [shown] = (await fleet.drover("groups", "--json", status=0)).json["groups"]
    assert (shown["budget"]["disrupted"], shown["budget"]["queued"]) == (["gpu-0"], ["gpu-3", "gpu-1", "gpu-2"])
    assert group.cloud_writes() == []
    await let_go()
    await asyncio.gather(first.result(), reboot.result(), release.result())
    written = (change.item.get("data", {}).get("slots", "{}") for change in fleet.checker.changes)
    holders = [ticket["node"] for text in written for ticket in json.loads(text).get("holders", ())]
    assert list(dict.fromkeys(holders)) == ["gpu-0", "gpu-3", "gpu-1", "gpu-2"]


@pytest.mark.parametrize("end", ["terminated", "node deleted", "budget raised"])
async def test_a_slot_is_freed_when_its_holder_is_proven_gone_and_never_by_time(fleet, end):
    group = await add_cloud_group(fleet, budget=ONE_AT_A_TIME)
    await fleet.cordon("gpu-1")
    first, _ = await slow_drain(fleet)
    second = await start_drain(fleet, "gpu-1", timeout="1s")
    await queued(second)
    await asyncio.sleep(2.5)  # past its own timeout, and a periodic clean-up
    assert (await second.status())["step"] == "Queued"
    if end == "terminated":
        await first.handle.terminate()
    else:
        await (fleet.delete("gpu-0") if end == "node deleted" else group.change(budget={"maxDisrupted": 2}))
    assert "gpu-1 is drained" in (await second.result())["message"]


async def test_an_operation_that_is_cancelled_or_protected_while_queued_leaves_the_queue_and_its_node(fleet):
    await add_cloud_group(fleet, size=4, budget=ONE_AT_A_TIME)
    await slow_drain(fleet)
    taken = (await fleet.pods("llm"))[0].node, (await fleet.pods("llm"))[1].node
    one, other = (name for name in ("gpu-1", "gpu-2", "gpu-3") if name not in taken)
    draining, release = await start_drain(fleet, one), await start(fleet, "ReleaseNode", other)
    await asyncio.gather(queued(draining), queued(release))
    await draining.cancel()
    await run_on_node(fleet, "ProtectNode", other)
    await release.failure("ReleaseProtected")
    assert [node.name for node in await fleet.nodes() if node.cordoned] == ["gpu-0"]
    assert [leftover.what for leftover in await fleet.checker.leftovers() if "slot" in leftover.what] == [
        "a slot or a place in the queue for gpu-0 is left on configmaps gpu-drover/drover-budget.gpu"
    ]


@pytest.mark.sweep
async def test_many_drains_from_two_workers_with_one_killed_never_exceed_a_budget_of_five(fleet):
    count = 50 if WHOLE_SWEEP else 15
    size = count + count // 5
    await add_cloud_group(fleet, size=size, budget={"maxDisrupted": 5})
    sources = [f"gpu-{number}" for number in range(count)]
    spare = {f"gpu-{number}" for number in range(count, size)}
    await fleet.set_cordons(spare, True)
    apart = {"topologyKey": marks.HOSTNAME, "labelSelector": {"matchLabels": {"app": "llm"}}}
    spread = {"topologySpreadConstraints": [{"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", **apart}]}
    await fleet.apply(workloads.deployment("llm", count, pod_spec=spread), workloads.service("llm"))
    await fleet.set_cordons(set(sources), True)
    await fleet.set_cordons(spare, False)
    assert len({pod.node for pod in await fleet.pods("llm")}) > 0.8 * count
    doomed, _ = await asyncio.gather(fleet.start_worker(), fleet.start_worker())
    drains = await asyncio.gather(*(start_drain(fleet, name) for name in sources))
    await fleet.until(lambda: len(evictions(fleet)) >= count // 4, timeout=120)
    await doomed.kill()
    async with asyncio.timeout(200):
        await asyncio.gather(*(operation.handle.result() for operation in drains))
    assert {pod.node for pod in await fleet.pods("llm")} <= spare

    # By the pods alone, whatever Drover wrote of its slots: a node is disrupted from a detach to its last pod's end.
    disrupted, peak = {}, 0
    for change in sorted(fleet.checker.changes, key=lambda change: objects.version(change.item)):
        if change.resource == "pods" and change.deleted:
            disrupted.pop(objects.uid(change.item), None)
        elif change.resource == "pods" and is_detached(change.item):
            disrupted[objects.uid(change.item)] = objects.node_of(change.item)
        peak = max(peak, len(set(disrupted.values())))
    assert 1 < peak <= 5


async def test_automatic_actions_stop_at_the_out_of_service_limit_whoever_cordoned(fleet):
    await add_cloud_group(fleet, size=10)
    await fleet.cordon("gpu-9")
    await run_on_node(fleet, "DrainNode", automatic=True)
    for workflow in ("DrainNode", "RecallNode", "RebootNode", "ReleaseNode"):
        failure = await expect_failure(fleet, workflow, "OutOfServiceLimit", "gpu-1", automatic=True)
        assert "group gpu may have at most 2 nodes out of service" in failure["cause"]
        assert "Already out of service: gpu-0, gpu-9." in failure["cause"]
    await run_on_node(fleet, "RebootNode", automatic=True)  # which takes no further node out
    await run_on_node(fleet, "DrainNode", "gpu-1")


async def test_work_that_is_not_urgent_waits_for_its_window_with_the_node_untouched(fleet):
    group = await add_cloud_group(fleet, size=4, budget={"windows": [window(timedelta(hours=3))]})
    [warning] = (await run_on_node(fleet, "DrainNode", dry_run=True))["plan"]["warnings"]
    assert "would wait for the maintenance window" in warning["message"]
    waiting = await start_drain(fleet, timeout="1s")
    await waiting.until(lambda status: status["step"] == "Waiting for a maintenance window")
    assert fleet.writes() == []
    await run_on_node(fleet, "DrainNode", "gpu-1", urgent=True)
    await (await start_recall(fleet, "gpu-2")).until_stage("ready-to-repair")
    await run_on_node(fleet, "RebootNode", "gpu-3", force=True)
    await group.change(budget={"windows": [window(timedelta(minutes=-5))]})
    await asyncio.sleep(0.3)
    await waiting.handle.signal("look-again")
    assert (await waiting.result())["holds"] == ["drain"]


async def test_a_halt_stops_each_operation_before_its_next_destructive_step_until_unhalt(fleet):
    group = await add_cloud_group(fleet, size=5)
    for name in ("gpu-1", "gpu-2"):
        await fleet.cordon(name)
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    under_way = await start_drain(fleet, timeout="6s")
    await under_way.until_waiting("is starting")
    await HaltStore(fleet.kube, DROVER_NAMESPACE).set("sam", "bad rollout")
    await let_go()
    later = [await start(fleet, "RebootNode", "gpu-1", force=True), await start(fleet, "ReleaseNode", "gpu-2")]
    later.append(await group.start_scale(6, timeout="5s"))
    for operation in (under_way, *later):
        await operation.until_waiting("Drover is halted by sam: bad rollout")
    assert "halted by sam" in (await fleet.drover("halt", status=0)).output
    await run_on_node(fleet, "PauseNode", "gpu-4")
    await asyncio.sleep(5)  # past the deadlines, which a halt does not use up
    assert (evictions(fleet), group.cloud_writes()) == ([], [])
    await later[1].cancel()
    await fleet.drover("unhalt", status=0)
    await asyncio.gather(under_way.result(), later[0].result(), later[2].result())
    assert (group.done(LedgerAction.REBOOT), group.size, group.released()) == (["gpu-1"], 6, [])


async def test_a_pod_that_has_stopped_gets_its_reserved_capacity_in_spite_of_a_halt(fleet):
    await fleet.apply(workloads.stateful_set("db", annotations={lab_marks.STOP_SECONDS: "2"}), on="gpu-0")
    draining = await start_drain(fleet)
    await fleet.until(lambda: evictions(fleet))
    await HaltStore(fleet.kube, DROVER_NAMESPACE).set("", "")
    await draining.result()
    assert (await fleet.pod("db")).ready


async def test_a_release_or_a_scale_that_needs_approval_shows_its_plan_and_does_nothing_until_then(fleet):
    group = await add_cloud_group(fleet)
    release = await start(fleet, "ReleaseNode", require_approval=True, by="sam")
    scaling = await group.start_scale(1, require_approval=True)
    assert "would be released" in (await release.until(lambda status: status.get("to_approve")))["to_approve"][0]
    assert "gpu-1: it is empty" in (await scaling.until(lambda status: status.get("to_approve")))["to_approve"]
    await scaling.ask("deny", reason="not today")
    await scaling.failure("Denied")
    assert (fleet.writes(), group.cloud_writes()) == ([], [])
    await release.ask("approve", by="kim")
    await release.result()
    assert (await group.read())["status"]["history"][0]["by"] == "sam, approved by kim"


async def test_settings_forbid_permissions_on_every_path_and_the_default_budget_is_one_node_in_ten(fleet):
    await fleet.start_worker(forbid="Force, bare-pods", budget="{}")
    group = await add_cloud_group(fleet, size=19)
    for workflow in ("DrainNode", "RecallNode", "ReleaseNode", "RebootNode"):
        failure = await expect_failure(fleet, workflow, "ForbiddenBySettings", allow="no-room,bare-pods")
        assert failure["cause"] == "This cluster's settings forbid --allow bare-pods."
    await expect_failure(fleet, "RebootNode", "ForbiddenBySettings", force=True)
    await group.failed_scale("ForbiddenBySettings", 1, allow="bare-pods")
    assert fleet.writes() == []
    await fleet.apply(workloads.pod("bare"), on="gpu-18")
    recall = await start_recall(fleet, "gpu-18")
    await recall.until_blocked("BarePod")
    await recall.ask("recall", node="gpu-18", allow="bare-pods")
    await recall.until_blocked("ForbiddenBySettings")
    await fleet.cordon("gpu-1")
    await slow_drain(fleet)
    assert "lets 1 node be disrupted" in (await queued(await start_drain(fleet, "gpu-1")))[0]


async def test_a_manual_undo_with_kubectl_alone_leaves_nothing_that_a_worker_would_restore(fleet):
    await run_on_node(fleet, "DrainNode")
    await (await start_recall(fleet)).until_stage("ready-to-repair")
    manual = (Path(__file__).parents[3] / "docs" / "concepts/budgets.md").read_text()
    await fleet.kubectl(*shlex.split(manual.split("```sh\n")[1].split("```")[0].replace("NODE", "gpu-0"))[1:])
    await fleet.until(fleet.open_workflows, lambda running: not running)
    await asyncio.sleep(2.5)  # a periodic clean-up
    node = await fleet.node("gpu-0")
    ours = [key for key in (*node.annotations, *node.labels, *node.taints) if key.startswith("gpu-drover.io/")]
    assert (node.cordoned, ours, set(marks.SCALE_DOWN_VETOES) & set(node.annotations)) == (
        False,
        [marks.HISTORY],
        set(),
    )
