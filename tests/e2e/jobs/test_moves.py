"""Tests that all pods of a multi-node Job move together and only once, with the real Job controller."""

import asyncio
import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.jobs import (
    add_competing_job,
    add_spares,
    assert_job_unaffected,
    ever_bound,
    nodes_of,
    outage_of,
    start_job_on,
    until_job_ready,
)
from tests.support.operations import (
    SOURCE,
    blockers,
    drain,
    evictions,
    plan,
    start,
    start_drain,
    start_recall,
    warnings,
)
from tests.support.servers.api_proxy import is_write
from tests.support.sweeps import WHOLE_SWEEP

TWO = (SOURCE, "gpu-1")
STRIDE = 1 if WHOLE_SWEEP else 2  # In the sample, every second write is followed by a kill, and the others by a cancel.


def training(ranks=2, **options):
    return workloads.indexed_job("train", ranks, **options)


async def test_a_job_that_one_eviction_would_fail_is_named_in_the_plan_and_restarts_whole(fleet):
    job = await start_job_on(fleet, (*TWO, "gpu-2"), training(3, annotations={lab_marks.EXIT_ZERO_ON_SIGTERM: "true"}))

    shown = await fleet.drover("drain", SOURCE, "--dry-run", status=0)
    assert f"Job {fleet.namespace}/train restarts once" in shown.output
    assert "24 GPUs on 3 nodes (gpu-0, gpu-1, gpu-2) will pause" in shown.output
    assert fleet.writes() == []
    result = await drain(fleet)

    assert await nodes_of(fleet) == ["gpu-1", "gpu-2", "gpu-3"]
    assert (len(ever_bound(fleet)), evictions(fleet)) == (6, [])
    await assert_job_unaffected(fleet, job)
    assert [(move["method"], move["destination"]) for move in result["moved"]] == [("job", "gpu-3")]
    outage = outage_of(result)
    assert (outage["ongoing"], outage["shared"], outage["seconds"] > 0) == (False, False, True)
    assert outage["gpu_seconds"] == pytest.approx(24 * outage["seconds"], abs=0.2)
    assert "job-moved" in (await fleet.node(SOURCE)).actions


async def test_four_nodes_of_one_command_restart_their_job_once(fleet):
    four = (*TWO, "gpu-2", "gpu-3")
    job = await start_job_on(fleet, four, training(4))
    await add_spares(fleet, 4)

    done = await fleet.drover("drain", *four, "--json", status=0)

    assert await nodes_of(fleet) == ["gpu-4", "gpu-5", "gpu-6", "gpu-7"]
    assert len(ever_bound(fleet)) == 8
    await assert_job_unaffected(fleet, job)
    reports = [outage for operation in done.json["operations"] for outage in operation["result"]["outages"]]
    assert [report["shared"] for report in reports].count(False) == 1


async def test_a_node_budget_too_small_for_the_nodes_of_a_job_is_reported_at_once(fleet):
    await start_job_on(fleet, TWO, training())
    await fleet.start_worker(budget='{"max_disrupted": 1}')

    found = await blockers(fleet, alongside=list(TWO))

    assert "runs on 2 of these nodes (gpu-0, gpu-1)" in found["BudgetTooSmall"]
    assert "lets 1 node be disrupted at once" in found["BudgetTooSmall"]


async def test_recalls_that_come_one_after_another_are_joined_even_while_one_is_queued(fleet):
    job = await start_job_on(fleet, (*TWO, "gpu-2"), training(3, annotations={marks.CHECKPOINT: "annotation"}))
    await add_spares(fleet, 1)
    await fleet.start_worker(budget='{"max_disrupted": 1}', moves='{"join_window": "4s", "fault_wait": "1s"}')

    first = await start_recall(fleet)
    await first.until_waiting("restarts once if more of its nodes go")
    second = await start_recall(fleet, "gpu-1")
    await asyncio.gather(first.until_stage("ready-to-repair"), second.until_stage("ready-to-repair"))

    assert await nodes_of(fleet) == ["gpu-2", "gpu-3", "gpu-4"]
    assert len(ever_bound(fleet)) == 6
    await assert_job_unaffected(fleet, job)
    assert "stopped without confirming a checkpoint" in outage_of((await first.status())["emptied"])["note"]


async def test_a_job_also_avoids_a_node_that_is_drained_while_the_job_is_stopping(fleet):
    job = await start_job_on(fleet, TWO, training(annotations={lab_marks.STOP_SECONDS: "25"}))
    first = await start_drain(fleet)
    old = await fleet.until_pods("train", lambda pods: all(pod.terminating for pod in pods))

    second = await start_drain(fleet, "gpu-1")
    await fleet.until_node("gpu-1", lambda node: node.claim)
    await asyncio.gather(*(fleet.annotate(pod, lab_marks.STOP_SECONDS, None) for pod in old))
    await asyncio.gather(first.result(), second.result())

    assert await nodes_of(fleet) == ["gpu-2", "gpu-3"]
    assert len(ever_bound(fleet)) == 4
    await assert_job_unaffected(fleet, job)


async def test_with_no_free_capacity_a_job_is_refused_or_stops_once_and_resumes_on_the_repaired_node(fleet):
    await fleet.keep_nodes(*TWO)
    job = await start_job_on(fleet, TWO, training())
    await add_competing_job(fleet)
    assert "needs free capacity for 1 pod, and 1 fit nowhere" in (await blockers(fleet))["NoRoom"]
    assert "stays stopped until its nodes return" in warnings(await plan(fleet, allow="no-room"))

    recall = await start_recall(fleet, allow="no-room")
    stopped = await recall.until(lambda status: status["stage"] == "ready-to-repair" and status["emptied"])

    assert outage_of(stopped["emptied"])["ongoing"]
    assert "it waits, stopped, until gpu-0 returns" in " ".join(stopped["emptied"]["warnings"])
    assert await fleet.pods("train") == []
    await recall.ask("repair")
    await recall.until_stage("repairing")
    await recall.ask("production")
    await until_job_ready(fleet, 2)
    assert (len(ever_bound(fleet)), ever_bound(fleet, "rival")) == (4, {})
    await assert_job_unaffected(fleet, job)


async def test_a_stopped_job_eventually_releases_its_reserved_capacity_and_is_not_left_suspended(fleet):
    await fleet.keep_nodes(*TWO)
    job = await start_job_on(fleet, TWO, training())
    await fleet.start_worker(moves='{"join_window": "0s", "keep_room": "2s"}')

    await drain(fleet, allow="no-room")
    await fleet.until_clean()

    await assert_job_unaffected(fleet, job)
    await fleet.until_pods("train", lambda pods: sorted(pod.node for pod in pods) == ["", "gpu-1"])


async def test_a_job_is_not_stopped_past_its_pdb(fleet):
    await start_job_on(fleet, TWO, training())
    await fleet.apply(workloads.pdb("train", minAvailable=1))

    found = await blockers(fleet)

    assert "lets 1 pod go at most, and Job" in found["BudgetNeverAllows"]
    await drain(fleet, allow="budget-override", timeout="3s")
    assert len(ever_bound(fleet)) == 4
    assert "budget-override" in (await fleet.node(SOURCE)).actions


async def test_pods_of_several_owners_that_share_the_job_label_move_as_one(fleet):
    ours = {"labels": {marks.JOB: "serve", "app": "train"}, "gpus": 8}
    head = workloads.stateful_set("train", **ours)
    batch = workloads.job("shard", {"backoffLimit": 0}, **ours)
    await start_job_on(fleet, TWO, head, batch)

    result = await drain(fleet)

    assert len(ever_bound(fleet)) == 4
    assert SOURCE not in await nodes_of(fleet)
    assert outage_of(result, "serve")["ongoing"] is False
    await assert_job_unaffected(fleet, batch)


async def test_a_job_under_a_clouds_deadline_stops_as_one_in_time_with_or_without_capacity(fleet):
    await fleet.keep_nodes(*TWO)
    wishes = {marks.LET_FINISH: "1h", marks.CHECKPOINT: "annotation"}
    job = await start_job_on(fleet, TWO, training(annotations=wishes, pod_spec={"terminationGracePeriodSeconds": 2}))

    draining = await under_notice(fleet, seconds=9)
    await fleet.until_pods("train", lambda pods: all(marks.CHECKPOINT_REQUESTED in pod.annotations for pod in pods))
    result = await draining.result()

    assert await fleet.pods("train") == []
    assert "stopped without confirming" in outage_of(result)["note"]
    await fleet.delete(SOURCE)
    await fleet.until_clean()
    await assert_job_unaffected(fleet, job)


async def under_notice(fleet, seconds):
    now = datetime.now(UTC)
    operation = {"type": "DrainNode", "workflow_id": "notice", "run_id": "notice"}
    deadline = (now + timedelta(seconds=seconds)).isoformat()
    hold = {"kind": "notice", "operation": operation, "since": now.isoformat(), "deadline": deadline}
    await fleet.annotate(SOURCE, marks.HOLDS, json.dumps([hold]))
    return await start(fleet, "DrainNode", notice=True)


def steps_of_a_move(request):
    return is_write(request) and "/events" not in request.path and not request.path.endswith("/status")


async def contested_job(fleet):
    """Start a job on two of three nodes, and a competing pod that waits for the node that is not drained."""
    await fleet.keep_nodes(*TWO, "gpu-2")
    job = await start_job_on(fleet, TWO, training())
    await fleet.create(workloads.job("rival", gpus=8, pod_spec={"nodeSelector": {marks.HOSTNAME: "gpu-1"}}))
    await fleet.until_pods("rival", lambda pods: [pod.condition("PodScheduled") for pod in pods] == ["False"])
    return job


@pytest.mark.sweep
async def test_a_job_with_a_competing_pod_survives_a_worker_killed_after_every_write(fleet):
    job = await contested_job(fleet)
    proxy = await fleet.proxy()
    struck = set()

    def is_new(request):
        """Skip a write that is repeated after a kill, which would otherwise be interrupted for ever."""
        gist = re.sub(r"[0-9]{3,}", "", f"{request} {request.body}")
        return steps_of_a_move(request) and gist not in struck and not struck.add(gist)

    trap = proxy.hold(is_new, nth=STRIDE, after=True)
    worker = await fleet.start_worker(proxy)
    draining = await start_drain(fleet)
    result, kills = asyncio.ensure_future(draining.handle.result()), 0

    while await fleet.until(lambda: trap.was_reached or result.done()) and not result.done():  # noqa: B023
        await worker.kill()
        trap.drop()
        assert kills < 60, proxy.writes[-5:]
        await fail_attempt(fleet, draining)
        kills, trap = kills + 1, proxy.hold(is_new, nth=STRIDE, after=True)
        worker = await fleet.start_worker(proxy)

    assert kills >= 12 // STRIDE
    assert not outage_of(await result)["ongoing"]
    assert await nodes_of(fleet) == ["gpu-1", "gpu-2"]
    assert (len(ever_bound(fleet)), ever_bound(fleet, "rival")) == (4, {})
    await assert_job_unaffected(fleet, job)


async def fail_attempt(fleet, operation):
    """Fail the attempt now, to save the five seconds that Temporal would take to notice."""
    for pending in (await operation.handle.describe()).raw_description.pending_activities:
        with suppress(RPCError):
            handle = fleet.temporal.get_async_activity_handle(
                workflow_id=operation.handle.id, run_id=None, activity_id=pending.activity_id
            )
            await handle.fail(RuntimeError("its worker was killed"))


@pytest.mark.sweep
async def test_a_job_with_a_competing_pod_is_complete_after_a_cancel_at_every_write(fleet):
    job = await contested_job(fleet)
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    restarts = []

    for nth in count(1, STRIDE):
        before, [source, _] = len(ever_bound(fleet)), sorted(await nodes_of(fleet), key=lambda node: node == "gpu-1")
        trap = proxy.hold(steps_of_a_move, nth=nth, after=True)
        draining = await start_drain(fleet, source)
        ended = asyncio.ensure_future(draining.handle.result())
        await fleet.until(lambda: trap.was_reached or ended.done())  # noqa: B023
        await draining.handle.cancel() if trap.was_reached else None
        trap.release()
        [outcome] = await asyncio.gather(ended, return_exceptions=True)
        await until_job_ready(fleet, 2)
        await fleet.until_clean()
        await assert_job_unaffected(fleet, job)
        restarts.append((len(ever_bound(fleet)) - before) / 2)
        if isinstance(outcome, dict):
            break
        assert isinstance(outcome.cause, CancelledError), outcome.cause

    assert restarts == sorted(restarts)
    assert (min(restarts.count(0), restarts.count(1)) >= 5 // STRIDE, max(restarts)) == (True, 1)
    assert ever_bound(fleet, "rival") == {}


async def test_a_job_whose_drain_is_terminated_while_it_is_stopped_is_restarted_by_the_clean_up(fleet):
    job = await start_job_on(fleet, TWO, training(annotations={lab_marks.STOP_SECONDS: "25"}))
    draining = await start_drain(fleet)
    old = await fleet.until_pods("train", lambda pods: all(pod.terminating for pod in pods))

    await draining.handle.terminate()
    await asyncio.gather(*(fleet.annotate(pod, lab_marks.STOP_SECONDS, None) for pod in old))

    await until_job_ready(fleet, 2)
    await fleet.until_clean()
    await assert_job_unaffected(fleet, job)
