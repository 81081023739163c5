"""Tests each answer that the Eviction API can give, and when a pod counts as gone."""

from datetime import datetime

import pytest

from drover.lab import lab_marks
from drover.lab.manifests import volumes, workloads
from tests.support.operations import (
    SOURCE,
    blockers,
    drain,
    evictions,
    failed_drain,
    methods,
    model_server,
    plan,
    start_drain,
    warnings,
)

EVICTION = "POST .*/eviction"


def deletions(fleet):
    return [
        write.name for write in fleet.writes("pods") if write.verb == "delete" and write.namespace == fleet.namespace
    ]


async def test_the_evict_policy_ends_every_pod_but_those_that_stay(fleet):
    mirror = workloads.pod(
        "static", gpus=0, annotations={"kubernetes.io/config.mirror": "x"}, pod_spec={"nodeName": SOURCE}
    )
    done = workloads.pod("done", annotations={lab_marks.FINISH_SECONDS: "0"}, pod_spec={"restartPolicy": "Never"})
    pinned = workloads.deployment("pinned", annotations={"karpenter.sh/do-not-disrupt": "true"})
    await fleet.apply(workloads.daemon_set("plugin"))
    await fleet.apply(
        mirror, done, pinned, workloads.pod("bare"), workloads.job("train", {"backoffLimit": 0}), on=SOURCE
    )
    await fleet.until_pods("done", lambda pods: pods[0].phase == "Succeeded")
    assert "its eviction fails Job" in warnings(await plan(fleet, policy="evict"))

    result = await drain(fleet, policy="evict")

    assert methods(result["moved"]) == dict.fromkeys(["bare", "pinned", "train"], "evict")
    assert sorted(pod.labels["app"] for pod in await fleet.pods(on=SOURCE) if not pod.terminating) == [
        "done",
        "plugin",
        "static",
    ]
    assert (len(evictions(fleet)), deletions(fleet)) == (3, [])


async def test_two_pdbs_on_one_pod_are_both_named(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    await fleet.apply(workloads.pdb("second", "llm", maxUnavailable=1))

    assert f"{fleet.namespace}/llm and {fleet.namespace}/second" in (await blockers(fleet))["BudgetsOverlap"]


async def test_a_second_pdb_that_appears_during_the_drain_is_final(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    webhook = await fleet.deny_evictions("not yet")
    draining = await start_drain(fleet)
    await draining.until_waiting("not yet")

    await fleet.apply(workloads.pdb("second", "llm", maxUnavailable=1))
    webhook.allow()

    assert "/second" in (await draining.failure("BudgetsOverlap"))["cause"]


async def test_other_server_errors_are_retried_and_a_missing_permission_is_final(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.apply(workloads.pod("first"), on=SOURCE)
    await fleet.apply(workloads.pod("second"), on="gpu-1")
    hiccup = proxy.answer(EVICTION, 500, "etcdserver: leader changed")

    await drain(fleet, policy="evict")
    assert hiccup.was_reached

    message = 'pods "second" is forbidden: User "drover" cannot create resource "pods/eviction" in API group ""'
    denial = proxy.answer(EVICTION, 403, message, times=None)
    assert "pods/eviction" in (await failed_drain(fleet, "Forbidden", "gpu-1", policy="evict"))["cause"]
    assert (len(denial.caught), deletions(fleet)) == (2, [])  # the second time, of a server known to have started
    assert not (await fleet.node("gpu-1")).cordoned


@pytest.mark.parametrize("policy", ["graceful", "evict"])
async def test_a_pdb_blocked_by_crash_looping_pods_is_retried_until_the_deadline_and_then_named(fleet, policy):
    await fleet.apply(*model_server(annotations={lab_marks.CRASH_LOOP: "true"}), on=SOURCE, ready=False)
    await fleet.until_pods("llm", lambda pods: pods[0].phase == "Running")

    failure = await failed_drain(fleet, "BudgetRefused", policy=policy, timeout="4s")

    assert f"PodDisruptionBudget {fleet.namespace}/llm refuses to let {fleet.namespace}/llm-" in failure["cause"]
    assert "unhealthyPodEvictionPolicy: AlwaysAllow" in failure["way_out"]
    assert deletions(fleet) == []


@pytest.mark.parametrize("policy", ["graceful", "evict"])
async def test_pdb_override_deletes_only_at_the_deadline_and_is_recorded(fleet, policy):
    await fleet.apply(workloads.stateful_set("db"), workloads.pdb("db", minAvailable=1), on=SOURCE)

    draining = await start_drain(fleet, policy=policy, allow=["budget-override"], timeout="4s")
    await draining.until_waiting("refuses to let")
    await draining.result()

    assert deletions(fleet) == ["db-0"]
    started, override, _ = (await fleet.node(SOURCE)).history
    assert (override["action"], "db-0" in override["detail"]) == ("budget-override", True)
    assert (datetime.fromisoformat(override["at"]) - (await draining.handle.describe()).start_time).total_seconds() >= 3
    assert "allowing budget-override" in started["detail"]


async def test_pods_of_a_terminating_namespace_are_waited_for(fleet):
    [pod] = await fleet.apply(workloads.pod("last", annotations={lab_marks.STOP_SECONDS: "25"}), on=SOURCE)
    webhook = await fleet.deny_evictions("not yet")
    draining = await start_drain(fleet, policy="evict")
    await draining.until_waiting("not yet")

    await fleet.kube.request("DELETE", f"/api/v1/namespaces/{fleet.namespace}")
    webhook.allow()
    await draining.until_waiting("removed with its namespace")
    await fleet.annotate(pod, lab_marks.STOP_SECONDS, None)

    await draining.result()
    assert (evictions(fleet), deletions(fleet)) == ([], [])


@pytest.mark.parametrize("budgeted", [False, True], ids=["conflict", "budget-asked-first"])
async def test_a_new_pod_with_the_name_of_the_listed_pod_is_not_evicted(fleet, budgeted):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.apply(workloads.stateful_set("db"), on=SOURCE)
    old = await fleet.pod("db")
    evicting = proxy.hold(EVICTION)
    draining = await start_drain(fleet, policy="evict")
    request = await evicting.reached()

    await fleet.delete(old)
    [new] = await fleet.until_pods("db", lambda pods: [pod.ready and pod.uid != old.uid for pod in pods] == [True])
    await fleet.apply(*[workloads.pdb("db", minAvailable=1)] * budgeted)
    evicting.release()

    await draining.result()
    assert request.status == (429 if budgeted else 409)
    assert ((await fleet.pod("db")).uid, (await fleet.pod("db")).ready) == (new.uid, True)


async def test_an_evicted_pod_is_gone_only_once_it_has_stopped_and_its_volume_is_detached(fleet):
    volume, claim = volumes.disk("data", annotations={lab_marks.HOLD_DETACH: "true"})
    slow = workloads.pod(
        "slow",
        claims=["data"],
        annotations={lab_marks.STOP_SECONDS: "600"},
        pod_spec={"terminationGracePeriodSeconds": 600},
    )
    await fleet.apply(volume, claim, slow, on=SOURCE)

    assert "slow is stopping" in (await failed_drain(fleet, "DrainTimedOut", policy="evict", timeout="4s"))["cause"]
    assert (await fleet.get(slow))["metadata"]["deletionGracePeriodSeconds"] == 600
    assert (await fleet.node(SOURCE)).condition("Drained") == "False"

    draining = await start_drain(fleet, policy="evict")
    await fleet.annotate(slow, lab_marks.STOP_SECONDS, None)
    await draining.until_waiting("volume data is detaching")
    assert (await fleet.node(SOURCE)).condition("Drained") == "False"
    await fleet.annotate(volume, lab_marks.HOLD_DETACH, None)
    await draining.result()
    assert (await fleet.node(SOURCE)).condition("Drained") == "True"


async def test_a_webhooks_refusal_is_shown_and_retried_until_its_operator_has_moved_the_pod(fleet):
    [pod] = await fleet.apply(workloads.pod("db"), on=SOURCE)
    webhook = await fleet.deny_evictions("switching over the primary")
    assert "switching over" in (await failed_drain(fleet, "EvictionDenied", policy="evict", timeout="4s"))["cause"]

    draining = await start_drain(fleet, policy="evict")
    await draining.until_waiting("switching over the primary")
    asked = len(webhook.denied)
    await fleet.until(lambda: len(webhook.denied) > asked)
    await fleet.delete(pod)

    await draining.result()
