"""A client with Drover's identity misbehaves on the real control plane, and the checker must see it."""

import json

import pytest

from drover.kube.client import ApiError
from drover.lab import lab_marks
from drover.lab.agents.fault_injection import inject_fault
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests.workloads import daemon_set, deployment, job, pdb, pod, priority_class, stateful_set
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.fleet import NODES

OPERATION = {"operation": {"type": "DrainNode", "workflow_id": "by-hand", "run_id": "one"}}


class Impostor:
    def __init__(self, fleet, client):
        self.fleet, self.client = fleet, client

    async def patch(self, target, spec=None, **metadata):
        found = await self.fleet.get(target)
        await self.client.patch(
            await self.fleet.path(found), {"metadata": {"uid": found.uid, **metadata}, "spec": spec or {}}
        )

    async def claim(self, policy="graceful", **more):
        self.fleet.expect_violation("I7")  # No workflow stands behind this claim.
        slots = {"slots": json.dumps({"holders": [{**OPERATION, "node": "gpu-0"}]})}
        meta = {"name": marks.BUDGET, "namespace": "gpu-drover", "labels": {marks.BUDGET_OF: ""}}
        await self.fleet.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": slots})
        await self.patch("gpu-0", annotations={marks.CLAIM: json.dumps({**OPERATION, "policy": policy, **more})})

    async def evict(self, target, **options):
        options = {"preconditions": {"uid": target.uid}, **options}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": target.name}}
        await self.client.create(f"{await self.fleet.path(target)}/eviction", body | {"deleteOptions": options})


@pytest.fixture
async def impostor(fleet):
    await fleet.without_shared_worker()
    return Impostor(fleet, await fleet.client_as_drover())


async def assert_broken(fleet, invariant, words):
    fleet.expect_violation(invariant)
    [violation] = await fleet.violations()
    assert words in violation.what


@pytest.mark.parametrize("patient", [True, False])
async def test_evicting_before_the_replacement_is_ready_is_caught(fleet, impostor, patient):
    [llm] = await fleet.apply(deployment("llm"), on="gpu-0")
    old = await fleet.pod("llm")
    await fleet.keep_nodes("gpu-0", "gpu-1")
    await fleet.annotate("gpu-1", lab_marks.NEVER_READY, not patient)
    await fleet.cordon("gpu-0")
    await impostor.claim()
    await impostor.patch(
        old,
        labels={marks.TEMPLATE_HASH: None},
        annotations={marks.DETACHED: json.dumps(OPERATION)},
        ownerReferences=[{"apiVersion": "apps/v1", "kind": "Deployment", "name": "llm", "uid": llm["metadata"]["uid"]}],
    )
    await fleet.until_pods("llm", lambda pods: [found.phase for found in pods] == ["Running"] * 2)
    await impostor.evict(old)
    if not patient:
        await assert_broken(fleet, "I1", "had 0 other pods available and needed 1")


@pytest.mark.parametrize("reserved", [True, False])
async def test_evicting_with_no_capacity_reserved_is_caught(fleet, impostor, reserved):
    await fleet.apply(stateful_set("db"), on="gpu-0")
    old = await fleet.pod("db")
    await impostor.claim()
    if reserved:
        room = pod("room", labels={marks.PLACEHOLDER: old.uid}, pod_spec={"nodeName": "gpu-1"})
        room["metadata"]["namespace"] = "gpu-drover"
        await fleet.apply(room)
    await impostor.evict(old)
    if not reserved:
        await assert_broken(fleet, "I1", "no placeholder")


async def test_dry_runs_and_refused_evictions_stop_nothing(fleet, impostor):
    await fleet.apply(deployment("free"), deployment("kept"), pdb("kept", minAvailable=1))
    await impostor.evict(await fleet.pod("free"), dryRun=["All"])
    with pytest.raises(ApiError, match="disruption budget"):
        await impostor.evict(await fleet.pod("kept"))
    await fleet.delete(await fleet.pod("free"))
    await fleet.until(fleet.checker.writes, lambda writes: len(writes) == 2)
    assert fleet.writes() == []


async def test_deleting_a_pod_instead_of_evicting_it_is_caught(fleet, impostor):
    await fleet.apply(deployment("llm"), on="gpu-0")
    await impostor.claim("evict")
    old = await fleet.pod("llm")
    await impostor.client.delete(await fleet.path(old), uid=old.uid)
    await assert_broken(fleet, "I1", "without budget-override")


async def test_suspending_a_job_past_its_pdb_is_caught(fleet, impostor):
    [train, _] = await fleet.apply(job("train"), pdb("train", minAvailable=1), on="gpu-0")
    await impostor.claim("evict")
    await impostor.patch(train, {"suspend": True})
    await assert_broken(fleet, "I1", "bypassed PDB train")


async def test_scaling_a_deployment_is_caught(fleet, impostor):
    [llm] = await fleet.apply(deployment("llm"))
    await impostor.patch(llm, {"replicas": 2})
    await assert_broken(fleet, "I1", "only its owner")


async def test_a_preemption_during_a_graceful_drain_is_caught_unless_announced(fleet, impostor):
    await fleet.keep_nodes("gpu-0")
    await fleet.fill("gpu-0")
    await impostor.claim()
    await fleet.create(priority_class("urgent", 1000), deployment("llm", pod_spec={"priorityClassName": "urgent"}))
    await fleet.until_pods("llm", lambda pods: pods and pods[0].ready)
    assert ["preempted" in violation.what for violation in await fleet.violations()] == [True]
    fleet.announced_preemptions.add("filler-gpu-0")


async def test_a_patch_by_name_alone_is_caught(fleet, impostor):
    await impostor.client.patch("/api/v1/nodes/gpu-0", {"spec": {"unschedulable": True}})
    await assert_broken(fleet, "I2", "patch nodes gpu-0")


async def test_returning_an_unready_node_to_production_is_caught(fleet, impostor):
    await fleet.patch("gpu-0", {"metadata": {"labels": {marks.STAGE: "repairing"}}})
    await fleet.annotate("gpu-0", lab_marks.NOT_READY)
    await fleet.until_node("gpu-0", lambda node: not node.ready)
    await impostor.patch("gpu-0", labels={marks.STAGE: None})
    await assert_broken(fleet, "I5", "not Ready")


async def test_a_mark_is_a_leftover_once_its_own_operation_has_ended_whatever_else_is_open(fleet, impostor):
    async def claim(node, run):
        operation = {"type": "DrainNode", "workflow_id": run.id, "run_id": run.result_run_id}
        await impostor.patch(node, annotations={marks.CLAIM: json.dumps({"operation": operation})})

    ended, running = await fleet.start("DrainNode"), await fleet.start("DrainNode")
    await claim("gpu-0", ended)
    await claim("gpu-1", running)
    await fleet.verify(test_passed=True)

    await ended.terminate()
    await fleet.start("DrainNode", id=ended.id)
    with pytest.raises(AssertionError, match=f"I7: annotation {marks.CLAIM} is left on nodes gpu-0") as failure:
        await fleet.verify(test_passed=True)
    assert "gpu-1" not in str(failure.value)
    fleet.expect_violation("I7")


async def test_a_mark_on_a_kind_that_is_not_watched_is_a_leftover_too(fleet, impostor):
    [plugin] = await fleet.create(daemon_set("plugin"))
    await impostor.patch(plugin, annotations={marks.SUSPENDED_BY: json.dumps(OPERATION)})
    left = await fleet.until(fleet.checker.leftovers)
    assert [violation.what for violation in left] == [
        f"annotation {marks.SUSPENDED_BY} is left on daemonsets {fleet.namespace}/plugin"
    ]
    fleet.expect_violation("I7")


async def test_only_the_pod_on_the_gpu_that_the_lab_failed_may_be_stopped_without_capacity(fleet, impostor):
    for name in ("first", "second"):
        await fleet.apply(stateful_set(name), on="gpu-0")
    pods = [await fleet.pod("first"), await fleet.pod("second")]
    await inject_fault(fleet.lab, fleet.kube, "gpu-0", "xid-79", gpu=1)
    await impostor.claim(stricken=[f"{fleet.namespace}/{found.name}" for found in pods])
    for found in pods:
        await impostor.evict(found)
    await assert_broken(fleet, "I1", "first-0 was stopped")


async def test_a_node_request_with_no_intent_is_caught_but_not_one_that_the_cloud_makes_itself(fleet, impostor):
    emulator = fleet.lab.clouds.emulators[Cloud.GCP]
    pool = emulator.api.add_external_pool("spare")
    emulator.model.conditions.never_join = 2
    machine = emulator.model.request(pool)
    await fleet.until(lambda: emulator.model.ledger_entries(LedgerAction.BUY))
    emulator.api.recreate(machine)
    await fleet.until(lambda: len(emulator.model.ledger_entries(LedgerAction.BUY)) == 2)
    await assert_broken(fleet, "I4", "while no intent to buy was recorded")


async def test_lifting_an_administrators_cordon_is_caught(fleet, impostor):
    await fleet.kubectl("cordon", "gpu-0")
    await impostor.patch("gpu-0", {"unschedulable": None})
    await assert_broken(fleet, "I8", "cordon on gpu-0")


async def test_a_new_scenario_forgets_what_was_done_and_starts_from_the_present_state(fleet, impostor):
    await fleet.cordon("gpu-0")
    await impostor.patch("gpu-0", {"unschedulable": None})
    await fleet.until(fleet.violations)
    await fleet.cordon("gpu-1")

    await fleet.checker.start_scenario()

    assert (await fleet.violations(), fleet.checker.writes()) == ([], [])
    assert {change.item["metadata"]["name"] for change in fleet.checker.changes} >= set(NODES)
    await impostor.patch("gpu-1", {"unschedulable": None})
    await fleet.until(fleet.writes)
    fleet.expect_violation("I8")
