"""Tests that `ReleaseNode` terminates exactly one machine, and never a protected one."""

import asyncio
import math
import random

import pytest
from temporalio.client import WorkflowFailureError

from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import volumes, workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.machines import add_cloud_group, expect_failure, make_unreachable, run_on_node
from tests.support.operations import assert_untouched, hold_new_pods, model_server, start, start_recall
from tests.support.sweeps import WHOLE_SWEEP

SCALE_DOWN_DISABLED, DO_NOT_DISRUPT = marks.SCALE_DOWN_VETOES


def committing(request):
    return request.is_write and '"deed":"release"' in str(request.body)


async def test_the_work_moves_and_then_the_machine_and_its_node_are_gone(fleet):
    group = await add_cloud_group(fleet, Cloud.LAMBDA, 2)  # where nothing else would remove the Node
    await fleet.apply(*model_server(), workloads.stateful_set("db"), on="gpu-0")
    machine = group.machines["gpu-0"].id
    planned = await run_on_node(fleet, "ReleaseNode", dry_run=True)
    assert (f"Machine {machine} would be released" in planned["message"], fleet.writes()) == (True, [])
    result = await run_on_node(fleet, "ReleaseNode", reason="lease ends", by="sam")
    assert sorted(move["method"] for move in result["moved"]) == ["label", "placeholder"]
    assert (group.released(), group.size, await group.nodes()) == (["gpu-0"], 1, ["gpu-1"])
    assert await fleet.outages.seconds("llm") == 0
    [entry] = (await group.read())["status"]["history"]
    assert (entry["action"], entry["by"], entry["detail"]) == ("released", "sam", f"gpu-0 ({machine}): lease ends")


async def test_a_plain_release_evicts_what_has_nowhere_to_go(fleet):
    group = await add_cloud_group(fleet, size=1)
    await fleet.apply(workloads.deployment("llm"), workloads.pod("bare"), on="gpu-0")
    await expect_failure(fleet, "ReleaseNode", "DrainBlocked")
    assert group.cloud_writes() == []
    await run_on_node(fleet, "ReleaseNode", policy="evict")
    assert group.released() == ["gpu-0"]


async def test_no_flag_releases_a_protected_node_and_it_is_annotated_so_other_autoscalers_keep_it(fleet):
    group = await add_cloud_group(fleet, Cloud.AZURE, 2)
    await fleet.annotate("gpu-0", DO_NOT_DISRUPT)
    [warning] = (await run_on_node(fleet, "ProtectNode"))["warnings"]
    assert "AKS reboots, reimages" in warning
    assert {(await fleet.node("gpu-0")).annotations[key] for key in (marks.PROTECTION, *marks.AUTOSCALER_VETOES)} == {
        "true"
    }
    everything = "bare-pods,do-not-disrupt,local-data,no-room,budget-override"
    for fields in ({}, {"dry_run": True}, {"policy": "evict", "allow": everything, "urgent": True}):
        assert (
            "drover unprotect gpu-0"
            in (await expect_failure(fleet, "ReleaseNode", "ReleaseProtected", **fields))["way_out"]
        )
    await fleet.drover("release", "gpu-0", "--yes", status=3)
    await fleet.annotate("gpu-1", marks.PROTECTION, "Yes")
    await expect_failure(fleet, "ReleaseNode", "ReleaseProtected", "gpu-1")
    await fleet.until_node("gpu-1", lambda node: SCALE_DOWN_DISABLED in node.annotations)
    assert group.cloud_writes() == []
    await fleet.drover("unprotect", "gpu-0", status=0)
    left = (await fleet.node("gpu-0")).annotations
    assert [key for key in (marks.PROTECTION, *marks.AUTOSCALER_VETOES) if key in left] == [DO_NOT_DISRUPT]
    await fleet.drover("release", "gpu-0", status=0)
    assert group.released() == ["gpu-0"]


async def test_a_drained_node_is_kept_from_other_autoscalers_until_it_is_resumed(fleet):
    await fleet.annotate("gpu-0", DO_NOT_DISRUPT)
    await run_on_node(fleet, "DrainNode")
    assert (await fleet.node("gpu-0")).annotations[SCALE_DOWN_DISABLED] == "true"
    await run_on_node(fleet, "ResumeNode")
    left = (await fleet.node("gpu-0")).annotations
    assert [key for key in (marks.OUR_VETOES, *marks.SCALE_DOWN_VETOES) if key in left] == [DO_NOT_DISRUPT]


async def test_protect_and_repair_warn_of_what_the_cloud_could_still_do(fleet):
    group = await add_cloud_group(fleet, Cloud.GCP, 1)
    assert (await run_on_node(fleet, "ProtectNode"))["warnings"] == []
    group.emulator.reset()
    group.emulator.api.add_external_pool("gpu", hazards=True)
    recall = await start_recall(fleet)
    await recall.until_stage("ready-to-repair")
    for result in (await run_on_node(fleet, "ProtectNode"), await recall.ask("repair")):
        assert "The cloud could still take gpu-0." in result["warnings"][0]
        assert "repair" in " ".join(result["warnings"])


async def test_protection_during_the_drain_stops_the_release_and_undoes_the_hold(fleet):
    group = await add_cloud_group(fleet)
    await fleet.apply(*model_server(), on="gpu-0")
    pod = await fleet.pod("llm")
    await hold_new_pods(fleet)
    release = await start(fleet, "ReleaseNode")
    await release.until_waiting("is starting")
    await run_on_node(fleet, "ProtectNode")
    await release.failure("ReleaseProtected")
    await assert_untouched(fleet, pod)
    assert group.cloud_writes() == []


async def test_protection_that_comes_too_late_says_so(fleet):
    group = await add_cloud_group(fleet)
    call = group.emulator.inject_fault(ApiFaultKind.LOSE, hold=True)
    release = await start(fleet, "ReleaseNode")
    await fleet.until(lambda: call.hits)
    await expect_failure(fleet, "ProtectNode", "ReleaseCommitted")
    group.emulator.clear_faults()
    await release.result()
    assert group.released() == ["gpu-0"]


@pytest.mark.parametrize("event", ["protect", "cancel", "uncordon", "a pod binds", "another machine"])
async def test_a_change_just_before_the_commit_leaves_the_machine_alone(fleet, event):
    group, proxy = await add_cloud_group(fleet), await fleet.proxy()
    await fleet.start_worker(proxy)
    before_commit = lambda request: request.path.endswith("/nodegroups") and fleet.writes("configmaps")  # noqa: E731
    held = proxy.hold(committing if event in ("protect", "uncordon", "another machine") else before_commit)
    release = await start(fleet, "ReleaseNode")
    await held.reached()
    code = {"protect": "ReleaseProtected", "uncordon": "Cancelled", "a pod binds": "NodeNotEmpty"}.get(
        event, "NodeGone"
    )
    match event:
        case "protect":
            await run_on_node(fleet, "ProtectNode")
        case "cancel":
            await release.handle.cancel()
        case "uncordon":
            await fleet.cordon("gpu-0", False)
        case "a pod binds":
            await fleet.apply(workloads.pod("late", pod_spec={"nodeName": "gpu-0"}))
        case "another machine":
            await fleet.replace_node("gpu-0")
    held.release()
    await (release.cancelled() if event == "cancel" else release.failure(code))
    node = await fleet.node("gpu-0")
    assert (group.cloud_writes(), node.cordoned, node.holds) == ([], False, [])


@pytest.mark.sweep
@pytest.mark.timeout(900)  # up to 200 races, at whatever share of the cores the other labs leave
async def test_protect_raced_against_release_never_loses_a_node_whose_protect_succeeded(fleet):
    races, chance = 200 if WHOLE_SWEEP else 20, random.Random(4)
    group = await add_cloud_group(fleet, Cloud.LAMBDA, races)
    turn = asyncio.Semaphore(10)  # with more, a Temporal that shares its cores takes heartbeats too late
    nodes = fleet.checker.mirrors["nodes"].items

    async def succeeds(operation, refusals):
        try:
            return bool(await operation.result())
        except WorkflowFailureError as error:
            assert error.cause.type in refusals, error.cause  # noqa: PT017
            return False

    async def race(name, delay):
        """The commit comes about two seconds after the claim, and `protect` is aimed at that moment."""
        async with turn:
            release = await start(fleet, "ReleaseNode", name)
            await fleet.until(lambda: name not in nodes or marks.CLAIM in nodes[name]["metadata"]["annotations"])
            await asyncio.sleep(delay)
            protected = await succeeds(
                await start(fleet, "ProtectNode", name), ("ReleaseCommitted", "NodeGone", "UnknownNode")
            )
            return protected, await succeeds(release, ("ReleaseProtected",))

    names = list(group.machines)
    outcomes = dict(
        zip(names, await asyncio.gather(*(race(name, chance.uniform(0, 3)) for name in names)), strict=True)
    )
    assert set(outcomes.values()) == {(True, False), (False, True)}
    protected = sorted(name for name, (kept, _) in outcomes.items() if kept)
    assert sorted(group.machines) == await group.nodes() == protected
    assert len(group.released()) == races - len(protected)


async def test_a_bound_local_volume_refuses_a_release_but_not_a_reboot(fleet):
    group = await add_cloud_group(fleet)
    await fleet.apply(*volumes.local_disk("scratch", "gpu-0"))
    assert f"{fleet.namespace}/scratch" in (await expect_failure(fleet, "ReleaseNode", "LocalData"))["cause"]
    await run_on_node(fleet, "RebootNode")
    await run_on_node(fleet, "ReleaseNode", allow="local-data")
    assert (group.done(LedgerAction.REBOOT), group.released()) == (["gpu-0"], ["gpu-0"])


async def test_data_that_a_drain_left_behind_keeps_its_machine_until_someone_says_it_is_moved(fleet):
    group = await add_cloud_group(fleet)
    await fleet.apply(workloads.stateful_set("db", host_paths=["/mnt/db"]), on="gpu-0")
    [blocker] = (await expect_failure(fleet, "DrainNode", "DrainBlocked", policy="evict"))["blockers"]
    assert blocker["code"] == "LocalData"
    assert [move["method"] for move in (await run_on_node(fleet, "DrainNode", allow="local-data"))["moved"]] == [
        "placeholder"
    ]

    refusal = await expect_failure(fleet, "ReleaseNode", "LocalData")
    assert f"hostPath /mnt/db (StatefulSet {fleet.namespace}/db)" in refusal["cause"]
    assert f"kubectl annotate node gpu-0 {marks.LOCAL_DATA}-" in refusal["way_out"]
    await fleet.annotate("gpu-0", marks.LOCAL_DATA, None)
    await run_on_node(fleet, "ReleaseNode")
    assert group.released() == ["gpu-0"]


async def test_a_dead_node_is_released_without_waiting_for_pods_that_cannot_stop(fleet):
    group = await add_cloud_group(fleet, size=2)
    precious = workloads.deployment("precious", annotations={"gpu-drover.io/do-not-disrupt": "true"})
    await fleet.apply(workloads.stateful_set("db"), precious, on="gpu-0")
    await make_unreachable(group, "gpu-0")
    [blocker] = (await expect_failure(fleet, "ReleaseNode", "DrainBlocked"))["blockers"]
    assert blocker["code"] == "DoNotDisrupt"
    [warning] = (await run_on_node(fleet, "ReleaseNode", allow="do-not-disrupt"))["warnings"]
    assert "does not answer" in warning
    assert (group.released(), fleet.writes("pods")) == (["gpu-0"], [])
    assert group.cloud_writes()[-1] == "CompleteLifecycleAction"  # or EKS would have waited for those pods


async def test_a_machine_that_its_cloud_recreated_under_the_same_name_is_left_alone(fleet):
    group = await add_cloud_group(fleet, Cloud.GCP, 2)
    release = await start(fleet, "ReleaseNode", require_approval=True)
    await release.until(lambda status: status.get("to_approve"))
    fleet.lab.clouds.registrar.forget_all()  # its Node survives, as it does on GKE
    group.model.on_change = lambda _: None
    group.emulator.api.recreate(group.machines["gpu-0"])
    await release.ask("approve")
    await release.failure("NodeGone")
    assert (group.cloud_writes(), (await fleet.node("gpu-0")).cordoned) == ([], False)


async def test_a_release_that_the_cloud_refuses_is_undone(fleet):
    group = await add_cloud_group(fleet)
    group.emulator.inject_fault(ApiFaultKind.DENY, times=math.inf)
    await expect_failure(fleet, "ReleaseNode", "CloudNotAllowed")
    node = await fleet.node("gpu-0")
    assert (node.cordoned, node.actions[-1]) == (False, "release-failed")
    events = await fleet.kube.items("/api/v1/namespaces/default/events", fieldSelector="reason=ReleaseFailed")
    assert [event["type"] for event in events if event["involvedObject"]["uid"] == node["metadata"]["uid"]] == [
        "Warning"
    ]
    await run_on_node(fleet, "ProtectNode")


@pytest.mark.parametrize("fault_kind", [ApiFaultKind.DROP_REPLY, ApiFaultKind.LOSE])
async def test_a_release_terminated_during_its_call_is_settled_by_what_the_cloud_shows(fleet, fault_kind):
    group = await add_cloud_group(fleet, Cloud.LAMBDA, 2)
    call = group.emulator.inject_fault(fault_kind, hold=True)
    release = await start(fleet, "ReleaseNode")
    await fleet.until(lambda: call.hits)
    await release.handle.terminate()
    group.emulator.clear_faults()
    await fleet.until_clean()
    taken = fault_kind is ApiFaultKind.DROP_REPLY
    assert (group.released(), await group.nodes()) == (["gpu-0"] * taken, ["gpu-0"] * (not taken) + ["gpu-1"])


async def test_a_node_without_a_machine_a_group_at_its_minimum_and_a_kind_that_forbids_are_refused(fleet):
    assert "in no group with a pool" in (await expect_failure(fleet, "ReleaseNode", "NoMachine"))["cause"]
    await expect_failure(fleet, "RebootNode", "NoMachine")
    await add_cloud_group(fleet, size=2, minNodes=2)
    await add_cloud_group(fleet, Cloud.GCP, 1, "theirs", kind="managed")
    await add_cloud_group(fleet, Cloud.AZURE, 1, "watched", kind="monitoring-only")
    await expect_failure(fleet, "ReleaseNode", "GroupAtMinimum")
    await expect_failure(fleet, "ReleaseNode", "NodeGone", uid="another")
    await fleet.replace_node("gpu-1", labels={marks.GROUP: "gpu"})
    assert "has no machine behind gpu-1" in (await expect_failure(fleet, "ReleaseNode", "NoMachine", "gpu-1"))["cause"]
    for workflow in ("ReleaseNode", "ProtectNode", "UnprotectNode"):
        await expect_failure(fleet, workflow, "KindForbids", "theirs-0")
        await expect_failure(fleet, workflow, "KindForbids", "watched-0")
    await expect_failure(fleet, "RebootNode", "KindForbids", "watched-0", force=True)
    assert (fleet.writes(), fleet.lab.clouds.ledger()) == ([], [])
    await run_on_node(fleet, "RebootNode", "theirs-0")
    assert [entry.deed for entry in fleet.lab.clouds.ledger()] == [LedgerAction.REBOOT]


async def test_a_refused_retry_keeps_a_release_committed_if_the_first_call_may_have_succeeded(fleet):
    group = await add_cloud_group(fleet)
    group.emulator.inject_fault(ApiFaultKind.LOSE)
    throttled = group.emulator.inject_fault(ApiFaultKind.THROTTLE, times=math.inf)
    release = await start(fleet, "ReleaseNode")
    await fleet.until(lambda: len(throttled.hits) > 1)
    for _ in range(3):
        await expect_failure(fleet, "ProtectNode", "ReleaseCommitted")
    group.emulator.clear_faults()
    await release.result()


async def test_a_node_that_its_cloud_removes_before_its_lists_show_the_release_is_no_failure(fleet):
    group = await add_cloud_group(fleet, Cloud.GCP)
    really, taken = group.model.release, []
    group.model.release = taken.append
    group.emulator.inject_fault(
        ApiFaultKind.BREAK, hold=True
    )  # the Node is deleted before the worker can read it again
    release = await start(fleet, "ReleaseNode")
    await fleet.until(lambda: taken)
    await fleet.delete("gpu-0")
    group.emulator.clear_faults()
    calls = len(group.emulator.calls)
    await fleet.until(lambda: len(group.emulator.calls) > calls + 8)  # it has read the stale list
    really(*taken)
    await release.result()
    assert (group.released(), len(group.cloud_writes())) == (["gpu-0"], 1)
