"""Tests that a pod that cannot run twice stops only once capacity is reserved, and that its replacement gets it."""

import asyncio

import pytest

from drover.lab import lab_marks
from drover.lab.kube.objects import ZONE
from drover.lab.manifests import volumes, workloads
from drover.lab.manifests.nodes import ZONES
from drover.model.common import marks
from tests.support.operations import (
    SOURCE,
    anti_affinity,
    assert_untouched,
    blockers,
    drain,
    evictions,
    methods,
    model_server,
    plan,
    quota,
    spread_over,
    start_drain,
    warnings,
    zone_spread,
)

RECREATE = {"strategy": {"type": "Recreate"}}
NO_SURGE = {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}
FIRST_BACKOFF = 1.2  # seconds; the scheduler shows no sign of its end
STOPS_SLOWLY = {lab_marks.STOP_SECONDS: "25"}


async def reserved_but_not_stopped(fleet, **fields):
    """Return a drain whose placeholder is bound, and the webhook that blocks its eviction."""
    webhook = await fleet.deny_evictions("not yet")
    draining = await start_drain(fleet, **fields)
    await draining.until_waiting("not yet")
    return draining, webhook


async def add_backlog(fleet, **options):
    pods = [workloads.pod(f"waiting-{number}", labels={"app": "waiting"}, **options) for number in range(3)]
    await fleet.apply(*pods, ready=False)
    await fleet.until_pods("waiting", lambda found: all(pod.condition("PodScheduled") == "False" for pod in found))


async def test_every_kind_that_cannot_run_twice_moves_by_placeholder(fleet):
    await fleet.apply(
        workloads.stateful_set("db"),
        workloads.deployment("recreate", spec=RECREATE),
        workloads.deployment("no-surge", spec=NO_SURGE),
        *volumes.disk("data"),
        workloads.deployment("rwo", claims=["data"]),
        workloads.job("train"),
        on=SOURCE,
    )
    names = ["db", "recreate", "no-surge", "rwo", "train"]
    assert "the two can overlap" in warnings(await plan(fleet))

    result = await drain(fleet)

    assert methods(result["moved"]) == dict.fromkeys(names, "placeholder")
    pods = await fleet.pods()
    assert sorted(pod.labels["app"] for pod in pods if pod.ready and pod.node != SOURCE) == sorted(names)


async def test_a_placeholder_joins_no_service_spends_no_quota_and_passes_restricted_pod_security(fleet):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    ours = "/api/v1/namespaces/gpu-drover"
    await fleet.apply(
        workloads.stateful_set("db", gpus=2, requests={"cpu": "1500m"}), workloads.service("db"), on=SOURCE
    )
    await fleet.apply(quota(gpus=2))
    await fleet.kube.patch(ours, restricted)
    try:
        draining, webhook = await reserved_but_not_stopped(fleet)
    finally:
        await fleet.kube.patch(ours, {"metadata": {"labels": dict.fromkeys(restricted["metadata"]["labels"])}})

    [placeholder] = await fleet.placeholders()
    assert placeholder.node not in (None, "", SOURCE)
    assert "app" not in placeholder.labels
    assert placeholder["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1500m", "nvidia.com/gpu": "2"}
    assert placeholder["spec"]["preemptionPolicy"] == "Never"
    webhook.allow()
    await draining.result()


@pytest.mark.parametrize("rule", ["anti-affinity", "spread", "volume"])
async def test_capacity_is_reserved_only_where_the_replacement_may_go(fleet, rule):
    # gpu-1 is the tightest fit, and in the wrong zone.
    options = {
        "anti-affinity": {"pod_spec": anti_affinity("db", ZONE)},
        "spread": {"pod_spec": zone_spread("db")},
        "volume": {"claims": ["data"]},
    }[rule]
    await fleet.apply(*volumes.disk("data", zone=ZONES[0]))
    await spread_over(fleet, workloads.stateful_set("db", **options), SOURCE, *["gpu-1"] * (rule != "volume"))
    await fleet.fill("gpu-1", leave=1)

    draining, webhook = await reserved_but_not_stopped(fleet)

    assert [pod.node for pod in await fleet.placeholders()] == ["gpu-2"]
    webhook.allow()
    assert (await draining.result())["moved"][0]["destination"] == "gpu-2"


@pytest.mark.parametrize(
    "workload",
    [
        workloads.stateful_set("work", gpus=8),
        workloads.job("work", gpus=8),
        workloads.deployment("work", spec=RECREATE, gpus=8),
    ],
    ids=lambda workload: workload["kind"],
)
async def test_the_capacity_goes_to_the_replacement_and_not_to_a_backlog_of_waiting_pods(fleet, workload):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.priority_class("first-in-line", 1000, preemptionPolicy="Never"), workload, on=SOURCE)
    releasing = proxy.hold("DELETE .*/gpu-drover/pods/")
    draining = await start_drain(fleet)
    await releasing.reached()

    # The backlog at its worst: ahead by priority, and with the scheduler no longer backing off from it.
    await add_backlog(fleet, gpus=8, pod_spec={"priorityClassName": "first-in-line", "preemptionPolicy": "Never"})
    await asyncio.sleep(FIRST_BACKOFF)
    releasing.release()
    await draining.result()

    successor = await fleet.pod("work")
    assert (successor.node, successor.ready) == ("gpu-1", True)
    assert not any(pod.node for pod in await fleet.pods("waiting"))
    assert (await fleet.node("gpu-1")).taints == []


async def test_a_waiting_pod_of_higher_priority_does_not_preempt_the_placeholder(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.priority_class("urgent", 1000), workloads.stateful_set("db", gpus=8), on=SOURCE)
    draining, webhook = await reserved_but_not_stopped(fleet)
    [placeholder] = await fleet.placeholders()
    [urgent] = await fleet.apply(workloads.pod("urgent", gpus=8, pod_spec={"priorityClassName": "urgent"}), ready=False)
    await fleet.until(lambda: fleet.get(urgent), lambda pod: pod.condition("PodScheduled") == "False")
    assert [pod.uid for pod in await fleet.placeholders()] == [placeholder.uid]
    await fleet.delete(urgent)

    webhook.allow()
    await draining.result()

    assert (await fleet.pod("db")).node == "gpu-1"


async def test_a_hand_over_only_adds_a_taint_and_a_toleration_and_deletes_the_placeholder(fleet):
    """Binding by hand skips the scheduler's checks, and nominating or gating a pod does not reserve capacity."""
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.stateful_set("db", gpus=8), on=SOURCE)

    await drain(fleet)

    steps = [f"{write.verb} {write.resource} {write.subresource}".strip() for write in fleet.writes()]
    after_eviction = steps[steps.index("create pods eviction") + 1 :]
    assert after_eviction[:3] == ["patch nodes", "patch pods", "delete pods"]
    assert {write.subresource for write in fleet.writes("pods")} == {"", "eviction"}


async def test_a_replacement_that_outranks_a_running_pod_does_not_preempt_it(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await fleet.apply(workloads.priority_class("urgent", 1000))
    await fleet.apply(workloads.stateful_set("db", gpus=8, pod_spec={"priorityClassName": "urgent"}), on=SOURCE)
    [stranger] = await fleet.fill("gpu-2")

    await drain(fleet)

    assert (await fleet.get(stranger)).ready
    assert (await fleet.pod("db")).node == "gpu-1"


async def test_a_pod_that_is_refused_keeps_its_placeholder_even_if_it_would_be_released_first(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await fleet.apply(workloads.priority_class("urgent", 1000))
    await fleet.apply(workloads.stateful_set("db", gpus=8, pod_spec={"priorityClassName": "urgent"}), on=SOURCE)
    await fleet.fill("gpu-2")

    draining, webhook = await reserved_but_not_stopped(fleet)

    assert not [write for write in fleet.writes("pods") if write.verb == "delete"]
    webhook.allow()
    await draining.result()


@pytest.mark.parametrize("command", [["cordon"], ["drain", "--ignore-daemonsets"]], ids=["cordon", "drain"])
async def test_a_lost_placeholder_is_made_again_before_the_pod_stops(fleet, command):
    await fleet.apply(workloads.stateful_set("db"), on=SOURCE)
    draining, webhook = await reserved_but_not_stopped(fleet)
    [first] = await fleet.placeholders()

    await fleet.kubectl(*command, first.node)  # A drain would refuse a placeholder that had no controller.

    await fleet.until(fleet.placeholders, lambda now: [pod.node not in (first.node, None, "") for pod in now] == [True])
    webhook.allow()
    await draining.result()


async def test_an_undo_before_the_eviction_leaves_the_pod_and_no_placeholder(fleet):
    await fleet.apply(workloads.stateful_set("db"), on=SOURCE)
    old = await fleet.pod("db")
    draining, _ = await reserved_but_not_stopped(fleet)

    await draining.cancel()

    assert await fleet.placeholders() == []
    await assert_untouched(fleet, old)


async def test_a_cancel_after_the_eviction_still_hands_over_the_reserved_capacity(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.stateful_set("db", gpus=8), on=SOURCE)
    old = await fleet.pod("db")
    await fleet.annotate(old, lab_marks.STOP_SECONDS, 25)
    draining = await start_drain(fleet)
    await draining.until_waiting("is stopping")
    await add_backlog(fleet, gpus=8)

    await draining.handle.cancel()
    await draining.until(lambda status: status["step"] == "Undoing")
    await fleet.annotate(old, lab_marks.STOP_SECONDS, None)

    await draining.cancelled()
    assert (await fleet.pod("db")).node == "gpu-1"


@pytest.mark.parametrize(
    "manifest",
    [workloads.stateful_set("work"), workloads.deployment("work", spec=RECREATE)],
    ids=lambda each: each["kind"],
)
async def test_a_pdb_that_can_never_pass_without_a_second_copy_blocks_at_once(fleet, manifest):
    await fleet.apply(manifest, workloads.pdb("work", minAvailable=1), on=SOURCE)

    assert "--allow budget-override" in (await blockers(fleet))["BudgetNeverAllows"]


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        # Replaced at once, a pod could be back before the budget's controller had seen it go, and count as disrupted.
        (
            [
                workloads.stateful_set("db", 3, annotations={lab_marks.STOP_SECONDS: "1"}),
                workloads.pdb("db", maxUnavailable=1),
            ],
            "refuses to let",
        ),
        ([workloads.stateful_set("db", 2, {"podManagementPolicy": "OrderedReady"})], "StatefulSet"),
        ([workloads.deployment("db", 2, NO_SURGE)], "to be Ready"),
    ],
    ids=["budget", "ordered", "max-unavailable"],
)
async def test_pods_of_one_workload_stop_only_as_many_at_a_time_as_it_allows(fleet, manifests, words):
    await fleet.apply(*manifests, workloads.service("db"), on=SOURCE)
    for node in ("gpu-1", "gpu-2", "gpu-3"):
        await fleet.annotate(node, lab_marks.NEVER_READY)

    draining = await start_drain(fleet)
    await draining.until_waiting(words)
    await draining.until_waiting("is starting on")

    assert len(evictions(fleet)) == 1
    for node in ("gpu-1", "gpu-2", "gpu-3"):
        await fleet.annotate(node, lab_marks.NEVER_READY, None)
    await draining.result()
    assert await fleet.outages.seconds("db") == 0


async def test_pods_of_different_workloads_stop_together(fleet):
    await fleet.apply(*(workloads.stateful_set(name, annotations=STOPS_SLOWLY) for name in "abc"), on=SOURCE)

    draining = await start_drain(fleet)

    pods = await fleet.until_pods(None, lambda pods: [pod.terminating for pod in pods] == [True] * 3)
    for pod in pods:
        await fleet.annotate(pod, lab_marks.STOP_SECONDS, None)
    await draining.result()


async def test_two_drains_hand_over_reserved_capacity_on_one_node_at_once(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await fleet.apply(workloads.stateful_set("a", gpus=4), on=SOURCE)
    await fleet.apply(workloads.stateful_set("b", gpus=4), on="gpu-1")
    webhook = await fleet.deny_evictions("not yet")
    drains = [await start_drain(fleet, node, alongside=[SOURCE, "gpu-1"]) for node in (SOURCE, "gpu-1")]
    for operation in drains:
        await operation.until_waiting("not yet")
    await add_backlog(fleet, gpus=4)

    webhook.allow()
    await asyncio.gather(*(operation.result() for operation in drains))

    assert [(await fleet.pod(name)).node for name in "ab"] == ["gpu-2", "gpu-2"]
    assert not any(key.startswith(marks.FENCE_PREFIX) for key in (await fleet.node("gpu-2")).annotations)


async def test_two_drains_never_count_the_same_free_gpu(fleet):
    await fleet.start_worker()
    await fleet.start_worker()
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await fleet.apply(*model_server("a", gpus=8), on=SOURCE)
    await fleet.apply(*model_server("b", gpus=8), on="gpu-1")

    drains = await asyncio.gather(*(start_drain(fleet, node) for node in (SOURCE, "gpu-1")))
    outcomes = await asyncio.gather(*(operation.result() for operation in drains), return_exceptions=True)

    [(loser, node)] = [
        (operation, node)
        for operation, node, outcome in zip(drains, (SOURCE, "gpu-1"), outcomes, strict=True)
        if isinstance(outcome, Exception)
    ]
    assert [blocker["code"] for blocker in (await loser.failure("DrainBlocked"))["blockers"]] == ["NoRoom"]
    assert not [write for write in fleet.writes("nodes") if write.name == node]
