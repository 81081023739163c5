"""Checking one node, and sweeping the fleet in shards."""

import pytest

from tests.support.runbooks.nodes import LOOKUP, NODE, node_result

FAKES = LOOKUP | {"count_swept": 1, "sweep": {"message": "", "nodes": {"healthy": 1}}}


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_check_runs_the_named_checks_and_returns_a_failed_node_as_a_result(runbooks, dry_run):
    runbooks.answer("check_node", lambda check: node_result(check, state="failed"))

    assert (await runbooks.result("CheckNode", NODE | {"only": "XID", "dry_run": dry_run}))["state"] == "failed"
    assert (runbooks.input("check_node").only, runbooks.input("check_node").dry_run) == (["xid"], dry_run)


@pytest.mark.parametrize(("nodes", "shards"), [(0, 0), (250, 1), (251, 2), (100_000, 16)])
async def test_a_sweep_has_a_shard_for_every_250_nodes_and_at_most_16(runbooks, nodes, shards):
    runbooks.answer("count_swept", nodes)

    result = await runbooks.result("HealthSweep")

    swept = sorted((shard.index, shard.of) for shard in runbooks.inputs("sweep"))
    assert (swept, sum(result["nodes"].values())) == ([(index, shards) for index in range(shards)], shards)


async def test_a_sweep_adds_up_its_shards_and_lists_the_worst_nodes_first(runbooks):
    degraded, failed = "gpu-1: degraded. It is hot.", "gpu-2: failed. Xid 79."
    found = [
        {"message": "", "nodes": {"healthy": 3, "degraded": 1}, "changed": 1, "troubles": [degraded]},
        {"message": "", "nodes": {"healthy": 2, "failed": 1}, "changed": 2, "troubles": [failed]},
    ]
    runbooks.fakes |= {"count_swept": 300, "sweep": lambda shard: found[shard.index]}

    result = await runbooks.result("HealthSweep", {"group": "h100", "dry_run": True})

    assert result["nodes"] == {"healthy": 5, "degraded": 1, "failed": 1}
    assert (result["changed"], result["troubles"], result["dry_run"]) == (3, [failed, degraded], True)
    assert {(shard.group, shard.dry_run) for shard in runbooks.inputs("sweep")} == {("h100", True)}


async def test_a_sweep_that_needs_approval_checks_no_node_before_it(runbooks):
    sweep = await runbooks.start("HealthSweep", {"require_approval": True})
    await sweep.until_asks_for_approval()
    assert "sweep" not in runbooks.names()

    await sweep.update("approve", {})

    assert (await sweep.result())["nodes"] == {"healthy": 1}
