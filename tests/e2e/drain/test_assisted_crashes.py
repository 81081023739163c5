"""Tests that another tool's drain finishes, and nothing is left over, whichever part of Drover dies or hangs when."""

import asyncio
import os
import re
import signal
from itertools import product

import pytest

from drover.lab.invariants.eviction_rules import is_refused_by_drover
from drover.lab.manifests import workloads
from drover.lab.owners.drainers import KURED
from drover.model.common import marks
from drover.model.cutover.results import UNREADY_REASON
from tests.support.operations import SOURCE
from tests.support.servers.own_temporal import own_temporal
from tests.support.sweeps import WHOLE_SWEEP

LIMIT_SECONDS = 12
WEBHOOK_TIMEOUT_SECONDS = 3
BEFORE = "before the first eviction"
# The fault comes when the API server has applied this write, and the worker has not had the reply.
STEPS = {
    BEFORE: None,
    "claim": f"PATCH /api/v1/nodes/{SOURCE} .*{marks.CLAIM}': '",
    "detach": f"PATCH .*/pods/llm.*{marks.DETACHED}",
    "suspend": "PATCH .*/jobs/train.*'suspend': True",
    "fence": f"PATCH /api/v1/nodes/gpu-1 .*{marks.FENCE_PREFIX}",
    "take out of traffic": f"PATCH .*/pods/llm.*/status.*{UNREADY_REASON}",
    "free the node": f"PATCH /api/v1/nodes/{SOURCE} .*{marks.CLAIM}': None",
}
SAMPLE = [("server", "killed", "detach"), ("worker", "hung", "suspend"), ("Temporal", "hung", "claim")]
CASES = list(product(("server", "worker", "Temporal"), ("killed", "hung"), STEPS)) if WHOLE_SWEEP else SAMPLE


@pytest.mark.sweep
@pytest.mark.parametrize(("victim", "fault", "step"), CASES)
async def test_no_eviction_waits_past_the_limit_and_nothing_is_left_over(fleet, tmp_path, victim, fault, step):
    temporal = await fleet.enter(own_temporal(fleet, tmp_path / "temporal")) if victim == "Temporal" else None
    proxy, env = await fleet.proxy(), temporal.variables if temporal else {}
    worker, _ = await asyncio.gather(fleet.start_worker(proxy, env=env), one_pod_for_each_method(fleet))
    server = await fleet.assist_drains(limit=LIMIT_SECONDS, env=env)
    process, restart = {
        "server": (server.process, server.start),
        "worker": (worker, lambda: fleet.start_worker(env=env)),
        "Temporal": temporal and (temporal.process, temporal.start),
    }[victim]

    async def strike():
        await process.kill() if fault == "killed" else os.kill(process.pid, signal.SIGSTOP)

    try:
        if step == BEFORE:
            await strike()
        trap = proxy.hold(lambda request: is_step(request, step), after=True)
        draining = asyncio.create_task(KURED.drain(fleet.kube, SOURCE))
        if step != BEFORE:
            await trap.reached()
            await strike()
        trap.release()
        async with asyncio.timeout(LIMIT_SECONDS + 60):
            assert (await draining).finished
    finally:
        await restart() if fault == "killed" else os.kill(process.pid, signal.SIGCONT)

    assert_no_eviction_waited_too_long(fleet, was_assisted=step != BEFORE)
    await fleet.until(lambda: running_assists(fleet), lambda running: not running)
    await fleet.until_clean()
    expected = [(app, "gpu-1", True) for app in ("db", "llm", "train")]
    await fleet.until_pods(None, lambda pods: sorted((p.labels["app"], p.node, p.ready) for p in pods) == expected)
    node = await fleet.node(SOURCE)
    assert (node.cordoned, node.holds) == (True, [])


async def one_pod_for_each_method(fleet):
    """No pod has a PDB, so only Drover can make an eviction wait."""
    await fleet.keep_nodes(SOURCE, "gpu-1")
    llm, job = workloads.deployment("llm", gpus=4), workloads.job("train", {"backoffLimit": 3}, gpus=2)
    await fleet.apply(llm, workloads.service("llm"), workloads.stateful_set("db", gpus=2), job, on=SOURCE)


def is_step(request, step):
    return request.is_write and STEPS[step] and re.match(STEPS[step], f"{request} {request.body}")


def assert_no_eviction_waited_too_long(fleet, *, was_assisted):
    """The checker judges when the last refusal came. This also covers the time that the API server spent waiting."""
    asked = [eviction for eviction in fleet.checker.evictions_by_others() if eviction.namespace == fleet.namespace]
    asked = [eviction for eviction in asked if not eviction.dry_run]
    refused = list(filter(is_refused_by_drover, asked))
    assert refused or not was_assisted
    assert max(eviction.done_at - eviction.sent_at for eviction in asked) < 2 * WEBHOOK_TIMEOUT_SECONDS
    waits = [eviction.sent_at - refused[0].done_at for eviction in refused if eviction.status == 429]
    assert max(waits, default=0) <= LIMIT_SECONDS + 1  # The pods' first requests do not all come at once.


async def running_assists(fleet):
    query = f"WorkflowType = 'AssistDrain' AND TaskQueue = '{fleet.task_queue}' AND ExecutionStatus = 'Running'"
    return [run.id async for run in fleet.temporal.list_workflows(query)]
