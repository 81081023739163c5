"""Tests that a drain that is interrupted at any step finishes or is undone, and does nothing twice."""

import asyncio
import json
import os
import re
import signal
from itertools import dropwhile

import pytest

from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.cutover.results import UNREADY_REASON
from drover.temporal.liveness import IN_FLIGHT_GRACE
from tests.support.operations import SOURCE, drain, evictions, hold_new_pods, model_server, start_drain, start_recall
from tests.support.sweeps import WHOLE_SWEEP


def writing(pattern, *body):
    def match(request):
        return (
            request.is_write
            and bool(re.search(pattern, str(request)))
            and all(part in str(request.body) for part in body)
        )

    return match


# These are all the writes that a drain of `crowded_node` makes, in order.
STEPS = {
    "book the room": writing("configmaps", "operation"),
    "claim and cordon": writing("nodes/gpu-0$", "drain-started"),
    "publish DrainInProgress": writing("nodes/gpu-0/status", "MovingPods"),
    "take a slot": writing("configmaps", marks.BUDGET, "operation"),
    "reserve": writing("POST .*/gpu-drover/pods$"),
    "detach": writing("PATCH .*/pods/llm", marks.DETACHED, "template_hash"),
    "evict for a placeholder": writing("db-0/eviction"),
    "suspend": writing("jobs/train", "'suspend': True"),
    "resume": writing("jobs/train", "'suspend': False"),
    "fence": writing("nodes/gpu-1$", marks.FENCE_PREFIX, "workflow_id"),
    "let the successor through": writing("PATCH .*/pods/", "tolerations"),
    "release the placeholder": writing("DELETE .*/gpu-drover/pods/"),
    "unmark the successor": writing("PATCH .*/pods/", f"'{marks.HANDOVER}': None"),
    "lift the fence": lambda request: (
        writing("nodes/gpu-1$", marks.FENCE_PREFIX)(request)
        and None in request.body["metadata"]["annotations"].values()
    ),
    "announce the cutover": writing("pods/llm.*/status", "ready_since", "'status': {}"),
    "take out of traffic": writing("pods/llm.*/status", UNREADY_REASON),
    "end the cutover": writing("pods/llm.*/status", "not-observed"),
    "evict for a replacement": writing("llm.*/eviction"),
    "cancel the booking": writing("configmaps", "None"),
    "settle the hold": writing("nodes/gpu-0$", '"drained"'),
    "publish Drained": writing("nodes/gpu-0/status", "PodsGone"),
    "give the slot back": lambda request: writing(marks.BUDGET)(request) and "holders" not in str(request.body),
}
# In the sample, each write is followed by either a kill or a cancel.
KILLED_AFTER = list(STEPS) if WHOLE_SWEEP else list(STEPS)[1::2]
CANCELLED_AFTER = list(STEPS) if WHOLE_SWEEP else list(STEPS)[::2]


async def crowded_node(fleet):
    """Create one pod for each way of moving, and exactly enough free capacity for them on one other node."""
    await fleet.keep_nodes(SOURCE, "gpu-1")
    job = workloads.job("train", {"backoffLimit": 0}, gpus=2)
    await fleet.apply(*model_server(gpus=4), workloads.stateful_set("db", gpus=2), job, on=SOURCE)


async def stopped_at(fleet, step, start=start_drain, proxy=None, **fields):
    """Stop at the point where the server has applied the step but the worker has not had the reply."""
    proxy = proxy or await fleet.proxy()
    worker, _ = await asyncio.gather(fleet.start_worker(proxy), crowded_node(fleet))
    trap = proxy.hold(STEPS[step], after=True)
    operation = await start(fleet, **fields)
    await trap.reached()
    return operation, worker, trap


async def assert_all_work_runs(fleet, *, on=None):
    await fleet.until_pods(
        None,
        lambda pods: (
            sorted(pod.labels["app"] for pod in pods if pod.ready) == ["db", "llm", "train"] and len(pods) == 3
        ),
    )
    assert all(on in (None, pod.node) for pod in await fleet.pods())
    job = await fleet.get(workloads.job("train"))
    assert (job["spec"]["suspend"], job["status"].get("failed", 0)) == (False, 0)
    assert await fleet.outages.seconds("llm") == 0
    assert await fleet.checker.leftovers() == []


async def assert_done_once(fleet):
    await assert_all_work_runs(fleet, on="gpu-1")
    assert (len(evictions(fleet)), len(fleet.writes("jobs"))) == (2, 2)
    events = await fleet.kube.items(
        f"/api/v1/namespaces/{fleet.namespace}/events", fieldSelector="reason=SuccessfulCreate"
    )
    assert sum(event.get("count", 1) for event in events) <= 6  # each workload's first pod, and one more
    node = await fleet.node(SOURCE)
    assert (node.actions.count("drain-started"), node.actions.count("drained"), node.condition("Drained")) == (
        1,
        1,
        "True",
    )


async def test_the_interruption_points_cover_all_the_writes_of_a_drain(fleet):
    proxy = await fleet.proxy()
    await asyncio.gather(fleet.start_worker(proxy), crowded_node(fleet))
    before = len(proxy.writes)

    await drain(fleet)

    writes = [request for request in proxy.writes[before:] if not request.path.endswith("/events")]
    assert [str(request) for request in writes if not any(match(request) for match in STEPS.values())] == []


@pytest.mark.sweep
@pytest.mark.parametrize("step", KILLED_AFTER)
async def test_another_worker_finishes_a_drain_whose_worker_was_killed(fleet, step):
    draining, worker, _ = await stopped_at(fleet, step)

    await worker.kill()
    await fleet.start_worker()

    assert len((await draining.result())["moved"]) == 3
    await assert_done_once(fleet)


@pytest.mark.sweep
@pytest.mark.parametrize("step", CANCELLED_AFTER)
async def test_a_cancel_undoes_what_it_can_and_runs_no_later_step(fleet, step):
    proxy = await fleet.proxy()
    draining, _, trap = await stopped_at(fleet, step, proxy=proxy)

    await draining.handle.cancel()
    asked = len(proxy.requests)
    trap.release()

    if list(STEPS).index(step) >= list(STEPS).index("cancel the booking"):  # the node was already empty
        await draining.result()
        await assert_done_once(fleet)
        return
    await draining.cancelled()
    await assert_all_work_runs(fleet)
    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds, "drained" in node.actions) == (False, [], False)
    # What went out together with the held write may still land. Any later step begins by reading the node.
    later = dropwhile(lambda request: str(request) != "GET /api/v1/nodes/gpu-0", proxy.requests[asked:])
    disruptive = ("reserve", "detach", "evict for a placeholder", "suspend", "evict for a replacement")
    assert [str(request) for request in later if any(STEPS[name](request) for name in disruptive)] == []


@pytest.mark.parametrize("step", ["book the room", "reserve", "detach", "suspend", "fence", "release the placeholder"])
async def test_a_worker_that_starts_cleans_up_after_a_terminated_drain(fleet, step):
    draining, worker, _ = await stopped_at(fleet, step)
    await worker.kill()
    await draining.handle.terminate()
    assert await fleet.checker.leftovers()

    await fleet.start_worker(cleanup_interval="1h")

    await fleet.until_clean()
    await assert_all_work_runs(fleet)
    assert not (await fleet.node(SOURCE)).cordoned


async def test_a_running_worker_cleans_up_after_a_terminated_drain_and_stops_no_pod_for_it(fleet):
    await fleet.apply(*model_server(), workloads.stateful_set("db"), on=SOURCE)
    before = {pod.uid for pod in await fleet.pods()}
    webhook = await fleet.deny_evictions("not yet")
    draining = await start_drain(fleet)
    await draining.until(lambda status: sum("not yet" in line for line in status["waiting_for"]) == 2)

    await draining.handle.terminate()
    await fleet.until_clean()
    webhook.allow()

    await fleet.until_pods(None, lambda pods: {pod.uid for pod in pods} == before)
    assert (await fleet.node(SOURCE)).actions == ["drain-started", "cleaned-up"]


async def test_a_terminated_drain_keeps_its_node_while_an_eviction_may_still_land(fleet):
    await fleet.start_worker(cleanup_interval="100ms")
    await fleet.apply(*model_server(), on=SOURCE)
    await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    await draining.handle.terminate()
    await fleet.until_clean()

    ended = (await draining.handle.describe()).close_time.timestamp()
    [let_go] = [write for write in fleet.writes("nodes") if f"'{marks.CLAIM}': None" in str(write.body)]
    assert let_go.sent_at >= ended + IN_FLIGHT_GRACE.total_seconds()
    assert (await fleet.node(SOURCE)).actions == ["drain-started", "cleaned-up"]


async def test_a_claim_is_taken_over_as_soon_as_its_holder_is_proven_closed_and_not_before(fleet):
    worker = await fleet.start_worker(cleanup_interval="100ms")
    await fleet.apply(*model_server(), on=SOURCE)
    let_go = await hold_new_pods(fleet)
    first = await start_drain(fleet, id="reused")
    await first.until_waiting("is starting on")
    await worker.kill()
    await fleet.start_worker(cleanup_interval="1h")
    assert (await fleet.node(SOURCE)).claim

    await first.handle.terminate()
    second = await start_drain(fleet, id="reused")

    await fleet.until_node(SOURCE, lambda node: node.actions == ["drain-started", "cleaned-up", "drain-started"])
    await let_go()
    await second.result()


async def test_a_worker_that_takes_over_after_the_deadline_begins_no_move(fleet):
    draining, worker, _ = await stopped_at(fleet, "claim and cordon", timeout="2s")

    await worker.kill()
    await fleet.start_worker()

    await draining.failure("DrainTimedOut")
    assert (fleet.writes("pods"), fleet.writes("jobs"), (await fleet.node(SOURCE)).cordoned) == ([], [], False)


async def test_a_drain_whose_claim_is_taken_away_at_the_last_moment_is_no_success(fleet):
    draining, _, trap = await stopped_at(fleet, "cancel the booking")

    await fleet.annotate(SOURCE, marks.CLAIM, None)
    trap.release()

    await draining.failure("Cancelled")
    node = await fleet.node(SOURCE)
    assert (node.condition("Drained"), node.holds, marks.DRAINING_TAINT in node.taints) == ("False", [], False)


async def test_a_claim_of_another_temporal_is_left_alone(fleet):
    operation = {"type": "DrainNode", "workflow_id": "theirs", "run_id": "1", "temporal": "elsewhere"}
    await fleet.annotate(
        SOURCE, marks.CLAIM, json.dumps({"operation": operation, "since": "2026-01-01T00:00:00Z", "policy": "evict"})
    )

    assert "DrainNode theirs" in (await (await start_drain(fleet, timeout="1s")).failure("NodeBusy"))["cause"]

    await fleet.annotate(SOURCE, marks.CLAIM, None)


async def test_a_drain_survives_the_loss_of_every_reply_once(fleet):
    proxy = await fleet.proxy()
    await asyncio.gather(fleet.start_worker(proxy), crowded_node(fleet))
    traps = [proxy.drop_reply(match) for match in STEPS.values()]

    await drain(fleet)

    assert all(trap.was_reached for trap in traps)
    await assert_done_once(fleet)


async def test_a_drain_says_that_the_api_server_is_unreachable_and_goes_on_when_it_is_back(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.apply(*model_server(), on=SOURCE)
    let_go = await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")

    await proxy.down()
    await draining.until_waiting("cannot be reached")
    await let_go()
    await proxy.up()

    await draining.result()


async def test_a_frozen_worker_that_wakes_after_another_has_undone_the_drain_stops_nothing(fleet):
    frozen = await fleet.start_worker()
    await fleet.apply(*model_server(), on=SOURCE)
    old, let_go = await fleet.pod("llm"), await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")
    os.kill(frozen.pid, signal.SIGSTOP)
    try:
        await let_go()
        await fleet.until_pods("llm", lambda pods: [pod.ready for pod in pods] == [True, True])
        await draining.handle.cancel()
        await fleet.start_worker()
        await draining.cancelled()
    finally:
        os.kill(frozen.pid, signal.SIGCONT)

    await frozen.stop()
    assert (evictions(fleet), (await fleet.get(old)).ready) == ([], True)


async def test_a_worker_that_is_asked_to_stop_exits_cleanly_and_undoes_nothing(fleet):
    worker = await fleet.start_worker()
    await fleet.apply(*model_server(), on=SOURCE)
    old, let_go = await fleet.pod("llm"), await hold_new_pods(fleet)
    recall = await start_recall(fleet)
    await recall.until_waiting("is starting on")

    os.kill(worker.pid, signal.SIGTERM)

    async with asyncio.timeout(30):
        assert await worker.wait() == 0
    assert (await fleet.get(old)).detached
    await fleet.start_worker()
    await let_go()
    await recall.until_stage("ready-to-repair")
    assert (await fleet.node(SOURCE)).actions == ["recalled", "drain-started", "drained", "ready-to-repair"]


async def test_a_recall_survives_a_kill_between_its_drain_and_its_next_stage(fleet):
    recall, worker, _ = await stopped_at(fleet, "publish Drained", start_recall)

    await worker.kill()
    await fleet.start_worker()

    await recall.until_stage("ready-to-repair")
    await assert_done_once(fleet)


@pytest.mark.parametrize(("invariant", "field"), [("I2", "preconditions"), ("I1", None)])
async def test_the_checker_catches_the_real_worker_when_it_is_made_to_misbehave(fleet, invariant, field):
    def tamper(request):
        if field and request.path.endswith("/eviction"):
            del request.body["deleteOptions"][field]
        elif not field and request.is_write and "/pods/llm" in request.path and request.method == "PATCH":
            # Evicts the pod where it should only have asked for a replacement.
            request.body = {
                "metadata": {"name": request.path.rpartition("/")[2]},
                "deleteOptions": {"preconditions": {"uid": request.body["metadata"]["uid"]}},
            }
            request.method, request.path, request.headers["Content-Type"] = (
                "POST",
                f"{request.path}/eviction",
                "application/json",
            )

    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    proxy.observe(tamper)
    fleet.expect_violation(invariant)

    draining = await start_drain(fleet)

    assert [violation.invariant for violation in await fleet.until(fleet.violations)] == [invariant]
    await draining.result()
