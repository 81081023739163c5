"""Tests third-party controllers' pods with the real scheduler, ReplicaSet controller and disruption controller."""

from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from tests.support.fakes.job_controllers import install_crd
from tests.support.operations import (
    SOURCE,
    assert_untouched,
    blockers,
    drain,
    evictions,
    hold_new_pods,
    methods,
    plan,
    start_drain,
    warnings,
)


async def owned_by(fleet, manifest, kind, api_version, **spec):
    await install_crd(fleet.kube, kind, api_version, f"{kind.lower()}s")
    [owner] = await fleet.create({"apiVersion": api_version, "kind": kind, "metadata": {"name": "it"}, "spec": spec})
    reference = {"apiVersion": api_version, "kind": kind, "name": "it", "uid": objects.uid(owner), "controller": True}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [reference]}}, owner


async def test_the_only_pod_of_an_argo_rollout_is_restored_by_a_cancel_and_then_moves_with_no_outage(fleet):
    labels = {"app": "llm", "rollouts-pod-template-hash": "abc"}
    replica_set = workloads.deployment("llm", 1, {"selector": {"matchLabels": labels}}, labels=labels)
    replica_set, rollout = await owned_by(
        fleet, replica_set | {"kind": "ReplicaSet"}, "Rollout", "argoproj.io/v1alpha1"
    )
    await fleet.apply(replica_set, workloads.service("llm"), workloads.pdb("llm", minAvailable=1), on=SOURCE)
    [old] = await fleet.pods("llm")

    await fleet.patch(rollout, {"spec": {"strategy": {"canary": {"maxSurge": 0}}}})
    assert "its maxSurge is 0" in (await blockers(fleet))["BudgetNeverAllows"]
    await fleet.patch(rollout, {"spec": {"strategy": None}})

    let_go = await hold_new_pods(fleet)
    cancelled = await start_drain(fleet)
    await cancelled.until_waiting("is starting")
    await cancelled.cancel()
    await assert_untouched(fleet, old)
    await let_go()

    assert methods((await drain(fleet))["moved"]) == {"llm": "label"}
    assert await fleet.outages.seconds("llm") == 0


async def test_a_server_and_a_database_each_take_the_capacity_of_a_balloon_pod(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.deployment("llm", gpus=4), workloads.stateful_set("db", gpus=2), on=SOURCE)
    await fleet.create(workloads.priority_class("balloon", -10))
    balloons = workloads.deployment("balloon", 4, gpus=2, pod_spec={"priorityClassName": "balloon"})
    await fleet.apply(balloons, on="gpu-1")

    result = await drain(fleet)

    assert methods(result["moved"]) == {"llm": "label", "db": "placeholder"}
    assert [(pod.node, pod.ready) for app in ("llm", "db") for pod in await fleet.pods(app)] == [("gpu-1", True)] * 2


async def test_a_nodes_helpers_outlive_its_work_and_the_drain_says_that_it_waits_for_their_operator(fleet):
    on_source = {"nodeName": SOURCE, "restartPolicy": "Never"}
    manager = workloads.pod("manager", gpus=0, labels={"longhorn.io/component": "instance-manager"}, pod_spec=on_source)
    manager, _ = await owned_by(fleet, manager, "InstanceManager", "longhorn.io/v1beta2")
    mount = workloads.pod("mount", gpus=0, labels={"s3.csi.aws.com/mountpoint-version": "1"}, pod_spec=on_source)
    reader = workloads.pod("reader", annotations={lab_marks.STOP_SECONDS: "1"}, pod_spec=on_source)
    guard = workloads.pdb("manager", minAvailable=1)
    await fleet.apply(manager, mount, reader, guard)
    assert f"{fleet.namespace}/manager allows 0 disruptions now" in warnings(await plan(fleet, allow="bare-pods"))

    draining = await start_drain(fleet, allow="bare-pods")
    await draining.until_waiting("needs 1 healthy pods and has 1")
    await fleet.delete(guard)
    await draining.result()

    assert [write.name for write in evictions(fleet) if write.took_effect] == ["reader", "mount", "manager"]
