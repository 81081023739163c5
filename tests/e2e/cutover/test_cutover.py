"""A pod leaves its Services, and finishes its requests, before it is stopped. `tests/real` sends real requests."""

import asyncio
import json
import time
from contextlib import suppress

import pytest

from drover.kube.client import ApiError, PatchType
from drover.kube.cutover.policy import install_cutover_policy
from drover.lab import lab_marks
from drover.lab.invariants.cluster_state import is_out_of_traffic
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.alerts import enable_automation, notice, send_alerts, until_started
from tests.support.fakes.job_controllers import LWS, install_crd, leader_stateful_set, running_controllers
from tests.support.health import with_agents
from tests.support.jobs import start_job_on
from tests.support.operations import (
    SOURCE,
    assert_untouched,
    drain,
    evictions,
    failed_drain,
    model_server,
    plan,
    spread_over,
    start_drain,
)


async def busy(fleet, app="llm", on=SOURCE, requests=3):
    """Give the app's pod on that node running requests, which the node's agent reports."""
    await with_agents(fleet)
    [pod] = await fleet.pods(app, on=on)
    await fleet.annotate(pod, lab_marks.REQUESTS, requests)
    return await fleet.get(pod)


async def until_out(fleet, pod):
    return await fleet.until(lambda: fleet.get(pod), is_out_of_traffic)


async def until_unlisted(fleet, pod):
    return await fleet.until(
        lambda: fleet.get(pod), lambda now: "unlisted_at" in now.annotations.get(marks.OUT_OF_TRAFFIC, "")
    )


async def until_serving(fleet, pod):
    await fleet.until(lambda: fleet.get(pod), lambda now: now.ready and marks.OUT_OF_TRAFFIC not in now.annotations)


async def finish(fleet, pod):
    await fleet.annotate(pod, lab_marks.REQUESTS, 0)


def outcomes(result):
    return [(cutover["outcome"], cutover["evidence"], cutover["running"]) for cutover in result["cutovers"]]


async def test_a_pod_leaves_its_service_with_its_labels_and_is_evicted_when_its_requests_end(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    pod = await busy(fleet)
    [planned] = (await plan(fleet))["pods"]
    assert planned["cutover"]["services"] == ["Service llm"]
    assert "up to 5m for its requests to end, by its open connections" in planned["cutover"]["description"]

    draining = await start_drain(fleet, timeout="4s")
    out = await until_out(fleet, pod)
    await draining.until_waiting("is out of traffic")
    assert (out.labels["app"], out.container["ready"], out.condition("ContainersReady")) == ("llm", False, "False")
    await asyncio.sleep(4)  # past the timeout, which a cutover puts off
    assert evictions(fleet) == []
    await finish(fleet, pod)

    assert outcomes(await draining.result()) == [("finished", "connections", 0)]
    assert await fleet.outages.seconds("llm") == 0


async def test_the_result_says_what_was_cut_and_what_was_not_observed(fleet):
    limit = {"annotations": {marks.CUTOVER_TIMEOUT: "1s"}}
    await fleet.apply(*model_server(**limit), on=SOURCE)
    await fleet.apply(workloads.stateful_set("db"), workloads.service("db"), on=SOURCE)
    dns = workloads.service("dns")
    dns["spec"]["ports"] = [{"port": 53, "protocol": "UDP"}]
    await fleet.apply(workloads.deployment("dns", **limit), dns, on=SOURCE)
    await busy(fleet)

    shown = (await fleet.drover("drain", SOURCE, status=0)).stdout

    assert "cut at the limit, with 3 open connections" in shown
    assert "not observed: neither an agent nor a metric reported its requests" in shown
    assert "not observed: it is not cut over, as Service db has no other ready endpoint" in shown
    assert "with requests or connections still open" in (await fleet.node(SOURCE)).history[-1]["detail"]


@pytest.mark.parametrize("end", ["cancel", "terminate", "halt"])
async def test_the_old_pod_serves_again_when_its_drain_does_not_go_on(fleet, end):
    await fleet.apply(*model_server(), on=SOURCE)
    pod = await busy(fleet, requests=1)
    draining = await start_drain(fleet)
    await until_out(fleet, pod)
    [replacement] = [other for other in await fleet.pods("llm") if other.uid != pod.uid]
    await fleet.annotate(replacement, lab_marks.REQUESTS, 2)

    if end == "halt":
        await fleet.drover("halt", "--reason", "a test", status=0)
        await finish(fleet, pod)
        await until_serving(fleet, pod)
        await fleet.annotate(pod, lab_marks.REQUESTS, 1)
    await (draining.handle.terminate() if end == "terminate" else draining.handle.cancel())

    # The replacement has taken requests meanwhile, so it is cut over too before its ReplicaSet deletes it.
    await until_serving(fleet, pod)
    await until_out(fleet, replacement)
    await finish(fleet, replacement)
    await fleet.until_gone(replacement)
    await fleet.until_clean()
    await assert_untouched(fleet, pod)
    assert (evictions(fleet), await fleet.outages.seconds("llm")) == ([], 0)


async def test_an_undo_that_is_refused_ends_with_both_pods_in_traffic(fleet):
    proxy = await fleet.proxy()
    await asyncio.gather(fleet.start_worker(proxy, cleanup_interval="1h"), fleet.apply(*model_server(), on=SOURCE))
    pod = await busy(fleet)
    draining = await start_drain(fleet)
    await until_out(fleet, pod)
    proxy.answer(lambda request: request.is_write and marks.TEMPLATE_HASH in str(request.body), 403, times=1000)

    await draining.cancel()

    assert [(pod.ready, marks.OUT_OF_TRAFFIC in pod.annotations) for pod in await fleet.pods("llm")] == [
        (True, False)
    ] * 2
    fleet.expect_violation("I7")  # Admission keeps the old pod out of its ReplicaSet.


async def test_a_worker_without_the_right_to_a_pods_status_names_it_and_undoes_its_drain(fleet):
    proxy = await fleet.proxy()
    await asyncio.gather(fleet.start_worker(proxy), fleet.apply(*model_server(), on=SOURCE))
    pod, refusal = await fleet.pod("llm"), 'User "drover" cannot patch resource "pods/status"'
    proxy.answer(
        lambda request: "/pods/" in request.path and request.path.endswith("/status"), 403, refusal, times=1000
    )

    assert "pods/status" in (await failed_drain(fleet, "Forbidden"))["cause"]

    await assert_untouched(fleet, pod)


async def test_a_cancel_does_not_make_a_pod_ready_whose_node_has_failed(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    pod = await busy(fleet)
    draining = await start_drain(fleet)
    await until_out(fleet, pod)
    [replacement] = [other for other in await fleet.pods("llm") if other.uid != pod.uid]
    await fleet.annotate(SOURCE, lab_marks.NOT_READY)
    await fleet.until_node(SOURCE, lambda node: not node.ready)

    await draining.cancel()

    assert [other.uid for other in await fleet.pods("llm") if other.ready] == [replacement.uid]
    assert [write for write in fleet.writes("pods") if "'status': 'True'" in str(write.body)] == []


async def test_the_old_pod_serves_again_while_its_replacement_fails(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    pod = await busy(fleet)
    draining = await start_drain(fleet)
    await until_out(fleet, pod)
    [replacement] = [other for other in await fleet.pods("llm") if other.uid != pod.uid]

    await fleet.annotate(replacement, lab_marks.NEVER_READY)
    await until_serving(fleet, pod)
    await finish(fleet, pod)
    await draining.until_waiting("the replacement for")
    assert evictions(fleet) == []
    await fleet.annotate(replacement, lab_marks.NEVER_READY, None)

    assert outcomes(await draining.result()) == [("finished", "connections", 0)]


async def test_the_admission_policy_keeps_a_pod_out_and_without_it_drover_takes_the_pod_out_again(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    pod = await busy(fleet)
    draining = await start_drain(fleet)
    await until_unlisted(fleet, pod)

    async def kubelet_makes_it_ready():
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True", "reason": None}]}}
        with suppress(ApiError):
            return await fleet.patch(pod, ready, "status", PatchType.STRATEGIC)
        return None

    assert not await kubelet_makes_it_ready()
    binding = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding"}
    await fleet.delete(binding | {"metadata": {"name": marks.CUTOVER_POLICY}})
    try:
        await fleet.until(kubelet_makes_it_ready)
        await until_out(fleet, pod)
        assert "gpu-drover-cutover is missing" in (await fleet.drover("doctor")).output
    finally:
        await install_cutover_policy(fleet.kube)
    await finish(fleet, pod)

    assert "it was made Ready again" in (await draining.result())["cutovers"][0]["note"]


async def test_a_stateful_sets_pod_serves_again_when_a_sibling_that_its_pdb_needs_fails(fleet):
    await spread_over(fleet, workloads.stateful_set("llm"), SOURCE, "gpu-1", "gpu-2")
    budget = workloads.pdb("llm", minAvailable=2, unhealthyPodEvictionPolicy="AlwaysAllow")
    await fleet.apply(workloads.service("llm"), budget)
    pod, [sibling] = await busy(fleet), await fleet.pods("llm", on="gpu-1")
    draining = await start_drain(fleet)
    await until_out(fleet, pod)

    await fleet.annotate(sibling, lab_marks.NEVER_READY)
    await until_serving(fleet, pod)
    await finish(fleet, pod)
    await draining.until_waiting("PodDisruptionBudget")
    assert evictions(fleet) == []
    await fleet.annotate(sibling, lab_marks.NEVER_READY, None)

    assert outcomes(await draining.result()) == [("finished", "connections", 0)]


async def test_a_pod_that_becomes_ready_while_its_eviction_is_on_the_way_is_cut_over_after_all(fleet):
    proxy = await fleet.proxy()
    await asyncio.gather(fleet.start_worker(proxy), spread_over(fleet, workloads.stateful_set("llm"), SOURCE, "gpu-1"))
    await fleet.apply(workloads.service("llm"))
    pod = await busy(fleet, requests=0)
    await fleet.annotate(pod, lab_marks.NEVER_READY)
    await fleet.until(lambda: fleet.get(pod), lambda now: not now.ready)
    trap = proxy.hold(lambda request: request.is_write and request.path.endswith("/eviction"))
    draining = await start_drain(fleet)
    await trap.reached()

    await fleet.annotate(pod, lab_marks.NEVER_READY, None)
    await until_serving(fleet, pod)
    trap.release()

    assert outcomes(await draining.result()) == [("finished", "connections", 0)]


async def test_concurrent_drains_of_the_two_pods_of_a_service_never_leave_it_without_endpoints(fleet):
    apps = ["a", "b", "c", "d"]
    for app in apps:
        await spread_over(fleet, workloads.stateful_set(app), SOURCE, "gpu-1")
        await fleet.apply(workloads.service(app))
    await with_agents(fleet)

    both = [SOURCE, "gpu-1"]
    results = await asyncio.gather(*(drain(fleet, node, alongside=both) for node in both))

    assert [outcomes(result) for result in results] == [[("finished", "connections", 0)] * 4] * 2
    assert [await fleet.outages.seconds(app) for app in apps] == [0] * 4


async def test_a_pdb_that_demands_no_pod_does_not_keep_an_unready_one_for_ever(fleet):
    shared = {"labels": {"model": "m"}}
    await fleet.apply(workloads.stateful_set("llm", **shared), workloads.pdb("llm", maxUnavailable=1), on=SOURCE)
    await fleet.apply(workloads.stateful_set("other", **shared), workloads.service("m", {"model": "m"}), on="gpu-1")
    await busy(fleet, requests=0)

    [cutover] = (await drain(fleet))["cutovers"]

    assert (cutover["outcome"], "needed it Ready again" in cutover["note"]) == ("not-observed", True)


@pytest.mark.parametrize(
    ("api_version", "spec"),
    [
        (
            "inference.networking.k8s.io/v1",
            {"selector": {"matchLabels": {"app": "llm"}}, "targetPorts": [{"number": 80}]},
        ),
        ("inference.networking.x-k8s.io/v1alpha2", {"selector": {"app": "llm"}, "targetPortNumber": 80}),
    ],
)
async def test_a_pod_of_an_inference_pool_is_cut_over(fleet, api_version, spec):
    await install_crd(fleet.kube, "InferencePool", api_version, "inferencepools")
    await fleet.create({"apiVersion": api_version, "kind": "InferencePool", "metadata": {"name": "llm"}, "spec": spec})
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    pod = await busy(fleet)

    draining = await start_drain(fleet)
    await until_out(fleet, pod)
    await finish(fleet, pod)

    result = await draining.result()
    assert (result["moved"][0]["cutover"]["services"], outcomes(result)[0][0]) == (["InferencePool llm"], "finished")


async def test_a_leader_worker_sets_group_stops_only_after_its_leader_has_finished_its_requests(fleet):
    async with running_controllers(fleet):
        await fleet.fill("gpu-1", leave=4)
        await start_job_on(fleet, [SOURCE], leader_stateful_set("serve", 2, 2, gpus=2), app="serve", pods=4)
        first_two = [pod for pod in await fleet.pods("serve") if pod.name in ("serve-0", "serve-1")]
        for pod in first_two:
            await fleet.patch(
                pod, {"metadata": {"labels": {"role": "leader"}, "annotations": {lab_marks.REQUESTS: "1"}}}
            )
        await fleet.apply(workloads.service("serve", {"role": "leader"}), workloads.pdb("serve", minAvailable=2))
        await with_agents(fleet)

        draining = await start_drain(fleet)
        pods = await fleet.until_pods("serve", lambda pods: any(map(is_out_of_traffic, pods)))
        [leader] = filter(is_out_of_traffic, pods)
        await draining.until_waiting(f"{leader.name} is out of traffic")
        assert evictions(fleet) == []
        await finish(fleet, leader)
        await fleet.until_gone(leader)
        successor = await fleet.until(lambda: fleet.get(leader))
        await fleet.patch(successor, {"metadata": {"labels": {"role": "leader"}}})
        [other] = [pod for pod in first_two if pod.uid != leader.uid]
        await until_out(fleet, other)
        await finish(fleet, other)

        assert outcomes(await draining.result()) == [("finished", "connections", 0)] * 2
        assert {pod.labels[LWS + "group-index"] for pod in await fleet.pods("serve") if pod.ready} == {"0", "1"}


async def test_the_deadline_of_a_cloud_notice_ends_the_wait(fleet):
    await enable_automation(fleet)
    options = {"pod_spec": {"terminationGracePeriodSeconds": 2}, "annotations": {marks.CUTOVER_WAIT: "5m"}}
    await fleet.apply(*model_server(**options), on=SOURCE)

    deadline = time.time() + 15
    await send_alerts(fleet, notice(SOURCE, 15))
    result = await (await until_started(fleet, f"notice-{SOURCE}")).result()

    [eviction] = evictions(fleet)
    assert deadline - 7 < eviction.done_at < deadline - 2
    assert "the cloud's deadline came first" in result["cutovers"][0]["note"]


async def test_the_checker_sees_a_serving_pod_stopped_and_a_false_report(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    pod = await busy(fleet)
    draining = await start_drain(fleet)
    out = await until_unlisted(fleet, pod)
    fleet.expect_violation("I10", "I13")

    lie = json.loads(out.annotations[marks.OUT_OF_TRAFFIC]) | {"result": {"pod": pod.name, "outcome": "finished"}}
    meta = {"uid": objects.uid(pod), "annotations": {marks.OUT_OF_TRAFFIC: json.dumps(lie)}}
    await (await fleet.client_as_drover()).patch(await fleet.path(pod), {"metadata": meta})

    await draining.result()
