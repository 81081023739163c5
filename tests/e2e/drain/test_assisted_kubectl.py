"""Tests the real `kubectl drain`, which takes its nodes in turn and retries each pod by name, with Drover's help."""

from drover.lab.invariants.eviction_rules import is_refused_by_drover
from drover.lab.manifests import nodes, workloads
from tests.support.jobs import assert_job_unaffected, ever_bound, nodes_of, start_job_on, until_job_ready
from tests.support.operations import SOURCE

NAMES = [f"gpu-{number}" for number in range(12)]


async def test_draining_four_nodes_under_a_job_of_eight_restarts_it_once(fleet):
    await fleet.add_nodes(*map(nodes.node, NAMES[4:]))
    job = await start_job_on(fleet, NAMES[:8], workloads.indexed_job("train", 8))
    await fleet.assist_drains()

    await fleet.kubectl("drain", *NAMES[:4])

    await until_job_ready(fleet, 8)
    assert await nodes_of(fleet) == sorted(NAMES[4:])
    assert len(ever_bound(fleet)) == 16
    await assert_job_unaffected(fleet, job)
    await fleet.until_clean()
    assert {node.name: node.holds for node in await fleet.nodes() if node.cordoned} == {name: [] for name in NAMES[:4]}


async def test_a_statefulsets_pod_moves_once_though_kubectl_asks_again_for_its_name(fleet):
    await fleet.apply(workloads.stateful_set("db"), on=SOURCE)
    await fleet.assist_drains()

    await fleet.kubectl("drain", SOURCE)

    [pod] = await fleet.until_pods("db", lambda pods: [pod.ready for pod in pods] == [True])
    await fleet.until_clean()
    assert list(ever_bound(fleet, "db").values()) == [SOURCE, pod.node]
    asked = fleet.checker.evictions_by_others()
    asked = [eviction for eviction in asked if eviction.name == pod.name]
    assert (is_refused_by_drover(asked[0]), asked[0].status) == (True, 429)
    assert [eviction.status for eviction in asked[1:-1]] == [429] * (len(asked) - 2)
