"""Tests how the result of a drain reports what happened to each pod."""

from dataclasses import replace

import pytest

from drover.model.drain.plan import Method, Move
from drover.model.jobs.job import Job
from drover.plan.drain.summary import summarise_drain, with_actual_destinations
from tests.support.fakes.fleet import NOW, detached, drain_plan, fake_fleet, node, pod, workload_with_pods

SPARE = node("spare")
NOT_RESCHEDULED = "1 pod stopped and not yet rescheduled"


def outcome(moves, *objects, jobs=()):
    moved = with_actual_destinations(fake_fleet(SPARE, *objects), moves, jobs)
    return summarise_drain(moved), [move.destination for move in moved]


def replacement(old, on):
    return replace(old, name="new", uid="new", node=on, created=NOW)


@pytest.mark.parametrize(
    ("replacement_nodes", "expected"),
    [(["spare"], ("1 pod moved", ["spare"])), ([""], (NOT_RESCHEDULED, [None])), ([], (NOT_RESCHEDULED, [None]))],
)
def test_a_pod_has_moved_only_if_its_replacement_has_a_node(replacement_nodes, expected):
    *owners, old, sibling = workload_with_pods("Deployment", "llm", ["source", "other"])
    plan = drain_plan(*owners, old, sibling, notice=True)

    assert outcome(plan.moves, *owners, sibling, *(replacement(old, on) for on in replacement_nodes)) == expected


def test_only_as_many_pods_have_moved_as_have_replacements():
    *owners, first, second = workload_with_pods("Deployment", "llm", ["source", "source"])
    plan = drain_plan(*owners, first, second, notice=True)

    assert outcome(plan.moves, *owners, replacement(first, "spare"))[0] == f"1 pod moved, {NOT_RESCHEDULED}"


def test_a_sibling_that_another_drain_has_detached_is_not_a_missing_replacement():
    *owners, old, sibling = workload_with_pods("Deployment", "llm", ["source", "other"])
    plan = drain_plan(SPARE, *owners, old, sibling)
    leaving = detached(sibling, plan.moves[0].headcount)

    assert outcome(plan.moves, *owners, leaving, replacement(old, "spare")) == ("1 pod moved", ["spare"])


def test_a_pod_of_a_workload_that_was_scaled_to_zero_has_only_stopped():
    *owners, old = workload_with_pods("Deployment", "llm")
    plan = drain_plan(SPARE, *owners, old)

    assert outcome(plan.moves, *(replace(owner, replicas=0) for owner in owners)) == ("1 pod stopped", [None])


@pytest.mark.parametrize(("on", "expected"), [("spare", ("1 pod moved", ["spare"])), ("", (NOT_RESCHEDULED, [None]))])
def test_a_rank_has_moved_only_if_its_whole_job_has_nodes(on, expected):
    labels = {"job": "llama"}
    job = Job(name="JobSet ns/llama", namespace="ns", labels=labels, nodes=["source", "other"], pods=2)
    move = Move(pod="ns/rank-0", uid="old", workload=job.name, method=Method.JOB, destination="spare")
    ranks = [pod("rank-0", on, labels=labels), pod("rank-1", "other", labels=labels)]

    assert outcome([move], *ranks, jobs=[job]) == expected
