"""A Deployment's replacement serves before its old pod stops."""

import asyncio
import json
from datetime import datetime
from functools import partial

import pytest

from drover.lab import lab_marks
from drover.lab.kube.objects import ZONE, condition
from drover.lab.manifests import nodes, workloads
from drover.model.common import marks
from tests.support.operations import (
    SOURCE,
    anti_affinity,
    assert_untouched,
    blockers,
    drain,
    evictions,
    failed_drain,
    hold_new_pods,
    methods,
    model_server,
    plan,
    quota,
    spread_over,
    start_drain,
    warnings,
    zone_spread,
)
from tests.support.sweeps import sample


async def test_one_replica_under_a_pdb_moves_with_no_outage_and_no_edit(fleet):
    deployment, _, budget = await fleet.apply(*model_server(), on=SOURCE)

    result = await drain(fleet)

    new = await fleet.pod("llm")
    assert new.ready
    assert [(move["method"], move["destination"]) for move in result["moved"]] == [("label", new.node)]
    assert new.node != SOURCE
    assert await fleet.outages.seconds("llm") == 0
    for item in (deployment, budget):
        assert (await fleet.get(item))["metadata"]["generation"] == 1
    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds, node.condition("Drained"), node.condition("DrainInProgress")) == (
        True,
        ["drain"],
        "True",
        "False",
    )


LIMITS = [
    *({"minAvailable": pods} for pods in (1, "50%", "100%")),
    *({"maxUnavailable": pods} for pods in (0, 1, "25%")),
]


@pytest.mark.sweep
@pytest.mark.parametrize("limit", sample(LIMITS, {"minAvailable": "100%"}, {"maxUnavailable": 1}), ids=str)
async def test_however_permissive_its_pdb_a_pod_stays_until_its_replacement_is_available(fleet, limit):
    await spread_over(fleet, workloads.deployment("llm"), SOURCE, "gpu-1", "gpu-2")
    await fleet.apply(workloads.pdb("llm", **limit))
    let_go = await hold_new_pods(fleet)

    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    [old] = await fleet.pods("llm", on=SOURCE)
    assert (old.ready, old.detached) == (True, True)
    assert (await fleet.node(SOURCE)).condition("DrainInProgress") == "True"
    await let_go()
    await draining.result()
    assert [pod.ready for pod in await fleet.pods("llm")] == [True] * 3


async def test_two_pods_move_at_once_and_one_replacement_frees_only_one(fleet):
    await fleet.apply(workloads.deployment("llm", 2), on=SOURCE)
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    pods = await fleet.until_pods("llm", lambda pods: sum(bool(pod.node) for pod in pods) == 4)
    slow = next(pod for pod in pods if pod.node != SOURCE)
    await fleet.annotate(slow, lab_marks.NEVER_READY)

    await let_go()
    await draining.until(lambda status: "1 done" in status["step"])

    assert [pod.ready for pod in await fleet.pods("llm", on=SOURCE)] == [True]
    await fleet.annotate(slow, lab_marks.NEVER_READY, None)
    await draining.result()


async def test_min_ready_seconds_are_waited_out(fleet):
    await fleet.apply(*model_server(spec={"minReadySeconds": 2}), on=SOURCE)

    await drain(fleet)

    ready = datetime.fromisoformat(condition(await fleet.pod("llm"), "Ready")["lastTransitionTime"])
    drained = datetime.fromisoformat((await fleet.node(SOURCE)).history[-1]["at"])
    assert (drained - ready).total_seconds() >= 2


async def test_an_undo_deletes_a_replacement_that_is_not_ready(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    await draining.cancel()

    await fleet.until_pods("llm", lambda pods: [pod.uid for pod in pods] == [old.uid])
    await assert_untouched(fleet, old)
    assert await fleet.outages.seconds("llm") == 0


async def test_an_undo_deletes_a_ready_replacement_and_no_healthy_sibling(fleet):
    # Two siblings share a node, which makes them the ReplicaSet's own first choice.
    await spread_over(fleet, workloads.deployment("llm"), SOURCE, "gpu-1", "gpu-1")
    await fleet.fill("gpu-1")
    before = {pod.uid for pod in await fleet.pods("llm")}
    await fleet.deny_evictions("not now")
    draining = await start_drain(fleet)
    await draining.until_waiting("not now")

    await draining.cancel()

    pods = await fleet.until_pods("llm", lambda pods: len(pods) == 3)
    assert {pod.uid for pod in pods} == before
    assert not any(marks.DELETION_COST in pod.annotations for pod in pods)


async def test_a_rollout_during_the_move_is_counted_over_all_replica_sets(fleet):
    deployment, *_ = await fleet.apply(*model_server(), on=SOURCE)
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    await fleet.patch(deployment, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    await fleet.until_pods("llm", lambda pods: any("version" in pod.labels and pod.node for pod in pods))
    await let_go()
    await draining.result()

    await fleet.until_pods("llm", lambda pods: [pod.labels.get("version") for pod in pods] == ["2"])
    assert await fleet.outages.seconds("llm") == 0


async def test_an_undo_keeps_a_pod_that_a_rollout_would_delete_until_it_can_be_spared(fleet):
    strategy = {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}
    deployment, *_ = await fleet.apply(*model_server(spec=strategy), on=SOURCE)
    old = await fleet.pod("llm")
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")
    await fleet.patch(deployment, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    await fleet.until_pods("llm", lambda pods: sorted(pod.labels.get("version", "1") for pod in pods) == ["1", "2"])

    await draining.cancel()

    assert (await fleet.get(old)).ready
    await let_go()
    await fleet.until_gone(old)
    assert await fleet.outages.seconds("llm") == 0


@pytest.mark.parametrize("replicas", [0, 5])
async def test_the_drain_follows_whoever_changes_replicas(fleet, replicas):
    deployment, *_ = await fleet.apply(*model_server(), on=SOURCE)
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    await fleet.patch(deployment, {"spec": {"replicas": replicas}})
    await let_go()
    await draining.result()

    pods = await fleet.until_pods("llm", lambda pods: len(pods) == replicas)
    assert (await fleet.get(deployment))["spec"]["replicas"] == replicas
    assert all(pod.node != SOURCE and not pod.detached for pod in pods)


async def test_a_deployment_deleted_during_the_move_takes_its_old_pod_with_it(fleet):
    deployment, *_ = await fleet.apply(*model_server(), on=SOURCE)
    await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    await fleet.delete(deployment)

    await draining.result()
    await fleet.until_pods("llm", lambda pods: not pods)


@pytest.mark.parametrize("kind", ["Service", "PodDisruptionBudget"])
async def test_no_label_comes_off_that_a_service_or_pdb_selects(fleet, kind):
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    selector = (await fleet.pod("llm")).labels
    budget = workloads.pdb("llm", maxUnavailable=1, selector={"matchLabels": selector})
    await fleet.apply(workloads.service("llm", selector) if kind == "Service" else budget)

    [move] = (await drain(fleet))["moved"]

    assert (move["method"], move["why"]) == ("placeholder", f"{kind} llm selects pod-template-hash")


async def test_a_full_quota_is_found_when_planning(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    await fleet.apply(quota(gpus=1))

    assert "exceeded quota: gpus" in (await blockers(fleet))["QuotaExceeded"]


async def test_a_quota_that_allows_one_more_pod_moves_the_pods_one_at_a_time(fleet):
    await fleet.apply(*model_server("a"), *model_server("b"), *model_server("c"), on=SOURCE)
    await fleet.apply(quota(gpus=4))

    assert methods((await drain(fleet))["moved"]) == dict.fromkeys("abc", "label")
    assert [await fleet.outages.seconds(name) for name in "abc"] == [0, 0, 0]


async def test_a_replacement_that_cannot_be_created_is_undone_at_once(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    detaching = proxy.hold("PATCH .*/pods/")
    draining = await start_drain(fleet)
    await detaching.reached()

    await fleet.apply(quota(gpus=1))
    probe = partial(
        fleet.kubectl, "create", "--dry-run=server", "-f", "-", stdin=json.dumps(workloads.pod("probe")), status=None
    )
    await fleet.until(probe, lambda ran: "exceeded quota" in ran.stderr)
    detaching.release()

    assert "exceeded quota" in (await draining.failure("QuotaExceeded"))["cause"]
    await assert_untouched(fleet, old)


async def test_a_crash_looping_replacement_leaves_the_old_pod_serving(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    await hold_new_pods(fleet, lab_marks.CRASH_LOOP)

    failure = await failed_drain(fleet, "ReplacementFailed", timeout="4s")

    assert "CrashLoopBackOff" in failure["cause"]
    await assert_untouched(fleet, old)
    assert await fleet.outages.seconds("llm") == 0


async def test_zone_anti_affinity_takes_the_placeholder_method(fleet):
    await spread_over(fleet, workloads.deployment("llm", pod_spec=anti_affinity("llm", ZONE)), SOURCE, "gpu-1")

    [move] = (await drain(fleet))["moved"]

    assert (move["method"], move["destination"]) == ("placeholder", "gpu-2")


@pytest.mark.parametrize(
    ("keys", "method"), [({}, "placeholder"), ({"matchLabelKeys": [marks.TEMPLATE_HASH]}, "label")]
)
async def test_under_zone_spread_the_old_pod_counts_unless_the_hash_is_matched(fleet, keys, method):
    await fleet.apply(workloads.deployment("llm", pod_spec=zone_spread("llm", **keys)), on=SOURCE)
    await fleet.fill("gpu-1", "gpu-3")

    [move] = (await drain(fleet))["moved"]

    assert (move["method"], move["destination"]) == (method, "gpu-2")


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        ({}, True),
        ({"matchLabelKeys": [marks.TEMPLATE_HASH]}, False),
        ({"matchLabelKeys": [marks.TEMPLATE_HASH], "nodeTaintsPolicy": "Honor"}, True),
    ],
)
async def test_a_cordoned_zone_counts_for_spread_unless_taints_are_honoured(fleet, options, moves):
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await spread_over(fleet, workloads.deployment("llm", pod_spec=zone_spread("llm", **options)), SOURCE, "gpu-1")

    if moves:
        await drain(fleet)
        assert [pod.node for pod in await fleet.pods("llm")] == ["gpu-1", "gpu-1"]
    else:
        assert "spread over" in (await blockers(fleet))["NoRoom"]


async def _prefers_source(fleet, tolerations):
    term = {"matchExpressions": [{"key": marks.HOSTNAME, "operator": "In", "values": [SOURCE]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    await fleet.apply(*model_server(pod_spec={"tolerations": tolerations, "affinity": {"nodeAffinity": preferred}}))
    pod = await fleet.pod("llm")
    assert pod.node == SOURCE
    return pod


async def test_a_replacement_that_tolerates_the_cordon_is_kept_off_by_the_drain_taint(fleet):
    await _prefers_source(fleet, [{"key": marks.CORDON_TAINT, "operator": "Exists"}])

    await drain(fleet)

    assert (await fleet.pod("llm")).node != SOURCE


async def test_a_pod_that_keeps_returning_is_reported_and_not_evicted_in_a_loop(fleet):
    old = await _prefers_source(fleet, [{"operator": "Exists"}])
    assert "may come back" in warnings(await plan(fleet))

    assert "keeps putting its pods back" in (await failed_drain(fleet, "PodReturned"))["cause"]
    await assert_untouched(fleet, old)

    await fleet.delete(workloads.pdb("llm"))
    await fleet.until_pods("llm", lambda pods: len(pods) == 1)
    await failed_drain(fleet, "PodReturned", policy="evict")
    assert len(evictions(fleet)) == 1


async def _slow_to_return(fleet):
    """Create a pod whose replacement reaches the scheduler only once the test removes its scheduling gate."""
    await fleet.keep_nodes(SOURCE)
    tolerant, on_delete = {"tolerations": [{"operator": "Exists"}]}, {"updateStrategy": {"type": "OnDelete"}}
    await fleet.apply(owner := workloads.stateful_set("db", spec=on_delete, pod_spec=tolerant))
    gated = {"spec": {"template": {"spec": {"schedulingGates": [{"name": "example.com/late"}]}}}}
    await fleet.patch(owner, gated)


async def test_an_eviction_notices_a_replacement_that_comes_back_after_the_node_is_drained(fleet):
    await _slow_to_return(fleet)
    draining = await start_drain(fleet, policy="evict")
    await draining.until_waiting("may come back")

    (successor,) = await fleet.until_pods("db", lambda pods: pods and not pods[0].node)
    await fleet.patch(successor, {"spec": {"schedulingGates": None}})

    await draining.failure("PodReturned")
    assert len(evictions(fleet)) == 1


async def test_a_replacement_that_gets_no_node_does_not_fail_an_eviction(fleet):
    await _slow_to_return(fleet)

    await drain(fleet, policy="evict", timeout="8s")

    assert await fleet.pods(on=SOURCE) == []


async def test_a_move_is_undone_if_a_pending_pod_takes_the_capacity_of_its_replacement(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy, give_up_after="1s")
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(*model_server(gpus=8), on=SOURCE)
    old = await fleet.pod("llm")
    detaching = proxy.hold("PATCH .*/pods/")
    draining = await start_drain(fleet)
    await detaching.reached()

    await fleet.apply(workloads.pod("rival", gpus=8))
    detaching.release()

    assert "Insufficient nvidia.com/gpu" in (await draining.failure("NoRoom"))["cause"]
    await assert_untouched(fleet, old)


async def test_a_small_replacement_does_not_take_the_only_node_that_fits_a_large_one(fleet):
    await fleet.replace_node(SOURCE, gpus=12)
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.add_nodes(nodes.node("gpu-2", gpus=4, capacity={"cpu": "2"}))  # the scheduler prefers gpu-1
    small, large = model_server("a-small", gpus=4, requests={"cpu": "1"}), model_server("large", gpus=8)
    await fleet.apply(*small, *large, on=SOURCE)

    result = await drain(fleet)

    assert [move["destination"] for move in result["moved"]] == ["gpu-2", "gpu-1"]


async def test_two_drains_that_share_a_deployment_keep_its_replica_count(fleet):
    await fleet.start_worker()
    await fleet.start_worker()
    await spread_over(fleet, workloads.deployment("llm"), SOURCE, "gpu-1")
    let_go = await hold_new_pods(fleet)
    drains = [await start_drain(fleet, node, alongside=[SOURCE, "gpu-1"]) for node in (SOURCE, "gpu-1")]

    def replacements(pods):
        return [pod for pod in pods if pod.node in ("gpu-2", "gpu-3")]

    slow, _ = replacements(await fleet.until_pods("llm", lambda pods: len(replacements(pods)) == 2))
    await fleet.annotate(slow, lab_marks.NEVER_READY)
    await let_go()

    results = [asyncio.ensure_future(operation.result()) for operation in drains]
    await asyncio.wait(results, return_when=asyncio.FIRST_COMPLETED)
    assert sum(pod.ready for pod in await fleet.pods("llm")) == 2
    await fleet.annotate(slow, lab_marks.NEVER_READY, None)
    await asyncio.gather(*results)
