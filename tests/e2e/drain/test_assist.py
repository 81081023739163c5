"""Other tools' drains, through the real API server and its webhook. tests/unit/assist has each verdict."""

import asyncio
import json
from dataclasses import replace

import pytest

from drover.kube.cache import ClusterCache
from drover.kube.client import ApiError
from drover.kube.decode.pods import decode_pod
from drover.kube.pods import PodOperations
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.lab.owners.controller import path_of, request_eviction
from drover.lab.owners.drainers import CLUSTER_AUTOSCALER, KARPENTER, KURED
from drover.model.common import marks
from tests.support.alerts import alerts_seen_on, enable_automation, notice, send_alerts
from tests.support.jobs import add_spares, assert_job_unaffected, ever_bound, nodes_of, start_job_on
from tests.support.operations import (
    SOURCE,
    assert_untouched,
    assist_of,
    hold_new_pods,
    model_server,
    start_drain,
)

AUTOSCALER = replace(CLUSTER_AUTOSCALER, delay=0, first_retry=0.5, longest_retry=0.5)
EVICTION = {"apiVersion": "policy/v1", "kind": "Eviction"}


async def refusal_of(fleet, pod):
    with pytest.raises(ApiError) as raised:
        await request_eviction(fleet.kube, pod, by_uid=False, version="policy/v1")
    return raised.value


async def until_replacement(fleet, app="llm"):
    await fleet.until_pods(app, lambda pods: len(pods) == 2 and all(pod.node for pod in pods))


async def test_kubectl_drain_finishes_and_only_what_cannot_move_is_evicted(fleet):
    local = workloads.deployment("pinned", pod_spec={"nodeSelector": {marks.HOSTNAME: SOURCE}})
    await fleet.apply(*model_server(), workloads.stateful_set("db"), local, on=SOURCE)
    await fleet.assist_drains()

    await fleet.kubectl("drain", SOURCE, "--ignore-daemonsets")

    result = await assist_of(fleet).result()
    assert sorted(move["method"] for move in result["moved"]) == ["label", "placeholder"]
    assert any("pinned" in warning and "is left to its eviction" in warning for warning in result["warnings"])
    assert (await fleet.outages.seconds("llm"), result["cordoned"]) == (0, True)
    assert len(ever_bound(fleet, "db")) == 2  # kubectl's retry by name did not reach the new db-0
    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds, node.claim, marks.ASSIST in node.annotations) == (True, [], None, False)
    assert (node.history[-1]["action"], node.history[-1]["by"]) == ("assisted", "admin")
    nodes = (change.item for change in fleet.checker.changes if change.resource == "nodes")
    assert not any(marks.OUR_VETOES in item["metadata"].get("annotations", {}) for item in nodes)


async def test_kubectl_drain_can_be_run_again_while_the_pod_is_being_moved(fleet):
    await fleet.apply(workloads.deployment("llm"), workloads.pdb("llm", "llm", maxUnavailable=0), on=SOURCE)
    old = await fleet.pod("llm")
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)
    await fleet.cordon(SOURCE)
    await refusal_of(fleet, old)
    await until_replacement(fleet)

    await fleet.kubectl("drain", SOURCE, "--ignore-daemonsets", "--dry-run=client")

    await let_go()
    assert [move["uid"] for move in (await assist_of(fleet).result())["moved"]] == [old.uid]


@pytest.mark.parametrize("is_voluntary", [False, True], ids=["at once", "during a consolidation"])
async def test_karpenters_evictions_pass_when_a_spot_machine_is_interrupted(fleet, owners, is_voluntary):
    await owners.karpenter.add_node_pool("burst", 1)
    owners.karpenter.is_down = True
    [claim] = await owners.karpenter.claims("burst")
    await fleet.patch("burst-0", {"metadata": {"labels": {marks.KARPENTER_CAPACITY_TYPE: "spot"}}})
    await fleet.apply(workloads.deployment("llm"), on="burst-0")
    await fleet.assist_drains()
    await hold_new_pods(fleet)
    if is_voluntary:
        reason = {"type": "DisruptionReason", "status": "True", "reason": "Underutilized", "message": ""}
        conditions = [*claim["status"]["conditions"], reason | {"lastTransitionTime": objects.timestamp(0)}]
        await fleet.kube.patch(f"{path_of(claim)}/status", {"status": {"conditions": conditions}})
    await fleet.kube.delete(path_of(claim), uid=objects.uid(claim))

    draining = asyncio.create_task(replace(KARPENTER, longest_retry=0.2).drain(fleet.kube, "burst-0"))
    if is_voluntary:
        await until_replacement(fleet)
        assert not draining.done()
        about = {"kind": "Node", "name": "burst-0", "uid": (await fleet.node("burst-0")).uid}
        event = {"metadata": {"generateName": "burst-0."}, "involvedObject": about, "reason": "SpotInterrupted"}
        await fleet.kube.create("/api/v1/namespaces/default/events", event)

    assert (await draining).finished
    [seen] = alerts_seen_on(await fleet.node("burst-0"))
    assert ("SpotInterrupted" if is_voluntary else "may be draining") in seen["words"]


async def test_a_controller_that_tries_one_pod_after_another_gets_one_moved(fleet):
    await fleet.apply(*(workloads.deployment(name) for name in ("llm", "other")), on=SOURCE)
    llm, other = await fleet.pod("llm"), await fleet.pod("other")
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)
    descheduler = ("--as", "system:serviceaccount:kube-system:descheduler", "--as-group", "system:masters")

    for pod, words in ((llm, "gracefully"), (other, "another pod")):
        path, body = f"{await fleet.path(pod)}/eviction", json.dumps(EVICTION | {"metadata": {"name": pod.name}})
        refusal = await fleet.kubectl("create", "--raw", path, "-f", "-", *descheduler, stdin=body, status=1)
        assert words in refusal.stderr
    await until_replacement(fleet)
    await let_go()

    assert [move["uid"] for move in (await assist_of(fleet).result())["moved"]] == [llm.uid]
    await assert_untouched(fleet, other)


async def test_one_eviction_moves_one_pod_and_a_later_pod_joins_it_or_fails_alone(fleet):
    await fleet.start_worker(give_up_after="1s")
    await fleet.apply(*(workloads.deployment(name) for name in ("llm", "broken", "bystander")), on=SOURCE)
    llm, broken, bystander = [await fleet.pod(name) for name in ("llm", "broken", "bystander")]
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)

    refusal = await refusal_of(fleet, llm)
    assert (refusal.status, f"/workflows/{assist_of(fleet).handle.id}" in refusal.message) == (429, True)
    await until_replacement(fleet)
    evicting = asyncio.create_task(KURED.evict(fleet.kube, broken))
    await until_replacement(fleet, "broken")
    [new] = [pod for pod in await fleet.pods("broken") if pod.uid != broken.uid]
    await fleet.annotate(new, lab_marks.CRASH_LOOP)

    assert (await evicting).finished
    assert (await fleet.get(llm)).detached
    await let_go()
    assert [move["uid"] for move in (await assist_of(fleet).result())["moved"]] == [llm.uid]
    await assert_untouched(fleet, bystander)


async def test_a_move_is_undone_when_the_tool_gives_up_but_carried_through_the_second_time(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)

    async def begin_and_give_up():
        draining = asyncio.create_task(AUTOSCALER.drain(fleet.kube, SOURCE))
        await until_replacement(fleet)
        draining.cancel()
        await AUTOSCALER.reopen(fleet.kube, SOURCE)

    await begin_and_give_up()
    await assist_of(fleet).failure("Cancelled")
    await fleet.until_pods("llm", lambda pods: len(pods) == 1)
    await assert_untouched(fleet, old)

    await begin_and_give_up()
    await let_go()
    assert [move["uid"] for move in (await assist_of(fleet).result())["moved"]] == [old.uid]
    assert await fleet.outages.seconds("llm") == 0


async def test_a_pod_that_the_tool_evicts_while_no_worker_runs_is_not_reported_as_moved(fleet):
    proxy = await fleet.proxy()
    worker = await fleet.start_worker(proxy)
    await fleet.apply(*map(workloads.deployment, ("llm", "own")), workloads.service("llm"), on=SOURCE)
    llm, own = await fleet.pod("llm"), await fleet.pod("own")
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)
    await fleet.cordon(SOURCE)
    await asyncio.gather(refusal_of(fleet, llm), refusal_of(fleet, own))
    await asyncio.gather(until_replacement(fleet), until_replacement(fleet, "own"))
    evicted = proxy.hold(lambda request: f"{own.name}/eviction" in str(request), after=True)
    [slow] = [pod for pod in await fleet.pods("llm") if pod.uid != llm.uid]
    await fleet.annotate(slow, lab_marks.NEVER_READY)
    await let_go()
    await evicted.reached()

    await worker.kill()
    await fleet.kubectl("label", "node", SOURCE, f"{marks.ASSIST_DRAINS}=off")  # sooner than the lease runs out
    assert (await KURED.evict(fleet.kube, llm)).finished
    await fleet.annotate(slow, lab_marks.NEVER_READY, None)
    await fleet.start_worker()

    result = await assist_of(fleet).result()
    assert ([move["uid"] for move in result["moved"]], result["cutovers"]) == ([own.uid], [])
    assert [outage["workload"].endswith("own") for outage in result["outages"]] == [True]
    for text in (result["warnings"][-1], (await fleet.node(SOURCE)).history[-1]["detail"]):
        assert f"{llm.name} was not moved gracefully: the other tool evicted it" in text


async def test_a_pod_whose_replacement_comes_back_to_the_node_is_left_to_its_eviction(fleet):
    preferred = {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [SOURCE]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preferred]}}
    spec = {"tolerations": [{"operator": "Exists"}], "affinity": affinity}
    await fleet.apply(workloads.deployment("llm", pod_spec=spec), on=SOURCE)
    await fleet.assist_drains()
    await hold_new_pods(fleet)
    old = await fleet.pod("llm")

    assert (await KURED.evict(fleet.kube, old)).finished

    assert "keeps putting its pods back" in (await assist_of(fleet).result())["warnings"][-1]


async def test_the_assist_succeeds_if_the_tool_deletes_the_node_before_the_replacement_is_ready(fleet):
    await fleet.apply(workloads.stateful_set("db"), on=SOURCE)
    await fleet.assist_drains()
    await hold_new_pods(fleet)

    assert (await KARPENTER.drain(fleet.kube, SOURCE)).finished
    await fleet.delete(await fleet.node(SOURCE))

    assert [outage["ongoing"] for outage in (await assist_of(fleet).result())["outages"]] == [True]
    await fleet.until_pods("db", lambda pods: [bool(pod.node) for pod in pods] == [True])


async def test_an_eviction_waits_while_a_drain_of_drovers_own_moves_the_pod(fleet):
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    old = await fleet.pod("llm")
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await until_replacement(fleet)

    assert (await refusal_of(fleet, old)).status == 429
    await fleet.until(lambda: fleet.node(SOURCE), lambda node: marks.ASSIST in node.annotations)
    await let_go()

    assert [move["uid"] for move in (await draining.result())["moved"]] == [old.uid]
    assert (await assist_of(fleet).result())["moved"] == []


async def test_a_clouds_notice_takes_over_and_a_workers_own_eviction_passes_under_any_name(fleet):
    await enable_automation(fleet)
    await fleet.apply(*model_server(), workloads.deployment("own"), on=SOURCE)
    old, own = await fleet.pod("llm"), await fleet.pod("own")
    await fleet.assist_drains()
    let_go = await hold_new_pods(fleet)
    await PodOperations(ClusterCache(fleet.kube), "", "").evict(decode_pod(own))
    await refusal_of(fleet, old)
    await until_replacement(fleet)

    await send_alerts(fleet, notice(SOURCE, 120))
    await assist_of(fleet).failure("Cancelled")
    await let_go()

    await fleet.until_node(SOURCE, lambda node: "drained" in node.actions)
    assert await fleet.outages.seconds("llm") == 0


async def test_draining_several_nodes_of_a_job_in_turn_restarts_it_once(fleet):
    await fleet.start_worker(moves='{"join_window": "0s"}')
    job = await start_job_on(fleet, ["gpu-0", "gpu-1", "gpu-2", "gpu-3"], workloads.indexed_job("train", 4))
    await add_spares(fleet, 2)
    await fleet.assist_drains()

    await fleet.kubectl("drain", "gpu-0", "gpu-1", "--ignore-daemonsets")

    assert [move["method"] for move in (await assist_of(fleet).result())["moved"]] == ["job"]
    assert await nodes_of(fleet) == ["gpu-2", "gpu-3", "gpu-4", "gpu-5"]
    assert len(ever_bound(fleet)) == 8
    await assert_job_unaffected(fleet, job)
