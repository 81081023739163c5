"""Tests that a defragmentation that is interrupted after any of its writes finishes, or leaves nothing behind."""

import asyncio
import random
import re

import pytest

from drover.lab.manifests import nodes, workloads
from drover.model.common import marks
from tests.support.defrag import add_pending, assert_nothing_left, defrag, evicted_apps, scatter, start_defrag
from tests.support.groups import apply, node_groups
from tests.support.sweeps import WHOLE_SWEEP


def writing(pattern, *body):
    return lambda request: (
        request.is_write and bool(re.search(pattern, str(request))) and all(part in str(request.body) for part in body)
    )


# The writes of the defragmentation itself, in order, and some of its drain's. A drain has a sweep of its own.
STEPS = {
    "lock the group": writing("configmaps", "defragments"),
    "mark the Pending pod": writing("pods/big", "placeholder_uid"),
    "fence": writing("nodes/gpu-0$", marks.FENCE_PREFIX, "DefragGroup"),
    "record the workload": writing("nodegroups", "recent_moves"),
    "claim": writing("nodes/gpu-0$", "drain-started"),
    "detach": writing("PATCH .*/pods/gpu-0", marks.DETACHED, "template_hash"),
    "evict": writing("/eviction"),
    "free the claim": writing("nodes/gpu-0$", '"moved"'),
    "let the Pending pod in": writing("pods/big", "tolerations"),
    "lift the fence": writing("nodes/gpu-0$", marks.FENCE_PREFIX, "'taints': []"),
    "unmark the Pending pod": writing("pods/big", f"'{marks.HANDOVER}': None"),
    "record the end": writing("nodegroups", "defragmented"),
}
KILLED_AFTER = list(STEPS) if WHOLE_SWEEP else ["let the Pending pod in"]
TERMINATED_AFTER = list(STEPS) if WHOLE_SWEEP else ["detach"]
CANCELLED_AFTER = list(STEPS)[:7] if WHOLE_SWEEP else ["fence"]
TIGHT_FLEETS = range(8 if WHOLE_SWEEP else 1)


async def stopped_at(fleet, step):
    """Stop at the point where the server has applied the step but the worker has not had the reply."""
    proxy = await fleet.proxy()
    await fleet.keep_nodes("gpu-0", "gpu-1")
    worker, _ = await asyncio.gather(fleet.start_worker(proxy), scatter(fleet, {"gpu-0": [1], "gpu-1": [-7]}))
    await asyncio.gather(*(fleet.patch(name, {"metadata": {"labels": {"pool": "ml"}}}) for name in ("gpu-0", "gpu-1")))
    await apply(fleet, "ml", {"nodeSelector": {"pool": "ml"}})
    await fleet.apply(workloads.service("gpu-0-app0"))
    await add_pending(fleet, workloads.pod("big", gpus=8))
    trap = proxy.hold(STEPS[step], after=True)
    operation = await start_defrag(fleet, group="ml")
    await trap.reached()
    return operation, worker, trap


async def assert_undisturbed(fleet):
    await fleet.until_clean()
    [server] = await fleet.until_pods("gpu-0-app0", lambda pods: len(pods) == 1 and pods[0].ready)
    assert await fleet.outages.seconds("gpu-0-app0") == 0
    await assert_nothing_left(fleet)
    recorded = (await node_groups(fleet))["ml"]["status"].get("recent_moves")
    assert server.node == "gpu-0" or recorded


@pytest.mark.sweep
@pytest.mark.parametrize("step", KILLED_AFTER)
async def test_another_worker_finishes_a_defragmentation_whose_worker_was_killed(fleet, step):
    running, worker, _ = await stopped_at(fleet, step)

    await worker.kill()
    await fleet.start_worker()

    result = await running.result()
    assert (result["moves_made"], [pod["node"] for pod in result["placed"]]) == (1, ["gpu-0"])
    assert evicted_apps(fleet) == ["gpu-0-app0"]
    await assert_undisturbed(fleet)


@pytest.mark.sweep
@pytest.mark.parametrize("step", TERMINATED_AFTER)
async def test_a_terminated_defragmentation_is_cleaned_up(fleet, step):
    running, _, trap = await stopped_at(fleet, step)

    await running.handle.terminate()
    trap.release()

    await fleet.until(fleet.open_workflows, lambda left: not left)
    await assert_undisturbed(fleet)


@pytest.mark.sweep
@pytest.mark.parametrize("step", CANCELLED_AFTER)
async def test_a_cancel_lifts_the_fences_before_the_workflow_ends(fleet, step):
    running, _, trap = await stopped_at(fleet, step)

    await running.handle.cancel()
    trap.release()

    await running.cancelled()
    await assert_nothing_left(fleet)
    await assert_undisturbed(fleet)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", TIGHT_FLEETS)
async def test_a_tight_fleet_needs_no_more_moves_than_were_planned(fleet, seed):
    """Eight nodes have exactly three nodes' worth of free GPUs, so the remaining nodes must end full."""
    rng = random.Random(seed)
    layout, left = {f"gpu-{n}": [] for n in range(8)}, 40
    while left:
        sizes, size = rng.choice(list(layout.values())), min(left, rng.choice((1, 1, 2, 2, 3, 4)))
        if sum(sizes) + size <= 7:
            sizes.append(size)
            left -= size
    await fleet.add_nodes(*map(nodes.node, list(layout)[4:]))
    await scatter(fleet, layout)

    result = await defrag(fleet, free=3)

    print(f"seed {seed}: {result['message']}")
    assert result["warnings"] == []
    assert 0 < result["moves_made"] <= result["moves_planned"]
    assert len(set(evicted_apps(fleet))) == len(evicted_apps(fleet)) == result["moves_made"]
    assert [pod.name for pod in await fleet.pods() if pod.node in result["free_nodes"]] == []
    await assert_nothing_left(fleet)
