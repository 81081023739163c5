from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.cluster.objects import JobFacts
from drover.model.drain.plan import Headcount
from drover.plan.drain.replica_counts import ReplicaCount
from tests.support.fakes.fleet import NOW, detached, fake_fleet, workload_with_pods


@given(st.integers(1, 6), st.data())
def test_independent_drains_never_take_a_deployment_below_its_replica_count(replicas, data):
    leaving = data.draw(st.integers(1, replicas))
    replacements = data.draw(st.lists(st.sampled_from(["pending", "starting", "ready"]), max_size=leaving))
    turns = data.draw(st.lists(st.integers(0, 3), min_size=leaving, max_size=leaving))
    before = Headcount(workload_uid="app", kind="Deployment", available=replicas, bound=replicas)
    deployment, replica_set, *pods = workload_with_pods(
        "Deployment", "app", ["source"] * (replicas + len(replacements)), {"replicas": replicas}
    )
    old = [detached(pod, before, turn) for pod, turn in zip(pods, turns, strict=False)]
    new = [
        replace(pod, node="" if state == "pending" else "spare", ready_since=0 if state == "ready" else None)
        for pod, state in zip(pods[replicas:], replacements, strict=True)
    ]
    census = ReplicaCount.from_fleet(
        fake_fleet(deployment, replica_set, *old, *pods[leaving:replicas], *new), before, NOW
    )

    assert sum(map(census.can_spare, old)) == replacements.count("ready")


@pytest.mark.parametrize(("ready_for", "spared"), [(9, False), (10, True)])
def test_a_replacement_counts_only_after_min_ready_seconds(ready_for, spared):
    before = Headcount(workload_uid="app", kind="Deployment", available=1, bound=1)
    *owners, old, new = workload_with_pods(
        "Deployment", "app", ["source", "spare"], {"replicas": 1, "min_ready_seconds": 10}
    )
    old = detached(old, before)
    assert (
        ReplicaCount.from_fleet(
            fake_fleet(*owners, old, replace(new, ready_since=NOW - ready_for)), before, NOW
        ).can_spare(old)
        is spared
    )


@pytest.mark.parametrize(("node", "spared"), [("", False), ("spare", True)])
def test_a_pod_that_is_not_ready_goes_once_its_replacement_is_bound(node, spared):
    before = Headcount(workload_uid="app", kind="Deployment", available=0, bound=1)
    *owners, old, new = workload_with_pods("Deployment", "app", ["source", node], {"replicas": 1}, ready_since=None)
    old = detached(old, before)
    assert ReplicaCount.from_fleet(fake_fleet(*owners, old, new), before, NOW).can_spare(old) is spared


@pytest.mark.parametrize(
    ("kind", "identity", "workload", "wanted"),
    [
        ("StatefulSet", "app-2", {"replicas": 3}, 1),
        ("StatefulSet", "app-2", {"replicas": 2}, 0),
        ("StatefulSet", "app-5", {"replicas": 1, "first_ordinal": 5}, 1),
        ("Job", "4", {"replicas": 2, "job": JobFacts(completed_indexes="1,3-5")}, 0),
        ("Job", "2", {"replicas": 2, "job": JobFacts(completed_indexes="1,3-5")}, 1),
        ("Job", "", {"replicas": 2, "job": JobFacts(suspended=True)}, 0),
    ],
)
def test_a_replacement_that_the_owner_no_longer_wants_is_not_waited_for(kind, identity, workload, wanted):
    before = Headcount(workload_uid="app", kind=kind, identity=identity, available=1, bound=1)
    assert (
        ReplicaCount.from_fleet(fake_fleet(*workload_with_pods(kind, "app", [], workload)), before, NOW).desired
        == wanted
    )
