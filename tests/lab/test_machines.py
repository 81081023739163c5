from ipaddress import ip_address, ip_network

import pytest

from drover.kube.client import PatchType
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import nodes
from drover.lab.manifests.workloads import daemon_set, deployment, job, pod, service

ON = "true"


def waiting_reason(found):
    return found.container.get("state", {}).get("waiting", {}).get("reason")


async def let_the_kubelet_work(fleet):
    """Wait until a later pod has had time to start, so that what has not happened by then will not happen."""
    witness = pod("witness", gpus=0)
    await fleet.apply(witness, on="gpu-3")
    await fleet.delete(witness)
    await fleet.until_gone(witness)


async def test_a_fleet_starts_with_ready_untainted_empty_nodes_in_two_zones(fleet):
    found = await fleet.nodes()
    assert [(node.name, node.ready, node.gpus, node.taints) for node in found] == [
        (f"gpu-{number}", True, 8, []) for number in range(4)
    ]
    assert len({node.labels[objects.ZONE] for node in found}) == 2
    assert len({node["spec"]["providerID"] for node in found}) == 4
    assert not await fleet.kube.items("/api/v1/pods")


async def test_a_bound_pod_runs_becomes_ready_and_joins_its_service(fleet):
    await fleet.apply(deployment("llm"), service("llm"), on="gpu-2")
    found = await fleet.pod("llm")
    assert (found.node, found.phase, found.ready) == ("gpu-2", "Running", True)
    assert "running" in found.container["state"]
    assert ip_address(found["status"]["podIP"]) in ip_network("198.18.0.0/16")
    assert await fleet.outages.seconds("llm") == 0
    assert not any(node.cordoned or node.taints for node in await fleet.nodes())


async def test_the_meter_counts_the_time_without_a_ready_endpoint(fleet):
    await fleet.apply(deployment("llm"), service("llm"), deployment("calm"), service("calm"))
    old = await fleet.pod("llm")
    await fleet.annotate(old, lab_marks.NEVER_READY)
    await fleet.until(lambda: fleet.outages.is_down("llm"))
    await fleet.annotate(old, lab_marks.NEVER_READY, None)
    await fleet.until(lambda: not fleet.outages.is_down("llm"))
    assert 0 < await fleet.outages.seconds("llm") == await fleet.outages.seconds("llm")
    assert await fleet.outages.seconds("calm") == 0


async def test_kubectl_drain_removes_every_pod_but_the_daemon_set_pod(fleet):
    await fleet.apply(deployment("llm", 3), daemon_set("plugin"), on="gpu-0")
    await fleet.kubectl("drain", "gpu-0", "--ignore-daemonsets")
    assert [found.labels["app"] for found in await fleet.pods(on="gpu-0")] == ["plugin"]


async def test_a_pod_that_does_not_fit_is_failed(fleet):
    await fleet.fill("gpu-0", leave=1)
    await fleet.create(pod("late", gpus=2, pod_spec={"nodeName": "gpu-0"}))
    [late] = await fleet.until_pods("late", lambda pods: pods[0].phase == "Failed")
    assert late["status"]["reason"] == "UnexpectedAdmissionError"
    await fleet.apply(pod("small", pod_spec={"nodeName": "gpu-0"}))
    assert (await fleet.pod("small")).ready


@pytest.mark.parametrize(
    ("knob", "value", "phase", "reason"),
    [
        (lab_marks.START_SECONDS, "3600", "Pending", "ContainerCreating"),
        (lab_marks.NEVER_READY, ON, "Running", None),
        (lab_marks.CRASH_LOOP, ON, "Running", "CrashLoopBackOff"),
    ],
)
async def test_an_annotation_keeps_a_pod_unready_until_it_is_removed(fleet, knob, value, phase, reason):
    [created] = await fleet.create(pod("llm", annotations={knob: value}))
    [stuck] = await fleet.until_pods("llm", lambda pods: pods[0].container)
    assert (stuck.phase, waiting_reason(stuck), stuck.ready) == (phase, reason, False)
    await fleet.annotate(created, knob, None)
    await fleet.until_ready(created)


async def test_a_running_pod_can_be_made_to_crash_again_and_again(fleet):
    [created] = await fleet.apply(pod("llm"))
    await fleet.annotate(created, lab_marks.CRASH_LOOP)
    [crashing] = await fleet.until_pods("llm", lambda pods: pods[0].container["restartCount"] >= 2)
    assert not crashing.ready


async def test_a_fault_on_a_node_affects_only_the_pods_that_start_there_afterwards(fleet):
    await fleet.apply(pod("old"), on="gpu-1")
    await fleet.annotate("gpu-1", lab_marks.CRASH_LOOP)
    [new] = await fleet.apply(pod("new"), on="gpu-1", ready=False)
    await fleet.until_pods("new", lambda pods: waiting_reason(pods[0]) == "CrashLoopBackOff")
    assert (await fleet.pod("old")).ready
    await fleet.annotate("gpu-1", lab_marks.CRASH_LOOP, None)
    await fleet.until_ready(new)


async def test_a_slow_stop_lasts_until_its_annotation_is_removed(fleet):
    patient = {"terminationGracePeriodSeconds": 3600}
    [slow] = await fleet.apply(pod("slow", annotations={lab_marks.STOP_SECONDS: "3600"}, pod_spec=patient))
    await fleet.delete(slow)
    await let_the_kubelet_work(fleet)
    assert (await fleet.get(slow)).terminating
    await fleet.annotate(slow, lab_marks.STOP_SECONDS, None)
    await fleet.until_gone(slow)


async def test_a_slow_stop_ends_with_the_grace_period(fleet):
    [slow] = await fleet.apply(pod("slow", annotations={lab_marks.STOP_SECONDS: "3600"}))
    await fleet.delete(slow, grace=1)
    await fleet.until_gone(slow)


async def test_a_job_completes_when_its_pod_finishes(fleet):
    [train] = await fleet.create(job("train", annotations={lab_marks.FINISH_SECONDS: "0.2"}))
    await fleet.until(lambda: fleet.get(train), lambda found: found.condition("Complete") == "True")


@pytest.mark.parametrize(
    ("annotations", "phase"), [({}, "Failed"), ({lab_marks.EXIT_ZERO_ON_SIGTERM: ON}, "Succeeded")]
)
async def test_a_jobs_pod_is_given_its_last_phase_before_it_goes(fleet, annotations, phase):
    spec = {"backoffLimit": 0, "podReplacementPolicy": "Failed"}
    [train] = await fleet.apply(job("train", spec, annotations=annotations))
    await fleet.delete(await fleet.pod("train"))
    await fleet.until(lambda: fleet.get(train), lambda found: found["status"].get(phase.lower()) == 1)


async def test_a_stopped_pod_shows_its_last_phase_for_as_long_as_its_clean_up_takes(fleet):
    [slow] = await fleet.apply(pod("slow", annotations={lab_marks.CLEAN_UP_SECONDS: "3600"}))
    await fleet.delete(slow)
    await fleet.until_pods("slow", lambda pods: pods[0].phase == "Failed")
    await let_the_kubelet_work(fleet)
    assert (await fleet.get(slow)).terminating
    await fleet.annotate(slow, lab_marks.CLEAN_UP_SECONDS, None)
    await fleet.until_gone(slow)


async def test_a_readiness_gate_holds_a_running_pod_unready_until_it_opens(fleet):
    [gated] = await fleet.create(pod("llm", pod_spec={"readinessGates": [{"conditionType": "example.com/listed"}]}))
    [running] = await fleet.until_pods("llm", lambda pods: pods[0].phase == "Running")
    assert objects.condition(running, "Ready")["reason"] == "ReadinessGatesNotReady"
    opened = {"status": {"conditions": [{"type": "example.com/listed", "status": "True"}]}}
    await fleet.patch(gated, opened, "status", PatchType.STRATEGIC)
    await fleet.until_ready(gated)


async def test_a_new_boot_restarts_pods_and_fails_those_that_cannot_run_again(fleet):
    once = pod("once", gpus=0, pod_spec={"restartPolicy": "Never"})
    await fleet.apply(pod("web", gpus=0), once, pod("llm"), on="gpu-0")
    await fleet.patch("gpu-0", {"status": {"nodeInfo": {"bootID": "another"}}}, "status")
    await fleet.until_pods("web", lambda pods: pods[0].ready and pods[0].container["restartCount"] == 1)
    [once] = await fleet.until_pods("once", lambda pods: pods[0].phase == "Failed")
    assert once.container["state"]["terminated"]["exitCode"] == 255
    [llm] = await fleet.until_pods("llm", lambda pods: pods[0].phase == "Failed")
    assert (llm["status"]["reason"], llm.ready) == ("UnexpectedAdmissionError", False)


async def test_a_machine_that_is_off_neither_starts_nor_stops_pods(fleet):
    [old] = await fleet.apply(pod("old"), on="gpu-0")
    await fleet.annotate("gpu-0", lab_marks.POWERED_OFF)
    [new] = await fleet.apply(pod("new"), on="gpu-0", ready=False)
    await fleet.delete(old)
    await let_the_kubelet_work(fleet)
    assert (await fleet.get(old)).terminating
    assert (await fleet.get(new)).phase == "Pending"
    await fleet.annotate("gpu-0", lab_marks.POWERED_OFF, None)
    await fleet.until_gone(old)
    await fleet.until_ready(new)


async def test_a_node_can_lose_gpus_and_readiness_and_get_them_back(fleet):
    await fleet.annotate("gpu-0", lab_marks.ALLOCATABLE_GPUS, 7)
    await fleet.annotate("gpu-0", lab_marks.NOT_READY)
    await fleet.until_node("gpu-0", lambda node: node.gpus == 7 and not node.ready and node.taints)
    await fleet.annotate("gpu-0", lab_marks.ALLOCATABLE_GPUS, None)
    await fleet.annotate("gpu-0", lab_marks.NOT_READY, None)
    await fleet.until_node("gpu-0", lambda node: node.gpus == 8 and node.ready and not node.taints)


async def test_writing_a_node_object_adds_a_machine_that_runs_pods_and_renews_its_lease(fleet):
    await fleet.add_nodes(nodes.node("big", gpus=16))
    await fleet.apply(pod("wide", gpus=16))
    assert (await fleet.pod("wide")).node == "big"
    await fleet.until(lambda: fleet.kube.find("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/big"))


async def test_a_replaced_node_is_another_machine(fleet):
    old = await fleet.node("gpu-0")
    await fleet.replace_node("gpu-0", gpus=2)
    new = await fleet.node("gpu-0")
    assert new.uid != old.uid
    assert new["spec"]["providerID"] != old["spec"]["providerID"]
    assert new.gpus == 2
